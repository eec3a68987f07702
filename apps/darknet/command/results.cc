// detector valid: the files that each benchmark's own scorer reads.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <memory>

#include "base/output.h"
#include "command/boxes.h"
#include "heads.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// One class in one box, in pixels and clipped to the image.
struct Entry {
  int class_id = 0;
  float score = 0;
  float left = 0, top = 0, right = 0, bottom = 0;
};

struct Picture {
  fs::path path;
  std::size_t index = 0;
  std::vector<Entry> entries{};

  /// The file's name up to its first dot.
  std::string id() const {
    const std::string name = path.filename().string();
    return name.substr(0, name.find('.'));
  }
};

struct Format {
  std::function<void(const Picture&)> add;
  std::function<void()> finish = [] {};
  int origin = 0;  ///< The number of the first row and column.
};

/// `origin` is where counting starts. The far edges stay at the size all the same.
std::vector<Entry> entries_of(std::span<const Candidate> boxes, Size image, int origin) {
  const auto from = [&](float centre, float extent) {
    return std::max(static_cast<float>(centre - extent / 2. + origin), static_cast<float>(origin));
  };
  const auto to = [&](float centre, float extent, int size) {
    return std::min(static_cast<float>(centre + extent / 2. + origin), static_cast<float>(size));
  };
  std::vector<Entry> entries;
  for (const auto& [box, objectness, scores] : boxes) {
    for (int id = 0; id < std::ssize(scores); ++id) {
      if (!(scores[id] > 0)) continue;
      entries.push_back({id, scores[id], from(box.x, box.width), from(box.y, box.height),
                         to(box.x, box.width, image.width), to(box.y, box.height, image.height)});
    }
  }
  return entries;
}

std::string corners(const Entry& entry, std::string_view separator) {
  return fmt::format("{1:f}{0}{2:f}{0}{3:f}{0}{4:f}", separator, entry.left, entry.top, entry.right, entry.bottom);
}

/// A benchmark's own name for a class, or the model's if it has more classes.
std::string_view name_in(std::span<const std::string_view> official, Names names, int class_id) {
  return class_id < std::ssize(official) ? official[class_id] : std::string_view(names[class_id]);
}

int coco_category(int class_id) {
  int category = class_id + 1;
  for (const int unused : {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}) category += category >= unused ? 1 : 0;
  return category;
}

Format voc_format(const std::string& stem, Names names) {
  // Classes of one name share a file.
  std::map<std::string, std::shared_ptr<TextFile>> by_name;
  std::vector<std::shared_ptr<TextFile>> files;
  for (std::string name : names) {
    // On any system, so that no name leads out of the folder.
    std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c == '/' || c == '\\' || c == ':'; }, '_');
    std::shared_ptr<TextFile>& file = by_name[name];
    if (!file) file = std::make_shared<TextFile>(fmt::format("{}{}.txt", stem, name));
    files.push_back(file);
  }
  const auto add = [files](const Picture& picture) {
    std::map<int, std::string> lines;
    for (const Entry& entry : picture.entries) {
      lines[entry.class_id] += fmt::format("{} {:f} {}\n", picture.id(), entry.score, corners(entry, " "));
    }
    for (const auto& [class_id, text] : lines) files[class_id]->write(text);
  };
  return {.add = add, .origin = 1};
}

Format json_format(const std::string& stem, const std::function<std::string(const Picture&, const Entry&)>& object) {
  const auto file = std::make_shared<JsonArrayFile>(stem + ".json", ",\n", "\n]\n");
  const auto add = [file, object](const Picture& picture) {
    std::string objects;
    for (const Entry& entry : picture.entries) objects += (objects.empty() ? "" : ",\n") + object(picture, entry);
    if (!objects.empty()) file->add(objects);
  };
  return {add, [file] { file->finish(); }};
}

Format coco_format(const std::string& stem) {
  return json_format(stem, [](const Picture& picture, const Entry& entry) {
    const std::string id = picture.id();
    std::int64_t number = 0;
    std::from_chars(id.data(), id.data() + id.size(), number);
    return fmt::format(R"({{"image_id":{}, "category_id":{}, "bbox":[{:f}, {:f}, {:f}, {:f}], "score":{:f}}})", number,
                       coco_category(entry.class_id), entry.left, entry.top, entry.right - entry.left,
                       entry.bottom - entry.top, entry.score);
  });
}

