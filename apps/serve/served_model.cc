#include "served_model.h"

#include <algorithm>
#include <array>
#include <limits>

#include "console.h"

namespace nightglass::serve {
namespace {

/// Threshold 0 makes millions of them.
constexpr std::size_t kMostResults = 250'000;
/// While it is being turned into JSON.
constexpr std::size_t kBytesOfResult = 512;

template <class Number>
Number number(const std::string& name, const std::string& text, Number least, Number most, std::string_view expected) {
  const std::optional<Number> value = parse_number<Number>(text);
  if (value && *value >= least && *value <= most) return *value;
  refuse("{} is {}; expected {}", name, excerpt(text), expected);
}

/// A name alone, as in "?letterbox", is true.
bool boolean(const std::string& name, const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "1" || word.empty()) return true;
  if (word == "false" || word == "0") return false;
  refuse("{} is {}; expected true or false", name, excerpt(text));
}

/// The last stage. Its results wait for the whole request's, so it frees what it cuts.
void limit_results(const RequestOptions& options, std::size_t images, PipelineItem& item) {
  std::erase_if(item.classes, [&](const Classification& one) { return one.score <= options.threshold; });
  std::vector<Detection> boxes = std::exchange(item.detections, {});
  if (options.top && std::ssize(boxes) > *options.top) boxes.resize(*options.top);
  // Tensors have as many rows for each image as for the fullest.
  if (const std::size_t results = (boxes.size() + item.classes.size()) * images; results > kMostResults) {
    refuse("the answer would have {} results, and the limit is {}. Raise the threshold, or send fewer images", results,
           kMostResults);
  }
  boxes.shrink_to_fit();
  item.detections = std::move(boxes);
}

}  // namespace

void RequestOptions::apply(const Fields& fields) {
  for (const auto& [name, text] : fields) {
    if (name == "threshold") {
      threshold = detect.threshold = number(name, text, 0.0F, 1.0F, "a number from 0 to 1");
    } else if (name == "nms") {
      detect.nms = number(name, text, 0.0F, 1.0F, "a number from 0 to 1");
    } else if (name == "letterbox") {
      detect.letterbox = boolean(name, text);
    } else if (name == "tile") {
      detect.tile = boolean(name, text);
    } else if (name == "classes") {
      detect.classes = parse_classes(text);
    } else if (name == "agnostic_nms" || name == "agnostic-nms") {
      detect.agnostic_nms = boolean(name, text);
    } else if (name == "resize") {
      if (text != "darknet" && text != "opencv") refuse("resize is {}; expected darknet or opencv", excerpt(text));
      detect.resize = classify.resize = text == "darknet" ? Resize::darknet : Resize::opencv;
    } else if (name == "ignore_exif" || name == "ignore-exif") {
      read.ignore_exif = boolean(name, text);
    } else if (name == "top") {
      top = classify.top = number(name, text, 1, std::numeric_limits<int>::max(), "a whole number from 1");
    } else if (name == "timeout") {
      using Range = std::numeric_limits<double>;
      timeout = std::min(timeout, Seconds(number(name, text, Range::min(), Range::max(), "seconds, more than 0")));
    } else if (!name.empty()) {
      refuse(
          "{} is not an option; expected threshold, nms, letterbox, tile, classes, agnostic_nms, resize, ignore_exif, "
          "top or timeout",
          excerpt(name));
    }
    constexpr std::array kForDetectors{"nms", "letterbox", "tile", "classes", "agnostic_nms", "agnostic-nms"};
    if (task == Task::classify && std::ranges::count(kForDetectors, name) > 0)
      refuse("{} is for detectors alone", name);
    if (task == Task::network && !name.empty() && name != "timeout") {
      refuse("{} is not for NAME.network, which gives the network's raw outputs. Use NAME or NAME.pixels", name);
    }
  }
}

Seconds RequestOptions::time_left(const Request& request) const {
  const Seconds left = timeout - (Clock::now() - request.arrived);
  if (left <= Seconds::zero()) throw TimeoutError("no time is left");
  return left;
}

ServedModel::ServedModel(Model model, const Settings& settings)
    : model_(std::move(model)),
      name_(cli::printable(info().name)),
      defaults_(settings.defaults),
      max_answer_bytes_(settings.max_answer_bytes),
      queue_{TaskQueue(model_.worker_count()), model_.worker_count() + settings.queue} {
  defaults_.task = info().detector ? RequestOptions::Task::detect : RequestOptions::Task::classify;
  if (info().detector) detect_stage(model_, defaults_.detect);  // checks the classes
  const auto [channels, height, width] = info().input;
  const Tensor black{{1, channels, height, width}, std::vector<float>(std::size_t{1} * channels * height * width)};
  for (const Tensor& output : model_.forward(black)) output_shapes_.push_back(output.shape);
}

std::vector<PipelineItem> ServedModel::run_images(std::size_t count, const ImageSource& source,
                                                  const RequestOptions& options, const Request& request) {
  DetectOptions detect = options.detect;
  ClassifyOptions classify = options.classify;
  detect.timeout = classify.timeout = options.time_left(request);
  // The wait for room among the decoded pictures counts too.
  const Stage check_deadline = [&](const Image& /*image*/, const PipelineItem& item) {
    if (item.index == 0) options.time_left(request);
  };
  const Stage limit = [&](const Image& /*image*/, PipelineItem& item) {
    ++images_done_;
    limit_results(options, count, item);
  };
  const Stage network = info().detector ? detect_stage(model_, detect) : classify_stage(model_, classify);
  // The requests that are running divide the workers between them, or threads would grow with their square.
  const int workers = std::max(1, model_.worker_count() / std::max(1, static_cast<int>(queue_.tasks.load().running)));
  Pipeline pipeline(count, source, {check_deadline, network, hide_stage(), limit}, {workers, options.read});

  std::vector<PipelineItem> items;
  std::size_t most_found = 0;
  while (std::optional<PipelineItem> item = pipeline.next()) {
    if (item->error) std::rethrow_exception(item->error);
    most_found = std::max(most_found, item->detections.size() + item->classes.size());
    items.push_back(std::move(*item));
  }
  request.reserve(most_found * count * kBytesOfResult);
  return items;
}

std::vector<Tensor> ServedModel::forward(const TensorView& input, Seconds timeout) {
  std::vector<Tensor> outputs = model_.forward(input, timeout);
  images_done_ += input.shape.front();
  return outputs;
}

}  // namespace nightglass::serve
