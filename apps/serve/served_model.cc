#include "served_model.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/ascii.h"
#include "console.h"
#include "reports.h"

namespace nightglass::serve {
namespace {

/// Threshold 0 makes millions of them.
constexpr std::size_t kMostResults = 250'000;
/// While it is being turned into JSON.
constexpr std::size_t kBytesOfResult = 512;

template <class Number>
Number number(const std::string& name, const std::string& text, Number least, Number most, std::string_view expected) {
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size() || !(value >= least && value <= most)) {
    refuse("{} is {}; expected {}", name, excerpt(text), expected);
  }
  return value;
}

/// A name alone, as in "?letterbox", is true.
bool truth(const std::string& name, const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "1" || word.empty()) return true;
  if (word == "false" || word == "0") return false;
  refuse("{} is {}; expected true or false", name, excerpt(text));
}

std::int64_t pixels_of(const Image& image) {
  return std::int64_t{image.width()} * image.height();
}

}  // namespace

void Choices::take(const Fields& options) {
  for (const auto& [name, text] : options) {
    if (name == "threshold") {
      threshold = detect.threshold = number(name, text, 0.0F, 1.0F, "a number from 0 to 1");
    } else if (name == "nms") {
      detect.nms = number(name, text, 0.0F, 1.0F, "a number from 0 to 1");
    } else if (name == "letterbox") {
      detect.letterbox = truth(name, text);
    } else if (name == "resize") {
      if (text != "darknet" && text != "opencv") refuse("resize is {}; expected darknet or opencv", excerpt(text));
      detect.resize = classify.resize = text == "darknet" ? Resize::darknet : Resize::opencv;
    } else if (name == "ignore_exif" || name == "ignore-exif") {
      read.ignore_exif = truth(name, text);
    } else if (name == "top") {
      top = classify.top = number(name, text, 1, std::numeric_limits<int>::max(), "a whole number from 1");
    } else if (name == "timeout") {
      using Range = std::numeric_limits<double>;
      timeout = std::min(timeout, Seconds(number(name, text, Range::min(), Range::max(), "seconds, more than 0")));
    } else if (!name.empty()) {
      refuse("{} is not an option; expected threshold, nms, letterbox, resize, ignore_exif, top or timeout",
             excerpt(name));
    }
    if (task == Task::classify && (name == "nms" || name == "letterbox")) refuse("{} is for detectors alone", name);
    if (task == Task::network && !name.empty() && name != "timeout") {
      refuse("{} is not for NAME.network, which gives the network's raw outputs. Use NAME or NAME.pixels", name);
    }
  }
}

Seconds Choices::time_left(const Request& request) const {
  const Seconds left = timeout - (Clock::now() - request.arrived);
  if (left <= Seconds::zero()) throw TimeoutError("no time is left");
  return left;
}

ServedModel::ServedModel(Model model, const Settings& settings)
    : model_(std::move(model)),
      name_(cli::printable(info().name)),
      defaults_(settings.defaults),
      max_answer_bytes_(settings.max_answer_bytes),
      workers_(settings.workers, settings.queue) {
  defaults_.task = info().detector ? Choices::Task::detect : Choices::Task::classify;
  const auto [channels, height, width] = info().input;
  const Tensor black{{1, channels, height, width}, std::vector<float>(std::size_t{1} * channels * height * width)};
  for (const Tensor& output : model_.forward(black)) output_shapes_.push_back(output.shape);
}

std::vector<Findings> ServedModel::examine(std::size_t count, const std::function<Image(std::size_t)>& image,
                                           const Choices& choices, const Request& request) {
  std::vector<Findings> results;
  std::size_t most_found = 0;
  while (results.size() < count) {
    const std::size_t most = std::min<std::size_t>(count - results.size(), info().detector ? info().max_batch : 1);
    std::vector<Image> batch;
    for (std::int64_t pixels = 0; batch.size() < most && pixels < *choices.read.max_pixels;) {
      pixels += pixels_of(batch.emplace_back(image(results.size() + batch.size())));
    }

    Choices timed = choices;
    timed.detect.timeout = timed.classify.timeout = results.empty() ? choices.time_left(request) : Timeout();
    std::vector<std::vector<Detection>> boxes(batch.size());
    if (info().detector) boxes = model_.detect(std::vector<ImageView>(batch.begin(), batch.end()), timed.detect);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      Findings& found = results.emplace_back(Findings{{batch[i].width(), batch[i].height()}});
      found.detections = cli::without_hidden(std::move(boxes[i]));
      if (!info().detector) found.classes = cli::without_hidden(model_.classify(batch[i], timed.classify));
      if (choices.top && std::ssize(found.detections) > *choices.top) found.detections.resize(*choices.top);
      std::erase_if(found.classes, [&](const Classification& one) { return one.score <= choices.threshold; });
      most_found = std::max(most_found, found.detections.size() + found.classes.size());
    }
    images_done_ += batch.size();
    // Tensors have as many rows for each image as for the fullest.
    if (most_found * count > kMostResults) {
      refuse("the answer would have {} results, and the limit is {}. Raise the threshold, or send fewer images",
             most_found * count, kMostResults);
    }
  }
  request.reserve(most_found * count * kBytesOfResult);
  return results;
}

std::vector<Tensor> ServedModel::forward(const TensorView& input, Seconds timeout) {
  std::vector<Tensor> outputs = model_.forward(input, timeout);
  images_done_ += input.shape.front();
  return outputs;
}

}  // namespace nightglass::serve
