#include "runtime/execution_plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "passes/quantize.h"
#include "passes/rewrite.h"
#include "passes/tensor_types.h"
#include "runtime/steps.h"

namespace nightglass {
namespace {

Layout storage_layout(const Device& device, const Graph& graph, TensorId id) {
  if (std::ranges::count(graph.outputs, id) > 0) return planar_layout(graph.shapes[id]);
  return device.layout(graph.shapes[id], id == Graph::kInput ? Role::input : Role::inner);
}

Layout tensor_layout(const Device& device, const Graph& graph, TensorId id, const passes::Placement& placement,
                     const passes::TensorType& type) {
  Layout layout = type.element == ElementType::float32
                      ? storage_layout(device, graph, placement.storage)
                      : device.typed_layout(graph.shapes[placement.storage], type.element);
  layout.quantization = type.quantization;
  if (placement.storage == id) return layout;
  layout.shape = graph.shapes[id];
  layout.first_channel = placement.first_channel;
  const int end = layout.first_channel + layout.shape.channels;
  layout.padding = placement.fills_block ? round_up(end, layout.block()) - end : 0;
  return layout;
}

void rewrite_for_inference(const Device& device, Graph& graph, const Calibration* calibration) {
  passes::isolate_outputs(graph);
  passes::fold_weights(graph);
  passes::fuse_epilogues(graph);
  if (calibration != nullptr) passes::apply_calibration(graph, *calibration);
  const auto fuses_pool = [&](const ops::Convolution& convolution, TensorId input) {
    return device.fuses_pool(convolution, storage_layout(device, graph, input));
  };
  if (device.merges_pool()) passes::pool_before_concatenating(graph, fuses_pool);
  passes::fuse_pooling(graph, fuses_pool);
}

}  // namespace

ExecutionPlan::ExecutionPlan(std::shared_ptr<const Device> target, Graph source, CompileOptions compile_options)
    : device(std::move(target)), graph(std::move(source)), options(std::move(compile_options)) {
  const bool training = options.use == Use::training;
  if (!training) rewrite_for_inference(*device, graph, options.calibration.get());
  const std::vector<passes::TensorType> types = passes::tensor_types(
      graph, [&](const ops::Convolution& op, const Shape& input) { return device->operand_type(op, input); });
  placements = passes::place_tensors(graph, device->layout(input_shape(), Role::inner).block());
  for (TensorId id = 0; id < placements.size(); ++id) {
    layouts.push_back(tensor_layout(*device, graph, id, placements[id], types[placements[id].storage]));
  }

  const auto reserve_weights = [this](std::size_t bytes) {
    largest_weights = std::max(largest_weights, bytes);
    weights_size = passes::within_one_bank(weights_size, bytes, device->bank_bytes());
    return std::exchange(weights_size, round_up(weights_size + bytes, Buffer::kAlignment));
  };
  if (training) {
    constexpr std::size_t kUnplaced = std::numeric_limits<std::size_t>::max();
    parameter_offsets.resize(graph.parameters.size(), kUnplaced);
    const auto place = [&](ParameterId id) {
      if (parameter_offsets[id] == kUnplaced)
        parameter_offsets[id] = reserve_weights(graph.parameters[id].size() * sizeof(float));
    };
    std::ranges::for_each(options.leading_parameters, place);
    for (ParameterId id = 0; id < graph.parameters.size(); ++id) place(id);
  }
  entries = select_kernels(*this);
  if (!training && !options.lean) group_independent_steps(*this);
  for (Entry& entry : entries) entry.weights_offset = reserve_weights(entry.kernel->weight_bytes());
  for (const Node& node : std::span(graph.nodes).last(graph.outputs.size())) {
    if (const auto* head = std::get_if<ops::Head>(&node.op)) {
      const ParameterId table = node.parameters[0];
      heads.push_back({*head, node.inputs[0], table, reserve_weights(graph.parameters[table].size() * sizeof(float))});
    }
  }
}

ArenaPlan ExecutionPlan::plan_arena(int batch) const {
  // Detection takes a moment of its own after the trunk: the heads' inputs are alive then, and the outputs are not.
  const std::size_t detection_time = trunk_size();
  const std::size_t end_time = entries.size() + 1;

  std::vector<passes::Lifetime> blocks(layouts.size(), {0, std::numeric_limits<std::size_t>::max(), 0});
  const auto use = [&](TensorId id, std::size_t time) {
    const Layout& storage = layouts[placements[id].storage];
    passes::Lifetime& block = blocks[placements[id].storage];
    block = {storage.image_stride * element_bytes(storage.type) * batch, std::min(block.first, time),
             std::max(block.last, time)};
  };
  use(Graph::kInput, 0);
  std::size_t time = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    if (entry.role != GroupRole::follows) time = i < detection_time ? i : i + 1;
    const std::size_t done = entry.last_step > i ? entry.last_step + 1 : time;
    for (const TensorId input : entry.step.node.inputs) use(input, done);
    use(entry.step.node.output, time);
    if (entry.second_output) use(*entry.second_output, time);
    blocks.push_back({entry.kernel->scratch_bytes(batch), time, done});
  }
  for (const TensorId output : graph.outputs) use(output, end_time);

  std::vector<DeviceHead> unplaced;
  unplaced.reserve(heads.size());
  for (const Head& head : heads) unplaced.push_back({head.op, {{}, layouts[head.input]}, {}});
  blocks.push_back({heads.empty() ? 0 : device->detection_bytes(unplaced, batch), detection_time, detection_time});

  std::vector<passes::Lifetime> reserved = blocks;
  if (options.guard_bytes > 0) {
    for (passes::Lifetime& block : reserved) block = {block.bytes + 2 * options.guard_bytes, 0, end_time};
  }
  passes::MemoryPlan memory = passes::plan_memory(reserved, Buffer::kAlignment, device->bank_bytes());
  for (std::size_t& offset : memory.offsets) offset += options.guard_bytes;
  return {std::move(blocks), std::move(memory), layouts.size()};
}

std::size_t ExecutionPlan::program_bytes() const {
  return device->allocation_bytes(weights_size);
}

std::size_t ExecutionPlan::context_bytes(int batch) const {
  return device->allocation_bytes(plan_arena(batch).memory.bytes) + device->queue_bytes(batch) +
         batch * device->upload_bytes(input_shape());
}

std::size_t ExecutionPlan::largest_block(int batch) const {
  return std::max(largest_weights, std::ranges::max(plan_arena(batch).blocks, {}, &passes::Lifetime::bytes).bytes);
}

}  // namespace nightglass
