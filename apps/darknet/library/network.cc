#include "library/network.h"

#include <utility>

#include "command/boxes.h"
#include "device.h"
#include "library/c_api.h"
#include "library/detections.h"

namespace nightglass::compat {
namespace {

struct OpenNetworks {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Network>> by_handle;
};

/// Identifies the calling thread, and expires when it ends. A thread's id would not do, since ids are used again.
std::weak_ptr<void> this_thread() {
  thread_local const auto token = std::make_shared<char>();
  return token;
}

std::vector<CfgSection> unusual_heads(const ModelInfo& model) {
  const auto is_unusual = [](std::string_view name) {
    return name == "Gaussian_yolo" || name == "region" || name == "detection";
  };
  if (std::ranges::none_of(model.layers, is_unusual, &LayerInfo::section)) return {};
  std::vector<CfgSection> sections = read_cfg_sections(model.cfg);
  std::erase_if(sections,
                [&](const CfgSection& section) { return section.name != "yolo" && !is_unusual(section.name); });
  return sections;
}

}  // namespace

Model load_model(const char* cfg, LoadOptions options, int gpu) {
  options.calibration = named_calibration();
  Model model = on_chosen_device({gpu}, [&](const std::string& device, const std::string& precision) {
    options.device = device;
    options.precision = precision;
    return Model::load(required(cfg, "the cfg's path"), options);
  });
  const ModelInfo& info = model.info();
  if (lists_layers) print_layers(info);
  for (const std::string& warning : info.warnings) log_line("warning", warning);
  if (info.seeded_weights) log_line("warning", "no weights were given or found, so they are random");
  const std::string file = info.weights.empty() ? info.name : info.weights.string();
  cli::note(fmt::format("nightglass: running {} on {}, {}", file, info.device, info.precision));
  return model;
}

Model load_model(const char* cfg, const char* weights, int gpu) {
  return load_model(cfg, {.weights = or_empty(weights), .seed_missing_weights = 0}, gpu);
}

void* Network::open(Model model, int batch) {
  const auto network = std::make_shared<Network>(std::move(model), batch);
  const std::scoped_lock lock(global<OpenNetworks>().mutex);
  global<OpenNetworks>().by_handle.emplace(network.get(), network);
  return network.get();
}

std::shared_ptr<Network> Network::find(const void* handle) {
  const std::scoped_lock lock(global<OpenNetworks>().mutex);
  const auto found = global<OpenNetworks>().by_handle.find(handle);
  if (found == global<OpenNetworks>().by_handle.end())
    throw ArgumentError("the network failed to load, or has been freed");
  return found->second;
}

void Network::close(const void* handle) {
  const std::shared_ptr<Network> network = find(handle);  // so that it goes outside the lock
  const std::scoped_lock lock(global<OpenNetworks>().mutex);
  global<OpenNetworks>().by_handle.erase(handle);
}

Network::Network(Model model, int batch)
    : model_(std::move(model)), batch_(batch), heads_(unusual_heads(model_.info())) {}

void Network::set_skipped(int class_id, bool skipped) {
  if (const auto classes = std::ssize(model_.info().names); class_id < 0 || class_id >= classes) {
    fail<ArgumentError>("the class is {}; expected 0 to {}", class_id, classes - 1);
  }
  const std::scoped_lock lock(mutex_);
  if (skipped) {
    skipped_.insert(class_id);
  } else {
    skipped_.erase(class_id);
  }
}

void Network::clear_skipped() {
  const std::scoped_lock lock(mutex_);
  skipped_.clear();
}

void Network::clear_skipped_scores(std::span<Candidate> candidates) const {
  const std::scoped_lock lock(mutex_);
  for (const int class_id : skipped_) {
    for (Candidate& one : candidates) {
      if (class_id < std::ssize(one.scores)) one.scores[class_id] = 0;
    }
  }
}

const float* Network::predict(const abi::Image& image, bool letterbox) {
  const auto previous = begin_prediction();
  return keep({model_.predict(view_of(image), {.letterbox = letterbox})});
}

const float* Network::predict_inputs(const float* inputs, int count) {
  const auto previous = begin_prediction();
  if (count < 1) fail<ArgumentError>("the batch is {}; expected at least 1", count);
  ImageView view = view_of({input().width, input().height, input().channels, const_cast<float*>(inputs)});
  std::vector<Prediction> images;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    view.data = inputs + i * input().channels * input().height * input().width;
    images.push_back(model_.predict(view, {.letterbox = false}));
  }
  return keep(std::move(images));
}

std::shared_ptr<const Network::Result> Network::begin_prediction() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_thread_, [](const auto& entry) { return entry.first.expired(); });
  return std::exchange(by_thread_[this_thread()], nullptr);
}

const float* Network::keep(std::vector<Prediction> images) {
  std::vector<float> joined;
  for (std::size_t i = 0; images.size() > 1 && i < images.size(); ++i) {
    const std::vector<float>& output = images[i].outputs().back().values;
    joined.insert(joined.end(), output.begin(), output.end());
  }
  const auto result = std::make_shared<const Result>(Result{std::move(images), std::move(joined)});
  const std::scoped_lock lock(mutex_);
  latest_ = by_thread_[this_thread()] = result;
  return (result->images.size() > 1 ? result->joined_outputs : result->images[0].outputs().back().values).data();
}

std::shared_ptr<const Network::Result> Network::result() const {
  const std::scoped_lock lock(mutex_);
  const auto own = by_thread_.find(this_thread());
  if (own != by_thread_.end() && !own->second) throw ArgumentError("this thread's last prediction failed");
  if (!latest_) throw ArgumentError("the network has not made a prediction yet");
  return own != by_thread_.end() ? own->second : latest_;
}

abi::DetectionList Network::boxes(const BoxRequest& request, int image) const {
  const Prediction prediction = result()->images.at(image);
  // Undoing a letterbox from the network's own size changes nothing, whichever way the image was fitted.
  DecodeOptions options{as_fraction(request.threshold),
                        request.letterboxed ? request.image : Size{input().width, input().height}};
  if (request.class_map != nullptr && !heads_.empty() && heads_.front().values.contains("tree")) {
    constexpr int kMappedClasses = 200;  // Darknet has it built in, for ImageNet's detection task
    options.class_map.assign(request.class_map, request.class_map + kMappedClasses);
  }
  std::vector<Candidate> candidates = prediction.decode(options);
  clear_skipped_scores(candidates);
  if (!request.relative) scale_to_pixels(candidates, request.image);
  const int classes = static_cast<int>(model_.info().names.size());
  return make_detections(candidates, classes, heads_, prediction.outputs(), options.threshold);
}

}  // namespace nightglass::compat
