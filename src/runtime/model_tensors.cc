// The calls that take tensors: forward, and timing it.

#include "runtime/model_state.h"

#include <algorithm>
#include <cmath>

#include "backend/stored_weights.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/strings.h"
#include "media/frame.h"
#include "runtime/fit.h"

namespace nightglass {
namespace {

std::vector<Request> tensor_requests(const TensorView& input, const Shape& shape) {
  std::vector<Request> requests;
  for (const ImageView& image : tensor_images(input, shape)) {
    requests.push_back({make_frame(pixels_for_network(image, shape.channels).pixels, {shape.width, shape.height},
                                   Fit::stretch, Resize::darknet)});
  }
  return requests;
}

TensorAllocator appending_to(std::vector<Tensor>& tensors) {
  return [&tensors](const std::vector<std::int64_t>& shape) {
    tensors.push_back({shape, std::vector<float>(shape[0] * shape[1] * shape[2] * shape[3])});
    return tensors.back().values.data();
  };
}

void allocate_outputs(const OutputDecoding& decoding, std::span<Request> requests, const TensorAllocator& allocate) {
  const auto images = static_cast<std::int64_t>(requests.size());
  for (const Shape& shape : decoding.shapes) {
    float* const values = allocate({images, shape.channels, shape.height, shape.width});
    if (values == nullptr && images > 0) fail<ArgumentError>("the allocator gave no memory for an output");
    for (std::int64_t i = 0; i < images; ++i)
      requests[i].outputs.emplace_back(values + i * elements(shape), elements(shape));
  }
}

bool has_finite_outputs(const Request& request) {
  return std::ranges::all_of(request.outputs, [](std::span<const float> values) {
    // Counting is vectorised, and a search is not.
    return std::ranges::count_if(values, [](float v) { return !std::isfinite(v); }) == 0;
  });
}

void run_into_outputs(Scheduler& scheduler, std::span<Request> requests, Timeout timeout) {
  scheduler.run(requests, timeout);
  // An overflow spreads as NaN, which passes no threshold and would look like a picture with nothing in it.
  if (scheduler.device().precision() == Precision::fp16 && !std::ranges::all_of(requests, has_finite_outputs))
    fail_fp16_overflow(scheduler.device().info().id);
}

std::vector<StepTiming> profile(Context& context, const ExecutionPlan& plan, std::span<Request* const> batch,
                                int runs) {
  std::vector<std::vector<double>> times(plan.entries.size());
  for (int run = 0; run < runs; ++run) {
    const std::vector<double> once = context.time_steps(batch);
    for (std::size_t i = 0; i < times.size(); ++i) times[i].push_back(once[i]);
  }
  std::vector<StepTiming> steps;
  for (std::size_t i = 0; i < times.size(); ++i) {
    const ExecutionPlan::Entry& entry = plan.entries[i];
    std::ranges::sort(times[i]);
    steps.push_back({entry.step.node.layer, entry.kernel->name(), entry.step.output.shape,
                     1e-9 * entry.flops * static_cast<double>(batch.size()), times[i][runs / 2]});
  }
  return steps;
}

}  // namespace

std::vector<ImageView> tensor_images(const TensorView& input, const Shape& shape) {
  const std::vector<std::int64_t>& found = input.shape;
  const bool as_image =
      found.size() == 4 && found[1] == shape.channels && found[2] == shape.height && found[3] == shape.width;
  const bool as_rows = found.size() == 2 && pixels(shape) == 1 && found[1] == shape.channels;
  if (!(as_image || as_rows) || found[0] < 0) {
    fail<ArgumentError>(
        "the input's shape is [{}]; expected Nx{} (images, channels, height, width). To run at another size, load the "
        "model with that size",
        join(found, "x"), describe(shape));
  }
  if (input.data == nullptr && found[0] > 0) fail<ArgumentError>("the input has no data");

  constexpr auto kFloat = static_cast<std::ptrdiff_t>(sizeof(float));
  const Strides strides{shape.width * kFloat, kFloat, pixels(shape) * kFloat};
  std::vector<ImageView> images(found[0],
                                {nullptr, shape.width, shape.height, shape.channels, Sample::float32, false, strides});
  for (std::int64_t i = 0; i < found[0]; ++i) images[i].data = input.data + i * elements(shape);
  return images;
}

std::vector<Tensor> run_for_outputs(Scheduler& scheduler, const OutputDecoding& decoding, std::span<Request> requests,
                                    Timeout timeout) {
  std::vector<Tensor> outputs;
  allocate_outputs(decoding, requests, appending_to(outputs));
  run_into_outputs(scheduler, requests, timeout);
  return outputs;
}

std::vector<Tensor> Model::forward(const TensorView& input, Timeout timeout) const {
  std::vector<Tensor> outputs;
  forward_into(input, appending_to(outputs), timeout);
  return outputs;
}

void Model::forward_into(const TensorView& input, const TensorAllocator& allocate, Timeout timeout) const {
  at_boundary([&] {
    std::vector<Request> requests = tensor_requests(input, info().input);
    allocate_outputs(*state_->decoding, requests, allocate);
    run_into_outputs(state_->scheduler(), requests, timeout);
  });
}

Timing Model::time_forward(const TensorView& input, const TimingOptions& options) const {
  return at_boundary([&] {
    std::vector<Request> requests = tensor_requests(input, info().input);
    if (requests.empty() || requests.size() > limits::kBatch) {
      fail<ArgumentError>("the batch has {} images; expected 1 to {}", requests.size(), limits::kBatch);
    }
    if (options.runs < 1) fail<ArgumentError>("runs is {}; expected at least 1", options.runs);
    const Program& program = state_->program;
    const int size = static_cast<int>(requests.size());
    program.device().require_usable();
    require_room(program.plan(), size,
                 {state_->memory_limit, program.device().info().free_bytes + info().weights_bytes});

    // A context of its own, since the batch may be larger than the scheduler would ever make one.
    Timing timing;
    allocate_outputs(*state_->decoding, requests, appending_to(timing.outputs));
    std::vector<std::unique_ptr<Upload>> uploads;
    std::vector<Request*> batch;
    for (Request& request : requests) {
      request.upload = uploads.emplace_back(program.device().make_upload(info().input)).get();
      request.upload->start(request.frame);
      batch.push_back(&request);
    }
    Context context(program, size);
    context.time_runs(batch, 1);  // warms up
    timing.milliseconds = context.time_runs(batch, options.runs);
    if (options.profile) timing.steps = profile(context, program.plan(), batch, options.runs);
    return timing;
  });
}

}  // namespace nightglass
