#pragma once

// Tracker and Counter, and what is made of a picture's detections: drawings, crops and label files.

#include "arrays.h"
#include "records.h"

namespace nightglass::python {

inline std::vector<Detection> from_columns(const Contiguous<float>& boxes, const Contiguous<float>& scores,
                                           const Contiguous<std::int32_t>& class_ids) {
  if (boxes.size() != 4 * scores.size() || class_ids.size() != scores.size()) {
    throw ArgumentError("boxes, scores and class_ids differ in length; expected an entry of each for each box");
  }
  std::vector<Detection> found(scores.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const float* box = boxes.data() + 4 * i;
    found[i].class_id = class_ids.data()[i];
    found[i].score = scores.data()[i];
    found[i].box = {box[0], box[1], box[2], box[3]};
  }
  return found;
}

/// Class, name, score, and left, top, width, height.
using DetectionRow = std::tuple<int, std::string, float, std::array<float, 4>>;

inline std::vector<Detection> from_rows(const std::vector<DetectionRow>& rows) {
  std::vector<Detection> found;
  found.reserve(rows.size());
  for (const auto& [class_id, name, score, box] : rows)
    found.push_back({class_id, name, score, {box[0], box[1], box[2], box[3]}});
  return found;
}

using Points = std::vector<std::pair<float, float>>;

inline Line to_line(const Points& ends) {
  return {{ends.at(0).first, ends.at(0).second}, {ends.at(1).first, ends.at(1).second}};
}

inline Zone to_zone(const Points& corners) {
  Zone zone;
  for (const auto& [x, y] : corners) zone.corners.push_back({x, y});
  return zone;
}

/// The options of a Counter or a stream, with the package's lines and zones.
inline VideoOptions with_shapes(VideoOptions options, const std::vector<Points>& lines,
                                const std::vector<Points>& zones) {
  for (const Points& ends : lines) options.lines.push_back(to_line(ends));
  for (const Points& corners : zones) options.zones.push_back(to_zone(corners));
  return options;
}

/// The rows of each line and of each zone, without names, which the package has.
inline nb::object to_count_rows(const ObjectCounts& counts) {
  nb::list lines;
  nb::list zones;
  for (const LineCount& line : counts.lines) {
    nb::list rows;
    for (const auto& row : line.classes) rows.append(ToPython::record(row.class_id, row.forward, row.backward));
    lines.append(rows);
  }
  for (const ZoneCount& zone : counts.zones) {
    nb::list rows;
    for (const auto& row : zone.classes)
      rows.append(ToPython::record(row.class_id, row.entries, row.occupancy, row.seconds));
    zones.append(rows);
  }
  return nb::make_tuple(lines, zones);
}

using LineRows = std::pair<Points, std::vector<std::tuple<int, std::string, std::int64_t, std::int64_t>>>;
using ZoneRows = std::pair<Points, std::vector<std::tuple<int, std::string, std::int64_t, std::int64_t, double>>>;

inline ObjectCounts from_count_rows(const std::vector<LineRows>& lines, const std::vector<ZoneRows>& zones) {
  ObjectCounts counts;
  for (const auto& [ends, rows] : lines) {
    LineCount& line = counts.lines.emplace_back(LineCount{to_line(ends)});
    for (const auto& [id, name, forward, backward] : rows) line.classes.push_back({id, name, forward, backward});
  }
  for (const auto& [corners, rows] : zones) {
    ZoneCount& zone = counts.zones.emplace_back(ZoneCount{to_zone(corners)});
    for (const auto& [id, name, entries, inside, seconds] : rows)
      zone.classes.push_back({id, name, entries, inside, seconds});
  }
  return counts;
}

/// Updates are short, so they keep the GIL, which also lets one thread in at a time.
inline void bind_tracking(nb::module_& module) {
  using Floats = Contiguous<float>;
  using Classes = Contiguous<std::int32_t>;

  nb::class_<TrackerOptions>(module, "TrackerOptions").def(nb::init<double, float, double>());
  nb::class_<Tracker>(module, "Tracker")
      .def(nb::init<TrackerOptions>())
      .def("update", [](Tracker& self, const Floats& boxes, const Floats& scores, const Classes& class_ids,
                        std::optional<double> time) {
        Tracks tracks = self.update(from_columns(boxes, scores, class_ids), time);
        const std::size_t count = tracks.detections.size();
        return nb::make_tuple(to_boxes(tracks.detections), to_numpy(std::move(tracks.track_ids), {count}));
      });
  nb::class_<Counter>(module, "Counter")
      .def("__init__",
           [](Counter* self, const std::vector<Points>& lines, const std::vector<Points>& zones,
              const TrackerOptions& options) {
             const VideoOptions shapes = with_shapes({}, lines, zones);
             new (self) Counter(shapes.lines, shapes.zones, options);
           })
      .def("update", [](Counter& self, const Floats& boxes, const Floats& scores, const Classes& class_ids,
                        const Contiguous<TrackId>& ids, std::optional<double> time) {
        return to_count_rows(
            self.update({from_columns(boxes, scores, class_ids), {ids.data(), ids.data() + ids.size()}}, time));
      });
  module.def("validate_line", [](const Points& ends) { validate(to_line(ends)); });
  module.def("validate_zone", [](const Points& corners) { validate(to_zone(corners)); });
}

inline void bind_results(nb::module_& module) {
  module.def("draw",
             [](const Pixels& pixels, bool bgr, const std::vector<DetectionRow>& rows, const std::vector<TrackId>& ids,
                const std::vector<LineRows>& lines, const std::vector<ZoneRows>& zones) {
               return to_numpy(without_gil(
                   [&] { return draw(image_view(pixels, bgr), from_rows(rows), ids, from_count_rows(lines, zones)); }));
             });
  module.def("crop", [](const Pixels& pixels, bool bgr, const std::array<float, 4>& box) {
    return to_numpy(without_gil([&] { return crop(image_view(pixels, bgr), {box[0], box[1], box[2], box[3]}); }));
  });
  module.def("save_labels", [](const Path& path, const Path& file, Size size, const std::vector<DetectionRow>& rows,
                               const std::vector<std::string>& names, const std::optional<std::string>& format) {
    const ReleaseGil guard;
    save_labels(path, {file, size, from_rows(rows)}, names,
                format ? std::optional(parse_label_format(*format)) : std::nullopt);
  });
}

}  // namespace nightglass::python
