// The calls that take images: detect, classify and predict.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "detect/decode.h"
#include "media/deferred_pixels.h"
#include "media/raster.h"
#include "ops/softmax.h"
#include "runtime/decoding_model.h"
#include "runtime/detect_options.h"
#include "runtime/hit_finder.h"
#include "runtime/image_requests.h"
#include "runtime/model_state.h"

namespace nightglass {
namespace {

Fit detector_fit(const ModelInfo& info, std::optional<bool> letterbox) {
  return letterbox.value_or(info.letterbox) ? Fit::letterbox : Fit::stretch;
}

void check(const ModelInfo& info, const DetectOptions& options) {
  if (!info.detector) fail<ArgumentError>("{} has no detection layer, so it gives no boxes. Use classify", info.name);
  require_fraction("threshold", options.threshold);
  require_fraction("nms", options.nms);
}

void check(const ModelInfo& info, const ClassifyOptions& options) {
  if (info.detector) fail<ArgumentError>("{} is a detector, not a classifier. Use detect", info.name);
  if (options.top < 1) fail<ArgumentError>("top is {}; expected at least 1", options.top);
}

DetectionJob detection_job(const DetectOptions& options, const ops::BoxMapping& to_image) {
  return {options.threshold, options.agnostic_nms ? 0 : options.nms, to_image, {}};
}

std::vector<Detection> detections(Request& request, const ModelInfo& info, const DetectOptions& options,
                                  const std::vector<bool>& chosen) {
  std::vector<ops::Hit>& hits = request.detection->hits;
  if (!chosen.empty()) std::erase_if(hits, [&](const ops::Hit& hit) { return !chosen[hit.class_id]; });
  std::ranges::sort(hits, [](const ops::Hit& a, const ops::Hit& b) { return ops::ranks_before(a, b); });
  std::vector<Detection> result;
  result.reserve(hits.size());
  for (const auto& [box, score, class_id, slot] : hits) {
    result.push_back({class_id, info.names[class_id], score, to_pixels(box, request.frame.pixels.size)});
  }
  if (options.agnostic_nms)
    suppress_across_classes(result, request.frame.pixels.size, options.nms, info.nms_distance_power);
  return result;
}

std::vector<Classification> best_classes(std::vector<float> scores, const std::vector<float>& class_tree, int top,
                                         const std::vector<std::string>& names) {
  const int classes = static_cast<int>(scores.size());
  // Parents come first, so each holds its absolute probability by the time its children need it.
  for (int node = 0; !class_tree.empty() && node < classes; ++node) {
    if (const int parent = ops::tree_parent(class_tree.data(), node); parent >= 0) scores[node] *= scores[parent];
  }
  std::vector<int> order(classes);
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(top, classes);
  const auto rank = [&](int k) { return std::pair(std::isnan(scores[k]) ? INFINITY : -scores[k], k); };
  std::ranges::partial_sort(order, end, {}, rank);

  std::vector<Classification> result;
  std::for_each(order.begin(), end,
                [&](int k) { result.push_back({k, names.empty() ? std::to_string(k) : names[k], scores[k]}); });
  return result;
}

/// For a call that has spent some of its timeout already.
std::vector<Detection> detect_by(std::chrono::steady_clock::time_point deadline, const Model& model, const Image& image,
                                 DetectOptions options) {
  if (!options.timeout) return model.detect(image, options);
  const std::chrono::duration<double> whole = *options.timeout;
  options.timeout = std::max(deadline - std::chrono::steady_clock::now(), {});
  try {
    return model.detect(image, options);
  } catch (const TimeoutError&) {
    fail_timeout(whole);
  }
}

/// The pixels, without telling whoever deferred them that a stage wants them.
const ImageView& on_host(const Image& image) {
  DeferredPixels* deferred = DeferredPixels::of(image);
  return deferred != nullptr ? deferred->decoded() : image;
}

/// Lets the device decode a deferred image, and returns whether it did. `run` takes the request through the scheduler.
/// If that was in vain, the call has had its turn, and `timeout` goes.
bool run_coded(const auto& model, const Image& image, ImageRequests& one, Timeout& timeout,
               FunctionRef<void(Request&)> run) {
  DeferredPixels* deferred = DeferredPixels::of(image);
  if (deferred == nullptr || !model.program.device().can_decode(deferred->coded(), model.info.input)) return false;
  Request& request = one.add(deferred->coded());
  run(request);
  timeout = {};
  if (!request.failed_to_decode) deferred->mark_sound();
  return !request.failed_to_decode;
}

}  // namespace

int Model::worker_count() const {
  const int cores = info().threads;
  const int calls_at_once = info().max_contexts * info().max_batch;
  // A device that needs no upload computes on the workers' own cores. One more worker fills the gaps.
  if (state_->program.device().upload_bytes(info().input) == 0) return std::min(cores, calls_at_once) + 1;
  // Workers that wait for a GPU need no core, but each holds an image.
  constexpr int kMostWorkers = 48;
  const int most = std::min(cores + calls_at_once, kMostWorkers);
  // Few cores can fill the batches only if the device decodes.
  return state_->program.device().decodes() ? most : std::min(most, 3 * cores);
}

std::vector<Detection> Model::detect(const ImageView& image, const DetectOptions& options) const {
  return std::move(detect(std::span(&image, 1), options).front());
}

std::vector<std::vector<Detection>> Model::detect(std::span<const ImageView> images,
                                                  const DetectOptions& options) const {
  return at_boundary([&] {
    check(info(), options);
    const std::vector<bool> chosen = chosen_classes(info(), options.classes);
    std::vector<std::vector<Detection>> results;
    if (options.tile) {
      for (const ImageView& image : images) results.push_back(detect_in_tiles(*this, image, options));
      return results;
    }
    // A batch at a time, so that a long list takes no more memory than a short one.
    while (results.size() < images.size()) {
      const auto rest = images.subspan(results.size());
      ImageRequests batch(info(), state_->program.device(), detector_fit(info(), options.letterbox), options.resize);
      for (const ImageView& image : rest.first(std::min<std::size_t>(rest.size(), info().max_batch))) {
        Request& request = batch.add(image);
        require_unit_range<ArgumentError>(image);
        request.detection = detection_job(options, batch.to_image(request));
      }
      state_->scheduler().run(batch.requests, options.timeout);
      for (Request& request : batch.requests) results.push_back(detections(request, info(), options, chosen));
    }
    return results;
  });
}

std::vector<ops::Hit> HitFinder::find(const ImageView& image, float threshold) const {
  if (tile) {
    std::vector<ops::Hit> hits;
    for (const Detection& found : model.detect(image, {.threshold = threshold, .letterbox = letterbox, .tile = true})) {
      const CenterBox box = to_fractions(found.box, {image.width, image.height});
      hits.push_back({box, found.score, found.class_id, static_cast<int>(hits.size())});
    }
    return hits;
  }
  ImageRequests one(model.info(), model.state_->program.device(), detector_fit(model.info(), letterbox),
                    Resize::darknet);
  Request& request = one.add(image);
  request.detection = {threshold, 0, one.to_image(request), {}};
  model.state_->scheduler().run(one.requests, {});
  return std::move(request.detection->hits);
}

std::vector<ops::Hit> HitFinder::find(const Image& image, float threshold) const {
  const Model::State& state = *model.state_;
  ImageRequests one(state.info, state.program.device(), detector_fit(state.info, letterbox), Resize::darknet);
  Timeout none;
  const auto run = [&](Request& request) {
    request.detection = {threshold, 0, one.to_image(request), {}};
    state.scheduler().run(one.requests, none);
  };
  if (tile || !run_coded(state, image, one, none, run)) return find(on_host(image), threshold);
  return std::move(one.requests[0].detection->hits);
}

bool HitFinder::thresholds_scores() const {
  return std::ranges::none_of(model.state_->decoding->heads, [](const auto& head) { return head.op.tree; });
}

std::future<std::vector<Detection>> Model::detect_async(Image image, const DetectOptions& options) const {
  return at_boundary([&] {
    check(info(), options);
    chosen_classes(info(), options.classes);
    auto promise = std::make_shared<std::promise<std::vector<Detection>>>();
    auto future = promise->get_future();
    const auto deadline = deadline_after(options.timeout);
    const auto run = [model = *this, image = std::move(image), options, deadline, promise](bool overdue) {
      try {
        if (overdue) fail_timeout(*options.timeout);
        promise->set_value(detect_by(deadline, model, image, options));
      } catch (...) {
        promise->set_exception(std::current_exception());
      }
    };
    state_->async_calls.get(info().max_contexts * info().max_batch).submit(run, deadline);
    return future;
  });
}

std::vector<Classification> Model::classify(const ImageView& image, const ClassifyOptions& options) const {
  return at_boundary([&] {
    check(info(), options);
    ImageRequests one(info(), state_->program.device(), Fit::center_crop, options.resize);
    one.add(image);
    require_unit_range<ArgumentError>(image);
    std::vector<Tensor> outputs =
        run_for_outputs(state_->scheduler(), *state_->decoding, one.requests, options.timeout);
    return best_classes(std::move(outputs[0].values), state_->decoding->class_tree, options.top, info().names);
  });
}

bool DecodingModel::decodes() const {
  return model.state_->program.device().decodes();
}

std::vector<Detection> DecodingModel::detect(const Image& image, DetectOptions options) const {
  const Model::State& state = *model.state_;
  check(state.info, options);
  ImageRequests one(state.info, state.program.device(), detector_fit(state.info, options.letterbox), options.resize);
  const auto run = [&](Request& request) {
    request.detection = detection_job(options, one.to_image(request));
    state.scheduler().run(one.requests, options.timeout);
  };
  if (options.tile || !run_coded(state, image, one, options.timeout, run)) return model.detect(on_host(image), options);
  return detections(one.requests[0], state.info, options, chosen_classes(state.info, options.classes));
}

std::vector<Classification> DecodingModel::classify(const Image& image, ClassifyOptions options) const {
  const Model::State& state = *model.state_;
  check(state.info, options);
  ImageRequests one(state.info, state.program.device(), Fit::center_crop, options.resize);
  std::vector<Tensor> outputs;
  const auto run = [&](Request& /*request*/) {
    outputs = run_for_outputs(state.scheduler(), *state.decoding, one.requests, options.timeout);
  };
  if (!run_coded(state, image, one, options.timeout, run)) return model.classify(on_host(image), options);
  return best_classes(std::move(outputs[0].values), state.decoding->class_tree, options.top, state.info.names);
}

Prediction Model::predict(const ImageView& image, const PredictOptions& options) const {
  return at_boundary([&] {
    ImageRequests one(info(), state_->program.device(), detector_fit(info(), options.letterbox), options.resize);
    const ops::BoxMapping to_image = one.to_image(one.add(image));
    std::vector<Tensor> outputs =
        run_for_outputs(state_->scheduler(), *state_->decoding, one.requests, options.timeout);
    return Prediction(
        std::make_shared<Prediction::State>(Prediction::State{state_->decoding, std::move(outputs), to_image}));
  });
}

Prediction::Prediction(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const std::vector<Tensor>& Prediction::outputs() const {
  return state_->outputs;
}

std::vector<Candidate> Prediction::decode(const DecodeOptions& options) const {
  return at_boundary([&] {
    const OutputDecoding& decoding = *state_->decoding;
    if (decoding.heads.empty()) fail<ArgumentError>("the model has no detection layer, so it gives no boxes");
    require_fraction("threshold", options.threshold);
    const std::optional<Size>& source = options.letterboxed_from;
    if (source && (source->width < 1 || source->height < 1)) {
      fail<ArgumentError>("letterboxed_from is {}x{}; expected at least 1x1", source->width, source->height);
    }
    std::vector<HostHead> heads;
    heads.reserve(decoding.heads.size());
    for (std::size_t i = 0; i < decoding.heads.size(); ++i) {
      heads.push_back({decoding.heads[i].op,
                       decoding.heads[i].table.data(),
                       {state_->outputs[i].values.data(), planar_layout(decoding.shapes[i])}});
    }
    return decode_candidates(heads, options.threshold,
                             source ? undo_letterbox(*source, decoding.network) : state_->to_image, options.class_map);
  });
}

}  // namespace nightglass
