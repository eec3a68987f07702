#include "conformance/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "backend/cpu/instruction_sets.h"
#include "backend/registry.h"
#include "media/frame.h"
#include "runtime/context.h"

namespace nightglass::test {
namespace {

constexpr std::byte kPoison{0xFF};  // NaN in any float type
constexpr std::size_t kGuardBytes = 4096;
constexpr int kThreads = 3;  // more than CI has cores, and no divisor of anything

void require_guards_intact(const Context& context, const ArenaPlan& arena_plan) {
  std::vector<std::byte> arena(arena_plan.memory.bytes);
  context.queue().read(context.arena(), arena);
  const std::vector whole(kGuardBytes, kPoison);
  for (std::size_t i = 0; i < arena_plan.blocks.size(); ++i) {
    const auto intact = [&](std::size_t from) { return std::memcmp(&arena[from], whole.data(), kGuardBytes) == 0; };
    const std::size_t offset = arena_plan.memory.offsets[i];
    if (!intact(offset - kGuardBytes) || !intact(offset + arena_plan.blocks[i].bytes)) {
      const bool is_tensor = i < arena_plan.tensor_count;
      throw std::runtime_error((is_tensor ? "a write outside tensor " : "a write outside the scratch of step ") +
                               std::to_string(is_tensor ? i : i - arena_plan.tensor_count));
    }
  }
}

std::shared_ptr<const Device> open(const Target& target) {
  return open_device(target.device, target.precision, kThreads);
}

void run(const std::shared_ptr<const Device>& device, const Graph& graph, const CompileOptions& options,
         const Tensor& input, std::span<Request> requests) {
  const Program program(ExecutionPlan(device, graph, options), kThreads);
  const Shape shape = graph.shapes[Graph::kInput];
  std::vector<std::unique_ptr<Upload>> uploads;
  std::vector<Request*> batch;
  for (Request& request : requests) {
    const NetworkPixels pixels = pixels_for_network(as_image(input, static_cast<int>(batch.size())), shape.channels);
    request.frame = make_frame(pixels.pixels, {shape.width, shape.height}, Fit::stretch, Resize::darknet);
    request.upload = uploads.emplace_back(program.device().make_upload(shape)).get();
    request.upload->start(request.frame);
    batch.push_back(&request);
  }

  // A context must also serve batches below its capacity.
  const int capacity = static_cast<int>(batch.size()) + (options.guard_bytes > 0 ? 0 : 1);
  const ArenaPlan arena_plan = program.plan().plan_arena(capacity);
  Context context(program, capacity);
  context.arena().buffer->write(0, std::vector<std::byte>(arena_plan.memory.bytes, kPoison));
  context.run(batch);
  if (options.guard_bytes > 0) require_guards_intact(context, arena_plan);
}

}  // namespace

std::string Target::name() const {
  return device + "_" + precision + (instruction_set.empty() ? "" : "_" + instruction_set) +
         (multiplier.empty() ? "" : "_" + multiplier);
}

std::string Target::prepare() const {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  if (device == "opencl") return "the sanitizers cannot see into its kernels; opencl_test has cases for the rest";
#endif
  cpu::force_instruction_set(instruction_set);
  cpu::force_multiplier(multiplier);
  try {
    open_device(device, precision, 1, device == "cuda" && precision == "bf16" ? Use::training : Use::inference);
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "";
}

std::ostream& operator<<(std::ostream& stream, const Target& target) {
  return stream << target.name();
}

std::vector<Target> targets(const TargetChoice& choice) {
  std::vector<Target> result{{"cpu", "fp32"}, {"cuda", "fp32"}};
  if (choice.reference) result.push_back({"reference", "fp32"});
  if (choice.half_precision) result.push_back({"cuda", "fp16"});
  if (choice.opencl) result.push_back({"opencl", "fp32"});
  if (choice.opencl && choice.half_precision) result.push_back({"opencl", "fp16"});
  if (choice.every_instruction_set) {
    const std::vector<std::string> sets = cpu::instruction_sets();
    for (const std::string& lesser_set : std::span(sets).subspan(1)) result.push_back({"cpu", "fp32", lesser_set});
  }
  return result;
}

double relative_error(std::span<const float> got, std::span<const float> expected, double scale) {
  if (got.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double error = 0;
  double largest = std::numeric_limits<double>::min();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double difference = std::abs(double{got[i]} - expected[i]);
    if (std::isnan(difference)) return std::numeric_limits<double>::infinity();
    error = std::max(error, difference);
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return error / (scale > 0 ? scale : largest);
}

std::vector<Tensor> run_graph(const Target& target, const Graph& graph, const Tensor& input, Memory memory) {
  return run_graph(open(target), graph, input, memory);
}

std::vector<Tensor> run_graph(const std::shared_ptr<const Device>& device, const Graph& graph, const Tensor& input,
                              Memory memory) {
  const std::int64_t images = input.shape[0];
  std::vector<Request> requests(images);
  std::vector<Tensor> outputs;
  for (const TensorId id : graph.outputs) {
    const Shape& shape = graph.shapes[id];
    outputs.push_back(
        {{images, shape.channels, shape.height, shape.width}, std::vector<float>(images * elements(shape))});
    for (std::int64_t i = 0; i < images; ++i) {
      requests[i].outputs.push_back(std::span(outputs.back().values).subspan(i * elements(shape), elements(shape)));
    }
  }
  run(device, graph, {.guard_bytes = memory == Memory::guarded ? kGuardBytes : 0}, input, requests);
  return outputs;
}

std::vector<ops::Hit> detect_with_graph(const Target& target, const Graph& graph, float nms_distance_power,
                                        const Tensor& input, DetectionJob job) {
  Request request{{}, std::move(job)};
  run(open(target), graph, {.nms_distance_power = nms_distance_power, .guard_bytes = kGuardBytes}, input,
      {&request, 1});
  std::ranges::sort(request.detection->hits, ops::ranks_before);
  return request.detection->hits;
}

ImageView as_image(const Tensor& tensor, int image) {
  const Shape shape{static_cast<int>(tensor.shape[1]), static_cast<int>(tensor.shape[2]),
                    static_cast<int>(tensor.shape[3])};
  constexpr std::ptrdiff_t kFloat = sizeof(float);
  return {&tensor.values[image * elements(shape)],
          shape.width,
          shape.height,
          shape.channels,
          Sample::float32,
          false,
          Strides{shape.width * kFloat, kFloat, pixels(shape) * kFloat}};
}

}  // namespace nightglass::test
