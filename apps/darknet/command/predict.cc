// The commands that take one picture after another: detector test and classifier predict.

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "command/boxes.h"
#include "command/image_loop.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "command/outputs.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

std::string time_line(const fs::path& path, Clock::time_point start) {
  return fmt::format("{}: Predicted in {:f} milli-seconds.\n", cli::printable(path.string()),
                     1000 * seconds_since(start));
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

/// pjreddie's -out names the drawing, and one who forgets its value names the input.
void require_not_image(const fs::path& out) {
  try {
    if (!os::file_id(out)) return;
    Image::read(out);
  } catch (const InputError&) {
    return;
  }
  fail<ArgumentError>("{}: is an image, and -out would replace it with JSON. Give a name such as -out result.json",
                      out.string());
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

bool detector_test(const Options& options) {
  const Model model = open_model(options, open_data(options), Kind::detector);
  const ModelInfo& info = model.info();
  require_different(options.out, PredictionsFile::kName);
  require_different(options.out, "bad.list");
  PredictionsFile predictions;
  LabelWriter labels;
  bool all_saved = true;
  std::optional<JsonArrayFile> json;
  require_not_image(options.out);
  if (!options.out.empty()) json.emplace(options.out);
  if (!options.dont_show) cli::note("There is no window. The boxes are drawn in predictions.jpg");

  // Pictures are checked as they come, and not kept among the inputs: wrappers delete theirs, and the system then gives
  // the same identity to another file.
  const auto announce = [&](const fs::path& path) {
    predictions.expect_input(path);
    const ProtectedInputs picture{path};
    require_not_input(options.out);
    if (options.save_labels) require_different(options.out, LabelWriter::path_for(path.string()));
  };
  const auto detect = [&](const fs::path& path, const Image& image, std::size_t index) -> Delivery {
    const Clock::time_point start = Clock::now();
    const Prediction prediction = model.predict(image, {.letterbox = options.letterbox || info.letterbox});
    std::string text = head_lines(info) + time_line(path, start);
    const std::vector<Candidate> boxes =
        apply_nms(prediction.decode({options.threshold}), {options.nms, info.nms_distance_power});
    std::vector<Detection> listed = as_listed(boxes, info.names, image);
    for (const Detection& one : listed) {
      text += fmt::format("{}: {:.0f}%{}\n", cli::printable(one.name), one.score * 100,
                          options.coordinates ? coordinates_text(one.box) : "");
    }
    constexpr int kQuality = 92;
    std::ranges::stable_sort(listed, std::greater(), &Detection::score);
    return [&, index, text, boxes, name = path.string(), drawing = to_jpeg(draw(image, listed), kQuality)] {
      cli::print(text);
      if (json) json->add(frame_json(static_cast<std::int64_t>(index) + 1, name, boxes, info.names));
      predictions.write(drawing);
      try {
        if (options.save_labels) labels.write(name, label_lines(boxes));
      } catch (const ArgumentError& error) {
        report("error: ", error.what());
        all_saved = false;
      }
    };
  };
  const ImageCounts counts = for_each_entered_image(options, model, detect, announce);
  if (json && counts.has_result()) json->commit();
  return counts.failed == 0 && all_saved;
}

bool classifier_predict(const Options& options) {
  const DataEntries data = open_data(options);
  const Model model = open_model(options, data, Kind::classifier);
  const ModelInfo& info = model.info();
  const int top = options.top != 0 ? options.top : data.top.value_or(1);
  const auto classify = [&](const fs::path& path, const Image& image, std::size_t /*index*/) -> Delivery {
    const Clock::time_point start = Clock::now();
    const std::vector<Classification> best = model.classify(image, {.top = top});
    std::string text = fmt::format("{} {}\n{}", info.input.width, info.input.height, time_line(path, start));
    for (const Classification& one : best) text += fmt::format("{}: {:f}\n", cli::printable(one.name), one.score);
    return [text] { cli::print(text); };
  };
  return for_each_entered_image(options, model, classify).failed == 0;
}

}  // namespace nightglass::compat
