#include "nightglass/pipeline.h"

#include <utility>

#include "base/options.h"
#include "media/image_file.h"
#include "pipeline/model_stage.h"
#include "pipeline/ordered_loop.h"
#include "runtime/scheduler.h"

namespace nightglass {
namespace {

Image load(const ImageInput& input, const ReadOptions& options, PixelLease& lease, const PixelDemand& demand) {
  if (const auto* path = std::get_if<std::filesystem::path>(&input)) return read_image(*path, options, &lease, demand);
  if (const auto* file = std::get_if<ImageBytes>(&input))
    return decode_image(file->bytes, options, file->name, &lease, demand);
  return {std::get<ImageView>(input), nullptr};
}

}  // namespace

struct Pipeline::State {
  /// One image's whole way, on one thread. So while some workers decode, others are in the network.
  PipelineItem process(std::size_t index) const {
    PipelineItem item{index};
    try {
      at_boundary([&] {
        PixelLease lease;
        run_stages(load(source(index), options.read, lease, demand), item);
      });
    } catch (const std::exception&) {
      item.error = std::current_exception();
    }
    return item;
  }

  void run_stages(const Image& image, PipelineItem& item) const try {
    item.size = {image.width(), image.height()};
    for (const Stage& stage : stages) stage(image, item);
  } catch (const InputError&) {
    // As if it had failed before the first stage.
    const DeferredPixels* deferred = DeferredPixels::of(image);
    if (deferred != nullptr && deferred->is_damaged()) item = {item.index};
    throw;
  }

  OrderedLoop::Job next_job() {
    if (taken == count) return nullptr;
    return [this, index = taken++] { return process(index); };
  }

  std::size_t count;
  ImageSource source;
  std::vector<Stage> stages;
  PipelineOptions options;
  PixelDemand demand = demand_for(stages);
  std::size_t taken = 0;
  bool has_begun = false;
  OrderedLoop loop{[this] { return next_job(); }, limits_for(count, thread_count(options.workers))};
};

Pipeline::Pipeline(std::size_t count, ImageSource source, std::vector<Stage> stages, PipelineOptions options)
    : state_(at_boundary([&] { return new State{count, std::move(source), std::move(stages), std::move(options)}; })) {}

Pipeline::Pipeline(std::vector<std::filesystem::path> files, const Model& model, const DetectOptions& detect,
                   const ReadOptions& read)
    : Pipeline(at_boundary([&] {
        const std::size_t count = files.size();
        return Pipeline(count, [paths = std::move(files)](std::size_t index) { return paths[index]; },
                        {detect_stage(model, detect)}, {model.worker_count(), read});
      })) {}

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::optional<PipelineItem> Pipeline::next(Timeout timeout) {
  return at_boundary([&] {
    const Progress& progress = state_->options.progress;
    if (progress && !std::exchange(state_->has_begun, true)) progress(0, state_->count);
    if (!state_->loop.wait_until(deadline_after(timeout))) {
      fail<TimeoutError>("the next image was not done within {:.3g} s", timeout->count());
    }
    std::optional<PipelineItem> item = state_->loop.next();
    if (progress && item) progress(item->index + 1, state_->count);
    return item;
  });
}

void Pipeline::stop() {
  state_->loop.stop();
}

}  // namespace nightglass
