#include "library/network.h"

#include <atomic>
#include <utility>

#include "device.h"
#include "heads.h"
#include "library/boundary.h"
#include "library/detections.h"
#include "library/images.h"

namespace nightglass::compat {
namespace {

struct OpenNetworks {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Network>> by_handle;
};

/// Never destroyed, because threads may still run at exit.
OpenNetworks& open_networks() {
  static auto* const networks = new OpenNetworks;
  return *networks;
}

std::vector<CfgSection> unusual_heads(const ModelInfo& model) {
  const auto is_unusual = [](const LayerInfo& layer) { return is_head(layer.section) && layer.section != "yolo"; };
  if (std::ranges::none_of(model.layers, is_unusual)) return {};
  std::vector<CfgSection> sections = read_cfg_sections(model.cfg);
  std::erase_if(sections, [](const CfgSection& section) { return !is_head(section.name); });
  return sections;
}

}  // namespace

Model load_model(const char* cfg, const char* weights, int gpu) {
  Model model = on_chosen_device(gpu, [&](const std::string& device, const std::string& precision) {
    return Model::load(required(cfg, "the cfg's path"), {.weights = weights != nullptr ? weights : "",
                                                         .device = device,
                                                         .precision = precision,
                                                         .seed_missing_weights = 0});
  });
  const ModelInfo& info = model.info();
  for (const std::string& warning : info.warnings) complain("warning", warning.c_str());
  if (info.seeded_weights) complain("warning", "no weights were given or found, so they are random");
  say({"running ", info.name, " on ", info.device, ", ", info.precision});
  return model;
}

/// Stands for a thread, and takes its predictions away when it ends. A thread's id would not do: ids are used again.
class Network::Caller {
 public:
  static std::uint64_t current() {
    thread_local const Caller caller;
    return caller.number_;
  }

  ~Caller() {
    const std::scoped_lock lock(open_networks().mutex);
    for (const auto& [handle, network] : open_networks().by_handle) {
      const std::scoped_lock network_lock(network->mutex_);
      network->by_caller_.erase(number_);
    }
  }

 private:
  static inline std::atomic<std::uint64_t> count{0};
  std::uint64_t number_ = count++;
};

void* Network::open(Model model, int batch) {
  const auto network = std::make_shared<Network>(std::move(model), batch);
  const std::scoped_lock lock(open_networks().mutex);
  open_networks().by_handle.emplace(network.get(), network);
  return network.get();
}

std::shared_ptr<Network> Network::find(const void* handle) {
  const std::scoped_lock lock(open_networks().mutex);
  const auto found = open_networks().by_handle.find(handle);
  if (found == open_networks().by_handle.end()) throw ArgumentError("the network failed to load, or has been freed");
  return found->second;
}

void Network::close(const void* handle) {
  const std::shared_ptr<Network> network = find(handle);  // so that it goes outside the lock
  const std::scoped_lock lock(open_networks().mutex);
  open_networks().by_handle.erase(handle);
}

Network::Network(Model model, int batch)
    : model_(std::move(model)), batch_(batch), heads_(unusual_heads(model_.info())) {}

const float* Network::predict(const abi::Image& image, bool letterbox) {
  const auto previous = begin_prediction();
  return keep({model_.predict(view_of(image), {.letterbox = letterbox})});
}

const float* Network::predict_inputs(const float* inputs, int count) {
  const auto previous = begin_prediction();
  if (count < 1) throw ArgumentError("the batch is " + std::to_string(count) + "; expected at least 1");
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
  return std::exchange(by_caller_[Caller::current()], nullptr);
}

const float* Network::keep(std::vector<Prediction> images) {
  std::vector<float> joined;
  for (std::size_t i = 0; images.size() > 1 && i < images.size(); ++i) {
    const std::vector<float>& output = images[i].outputs().back().values;
    joined.insert(joined.end(), output.begin(), output.end());
  }
  const auto result = std::make_shared<const Result>(Result{std::move(images), std::move(joined)});
  const std::scoped_lock lock(mutex_);
  latest_ = by_caller_[Caller::current()] = result;
  return (result->images.size() > 1 ? result->joined_outputs : result->images[0].outputs().back().values).data();
}

std::shared_ptr<const Network::Result> Network::result() const {
  const std::scoped_lock lock(mutex_);
  const auto own = by_caller_.find(Caller::current());
  if (own != by_caller_.end() && !own->second) throw ArgumentError("this thread's last prediction failed");
  if (!latest_) throw ArgumentError("the network has not made a prediction yet");
  return own != by_caller_.end() ? own->second : latest_;
}

abi::DetectionList Network::boxes(const BoxRequest& request, int image) const {
  const Prediction prediction = result()->images.at(image);
  // Undoing a letterbox from the network's own size changes nothing, whichever way the image was fitted.
  DecodeOptions options{as_fraction(request.threshold),
                        request.letterboxed ? request.image : Size{input().width, input().height}};
  if (request.class_map != nullptr && !heads_.empty() && heads_.front().values.contains("tree")) {
    options.class_map.assign(request.class_map, request.class_map + kMappedClasses);
  }
  std::vector<Candidate> candidates = prediction.decode(options);
  if (!request.relative) scale_to_pixels(candidates, request.image);

  const int classes = static_cast<int>(model_.info().names.size());
  const DetectionArray array = DetectionArray::of(candidates, classes);
  try {
    add_head_details(array, heads_, prediction.outputs(), options.threshold);
  } catch (...) {
    array.release();
    throw;
  }
  return array.list();
}

}  // namespace nightglass::compat
