#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "graph/calibration.h"
#include "passes/memory_plan.h"
#include "passes/placement.h"

namespace nightglass {

struct CompileOptions {
  float nms_distance_power = 0;
  bool lean = false;  ///< Choose the kernels that need the least memory.
  /// A graph for training has trainable parameters, and is not rewritten any further.
  Use use = Use::inference;
  /// For tests: share no memory between tensors, and leave this much unused round each.
  std::size_t guard_bytes = 0;
  /// For training: these come first among the weights, in this order.
  std::vector<ParameterId> leading_parameters{};
  std::shared_ptr<const Calibration> calibration{};  ///< Its int8 layers need a device of that precision.
  bool fuse_steps = true;                            ///< If not, each node is a step, and its input is stored whole.
};

/// Where everything lies in the arena of a context.
struct ArenaPlan {
  std::vector<passes::Lifetime> blocks;  ///< The storage of each tensor, each step's scratch, then detection's.
  passes::MemoryPlan memory;
  std::size_t tensor_count = 0;

  std::size_t tensor_offset(TensorId storage) const { return memory.offsets[storage]; }
  std::size_t scratch_offset(std::size_t step) const { return memory.offsets[tensor_count + step]; }
  std::size_t detection_offset() const { return memory.offsets.back(); }
};

/// A graph compiled for a device: rewritten, laid out, and with a kernel for each step. It reads no weights and
/// allocates nothing on the device, so it can tell what a model would need.
struct ExecutionPlan {
  struct Entry {
    Step step;  ///< For a Fusion, its last step with the input of its first.
    std::unique_ptr<Kernel> kernel;
    std::size_t weights_offset = 0;
    double flops = 0;                         ///< Of its convolutions, for one image.
    std::optional<TensorId> second_output{};  ///< Of a step that was merged into this one.
    GroupRole role = GroupRole::alone;
    std::size_t last_step = 0;  ///< If it runs beside later steps, the last of them.
  };

  struct Head {
    ops::Head op;
    TensorId input = 0;
    ParameterId table = 0;
    std::size_t table_offset = 0;  ///< Among the weights.
  };

  ExecutionPlan(std::shared_ptr<const Device> target, Graph source, CompileOptions compile_options);

  /// The steps before those that write the outputs. Detection runs only these.
  std::size_t trunk_size() const { return entries.size() - graph.outputs.size(); }
  const Shape& input_shape() const { return graph.shapes[Graph::kInput]; }

  ArenaPlan plan_arena(int batch) const;

  // Bytes on the device.
  std::size_t program_bytes() const;
  /// With an upload for each image.
  std::size_t context_bytes(int batch) const;
  /// The largest tensor, scratch or piece of weights, which one of the device's banks must hold.
  std::size_t largest_block(int batch) const;

  std::shared_ptr<const Device> device;
  Graph graph;
  CompileOptions options;
  std::vector<passes::Placement> placements;  ///< By TensorId.
  std::vector<Layout> layouts;                ///< By TensorId.
  std::vector<Entry> entries;
  std::vector<Head> heads;
  std::vector<std::size_t> parameter_offsets;  ///< For training, by ParameterId: the weights are just these.
  std::size_t weights_size = 0;
  std::size_t largest_weights = 0;  ///< Of one kernel or parameter.
};

}  // namespace nightglass
