// The commands that take one picture after another: detector test and classifier predict.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "command/boxes.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

std::string time_line(const std::string& path, Clock::time_point start) {
  return fmt::format("{}: Predicted in {:f} milli-seconds.\n", cli::printable(path), 1000 * seconds_since(start));
}

/// The boxes from left to right, each with its best class and then its others.
std::vector<Detection> as_listed(std::vector<Candidate> boxes, Names names, const Image& image) {
  std::ranges::stable_sort(boxes, {}, [](const Candidate& one) { return one.box.x - one.box.width / 2; });
  std::vector<Detection> listed;
  for (const auto& [box, objectness, scores] : boxes) {
    const Box pixels = to_pixels(box, {image.width(), image.height()});
    std::vector<Detection> classes;
    for (int id = 0; id < std::ssize(scores); ++id) {
      if (scores[id] > 0) classes.push_back({id, names[id], scores[id], pixels});
    }
    const auto best =
        std::ranges::max_element(classes, {}, [](const Detection& one) { return is_hidden(one.name) ? 0 : one.score; });
    if (is_hidden(best->name)) continue;
    std::rotate(classes.begin(), best, best + 1);
    listed.insert(listed.end(), classes.begin(), classes.end());
  }
  return listed;
}

/// Exactly where Darknet writes, which is fewer places than labels are looked for in: this replaces a file.
fs::path label_path(const std::string& image) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kFolders{{
      {"/JPEGImages/", "/labels/"},
      {"/images/train2014/", "/labels/train2014/"},
      {"/images/val2014/", "/labels/val2014/"},
      {"/images/train2017/", "/labels/train2017/"},
      {"/images/val2017/", "/labels/val2017/"},
  }};
  std::string path = image;
  for (const auto& [images, labels] : kFolders) {
    if (const std::size_t at = path.find(images); at != std::string::npos) path.replace(at, images.size(), labels);
  }
  fs::path labels = fs::path(path).replace_extension(".txt");
  if (labels == image) throw OutputError(fmt::format("{}: its labels would replace it. Rename the picture", image));
  return labels;
}

std::string label_lines(std::span<const Candidate> boxes) {
  std::string lines;
  for (const auto& [box, objectness, scores] : boxes) {
    lines += fmt::format("{} {:.4f} {:.4f} {:.4f} {:.4f}\n", std::ranges::max_element(scores) - scores.begin(), box.x,
                         box.y, box.width, box.height);
  }
  return lines;
}

}  // namespace

bool test_detector(const Options& options) {
  const Model model = open_model(options, open_data(options), Kind::detector);
  const ModelInfo& info = model.info();
  std::optional<JsonArrayFile> json;
  if (!options.out.empty()) json.emplace(options.out);
  if (!options.dont_show) cli::note("There is no window. The boxes are drawn in predictions.jpg");

  const bool all_read = for_each_entered_image(options, [&](const std::string& path, const Image& image, int number) {
    const Clock::time_point start = Clock::now();
    const Prediction prediction = model.predict(image, {.letterbox = options.letterbox || info.letterbox});
    std::string text = head_lines(info) + time_line(path, start);
    const std::vector<Candidate> boxes =
        survivors(prediction.decode({options.threshold}), {kNms, info.nms_distance_power});
    std::vector<Detection> listed = as_listed(boxes, info.names, image);
    for (const Detection& one : listed) {
      text += fmt::format("{}: {:.0f}%{}\n", cli::printable(one.name), one.score * 100,
                          options.coordinates ? coordinates_text(one.box) : "");
    }
    cli::print(text);
    if (json) json->add(frame_json(number, path, boxes, info.names));
    if (options.save_labels) TextFile(label_path(path)).write(label_lines(boxes));

    // Many run it in a folder that they cannot write to, for its text alone.
    try {
      std::ranges::stable_sort(listed, std::greater(), &Detection::score);
      draw(image, listed).write("predictions.jpg");
    } catch (const OutputError& error) {
      warn(error.what());
    }
  });
  if (json) json->finish();
  return all_read;
}

bool predict_classes(const Options& options) {
  const DataEntries data = open_data(options);
  const Model model = open_model(options, data, Kind::classifier);
  const ModelInfo& info = model.info();
  const int top = options.top != 0 ? options.top : data.top.value_or(1);
  return for_each_entered_image(options, [&](const std::string& path, const Image& image, int /*number*/) {
    const Clock::time_point start = Clock::now();
    const std::vector<Classification> best = model.classify(image, {.top = top});
    std::string text = fmt::format("{} {}\n{}", info.input.width, info.input.height, time_line(path, start));
    for (const Classification& one : best) text += fmt::format("{}: {:f}\n", cli::printable(one.name), one.score);
    cli::print(text);
  });
}

}  // namespace nightglass::compat
