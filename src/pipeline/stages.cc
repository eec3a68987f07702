// The stages of the pipeline, for images and video frames alike. They run on the workers, so what needs the
// frames in order, such as tracking, is in frame_tracker.cc.

#include <mutex>
#include <utility>

#include "base/errors.h"
#include "nightglass/pipeline.h"
#include "pipeline/model_stage.h"

namespace nightglass {
namespace {

using TimedStage = std::function<void(const Image& image, PipelineItem& item, Timeout timeout)>;

/// A timeout is about other callers of the model, and not about the pipeline's own images ahead of this one. So one
/// image goes first, with the timeout, and the others share its luck.
Stage timing_the_first(TimedStage stage, Timeout timeout) {
  struct First {
    std::mutex mutex;
    bool is_done = false;
    std::optional<std::string> timed_out;
  };
  return
      [stage = std::move(stage), timeout, first = std::make_shared<First>()](const Image& image, PipelineItem& item) {
        if (std::unique_lock lock(first->mutex); timeout && !first->is_done) {
          if (first->timed_out) throw TimeoutError(*first->timed_out);
          try {
            stage(image, item, timeout);
            first->is_done = true;
            return;
          } catch (const TimeoutError& error) {
            first->timed_out = error.what();
            throw;
          }
        }
        stage(image, item, {});
      };
}

}  // namespace

PixelDemand demand_for(std::span<const Stage> stages) {
  for (const Stage& stage : stages) {
    if (const auto* found = stage.target<ModelStage>(); found != nullptr && found->model.decodes())
      return std::make_shared<std::atomic<bool>>();
  }
  return nullptr;
}

Stage detect_stage(const Model& model, const DetectOptions& options) {
  return at_boundary([&] {
    model.detect(std::span<const ImageView>(), options);  // checks the options
    const auto detect = [decoding = DecodingModel{model}, options](const Image& image, PipelineItem& item,
                                                                   Timeout timeout) {
      DetectOptions timed = options;
      timed.timeout = timeout;
      item.detections = at_boundary([&] { return decoding.detect(image, timed); });
    };
    return Stage(ModelStage{{model}, timing_the_first(detect, options.timeout)});
  });
}

Stage classify_stage(const Model& model, const ClassifyOptions& options) {
  return at_boundary([&] {
    const auto classify = [decoding = DecodingModel{model}, options](const Image& image, PipelineItem& item,
                                                                     Timeout timeout) {
      item.classes = at_boundary([&] { return decoding.classify(image, {options.top, options.resize, timeout}); });
    };
    return Stage(ModelStage{{model}, timing_the_first(classify, options.timeout)});
  });
}

Stage hide_stage() {
  return [](const Image& /*image*/, PipelineItem& item) {
    const auto hidden = [](const auto& result) { return is_hidden(result.name); };
    std::erase_if(item.detections, hidden);
    std::erase_if(item.classes, hidden);
  };
}

}  // namespace nightglass