Format bdd_format(const std::string& stem, Names names) {
  static constexpr std::array kNames{"bike"sv,  "bus"sv,           "car"sv,          "motor"sv, "person"sv,
                                     "rider"sv, "traffic light"sv, "traffic sign"sv, "train"sv, "truck"sv};
  return json_format(stem, [names](const Picture& picture, const Entry& entry) {
    const fs::path name = picture.path.extension() == ".jpg" ? picture.path.stem() : picture.path.filename();
    return fmt::format("\t{{\n\t\t\"name\":{},\n\t\t\"category\":{},\n\t\t\"bbox\":[{}],\n\t\t\"score\":{:f}\n\t}}",
                       json_string(name.string()), json_string(name_in(kNames, names, entry.class_id)),
                       corners(entry, ", "), entry.score);
  });
}

Format kitti_format(const fs::path& folder, Names names) {
  static constexpr std::array kNames{"car"sv, "pedestrian"sv, "cyclist"sv};
  make_folder(folder / "data");
  return {[folder, names](const Picture& picture) {
    std::string lines;
    for (const Entry& entry : picture.entries) {
      lines += fmt::format("{} -1 -1 -10 {} -1 -1 -1 -1000 -1000 -1000 -10 {:f}\n",
                           name_in(kNames, names, entry.class_id), corners(entry, " "), entry.score);
    }
    TextFile(folder / "data" / (picture.id() + ".txt")).write(lines);
  }};
}

Format imagenet_format(const std::string& stem) {
  return {[file = std::make_shared<TextFile>(stem + ".txt")](const Picture& picture) {
    std::string lines;
    for (const Entry& entry : picture.entries) {
      if (entry.class_id >= kMappedClasses) continue;
      lines += fmt::format("{} {} {:f} {}\n", picture.index + 1, entry.class_id + 1, entry.score, corners(entry, " "));
    }
    file->write(lines);
  }};
}

Format open_format(const Options& options, const DataEntries& data, Names names) {
  const fs::path folder = data.results.empty() ? "results" : data.results;
  make_folder(folder);
  const auto stem = [&](const char* usual) {
    return folder.string() + "/" + (options.out.empty() ? usual : options.out);
  };
  if (data.eval == "coco") return coco_format(stem("coco_results"));
  if (data.eval == "bdd") return bdd_format(stem("bdd_results"), names);
  if (data.eval == "kitti") return kitti_format(stem("kitti_results"), names);
  if (data.eval == "imagenet") return imagenet_format(stem("imagenet-detection"));
  if (!data.eval.empty() && data.eval != "voc") {
    warn(fmt::format("{}: eval={} is none of voc, coco, bdd, kitti and imagenet, so voc is used", options.data,
                     data.eval));
  }
  return voc_format(stem("comp4_det_test_"), names);
}

/// It applies only to a head with a class tree.
std::vector<int> read_class_map(const Options& options, const DataEntries& data) {
  const auto has_tree = [](const CfgSection& section) { return section.values.contains("tree"); };
  if (data.map.empty() || std::ranges::none_of(read_cfg_sections(options.cfg), has_tree)) return {};
  require_file(data.map);
  std::vector<int> nodes;
  for (const std::string& line : read_class_names(data.map, 0)) {
    const auto [end, problem] = std::from_chars(line.data(), line.data() + line.size(), nodes.emplace_back());
    if (problem == std::errc() && end == line.data() + line.size()) continue;
    throw InputError(fmt::format("{}:{}: expected the number of a node on each line", data.map.string(), nodes.size()));
  }
  if (nodes.empty()) throw InputError(data.map.string() + ": is empty; expected the number of a node on each line");
  return nodes;
}

}  // namespace

bool write_results(const Options& options) {
  const DataEntries data = open_data(options);
  const std::vector<fs::path> images = open_list(options, data.valid, "valid");
  const Model model = open_model(options, data, Kind::detector);
  const ModelInfo& info = model.info();
  const DecodeOptions decoding{.threshold = 0.001F, .class_map = read_class_map(options, data)};
  if (decoding.class_map.size() > info.names.size()) {
    throw InputError(fmt::format("{}: has more lines than {} has classes", data.map.string(), options.cfg));
  }
  const Format format = open_format(options, data, info.names);
  cli::print(head_lines(info));

  const auto start = std::chrono::steady_clock::now();
  const bool all_read = for_each_prediction(model, images, {}, [&](std::size_t i, Size size, const Prediction& found) {
    constexpr std::size_t kProgressPeriod = 4;
    if (i % kProgressPeriod == 0) cli::note(std::to_string(i + kProgressPeriod));
    std::vector<Candidate> candidates = found.decode(decoding);
    scale_to_pixels(candidates, size);
    const std::vector<Candidate> boxes = survivors(std::move(candidates), {0.6F, info.nms_distance_power});
    format.add({images[i], i, entries_of(boxes, size, format.origin)});
  });
  format.finish();
  cli::note(fmt::format("Total Detection Time: {:f} Seconds", seconds_since(start)));
  return all_read;
}

}  // namespace nightglass::compat
