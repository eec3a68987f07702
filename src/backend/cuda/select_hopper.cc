#include <utility>

#include "backend/cuda/hopper_kernel.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensor_maps.h"
#include "ops/pooling.h"

namespace nightglass::cuda {
namespace {

bool are_siblings(const Step& first, const Step& second) {
  const ops::Convolution* a = plain_convolution(first);
  const ops::Convolution* b = plain_convolution(second);
  return a != nullptr && b != nullptr && first.node.inputs[0] == second.node.inputs[0] &&
         a->filters % kPanelColumns == 0 && a->size == b->size && a->stride == b->stride && a->padding == b->padding &&
         a->dilation == b->dilation && a->epilogue.activation == b->epilogue.activation &&
         a->quantization == b->quantization;
}

}  // namespace

const ops::Convolution* plain_convolution(const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  return op != nullptr && op->groups == 1 && !op->epilogue.residual && !op->epilogue.pool ? op : nullptr;
}

std::unique_ptr<HopperKernel> hopper_kernel(const Step& step, const Capabilities& gpu, Extra extra,
                                            const Node* sibling) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  if (op == nullptr || !gpu.hopper || !gpu.clusters || !suits_epilogue(step)) return nullptr;
  const Layout& input = step.inputs[0];
  if (!is_readable(input, input.type, chunk_channels(input.type))) return nullptr;
  if (groups_to_join(*op, input.shape.channels) > kBlock) return nullptr;
  GemmWeights gemm(step, chunk_channels(input.type), sibling);
  const bool pools = op->epilogue.pool || extra == Extra::pooled_copy;
  const bool suits = (pools ? suits_patches : suits_hopper)(gemm.outline().op, input.shape, input.type) &&
                     gemm.row_classes().count * gemm.column_classes().count > 0;
  return suits ? std::make_unique<HopperKernel>(std::move(gemm), gpu, extra) : nullptr;
}

bool pools_well_on_hopper(const ops::Convolution& op, const Shape& input, ElementType type) {
  // The patches that hang over the edge are wasted work. A 1x1 convolution has time for it, as it waits for memory.
  const Size map{input.width + 2 * op.padding - op.size.width + 1, input.height + 2 * op.padding - op.size.height + 1};
  const double used = 1.0 * map.width / round_up(map.width, kPatchSide) * map.height / round_up(map.height, kPatchSide);
  return suits_patches(op, input, type) && used >= (op.size.width == 1 ? 0.6 : 0.8);
}

std::unique_ptr<Kernel> select_hopper(const Step& step, const Capabilities& gpu) {
  return hopper_kernel(step, gpu, Extra::nothing);
}

std::unique_ptr<Kernel> fuse_upsampling(const Step& first, const Step& second, const Capabilities& gpu) {
  const auto* op = std::get_if<ops::Convolution>(&first.node.op);
  const auto* upsample = std::get_if<ops::Upsample>(&second.node.op);
  const bool suits = op != nullptr && !op->epilogue.pool && upsample != nullptr && upsample->stride == 2 &&
                     upsample->scale == 1 && is_writable(second.output, first.output.type);
  return suits ? hopper_kernel(first, gpu, Extra::upsampling) : nullptr;
}

std::unique_ptr<Kernel> merge_on_hopper(const Step& first, const Step& second, const Capabilities& gpu) {
  const auto* op = std::get_if<ops::Convolution>(&first.node.op);
  if (op == nullptr || !suits_epilogue(second.output, first.inputs[0].type) || !second.output.owns_its_blocks())
    return nullptr;
  if (are_siblings(first, second)) return hopper_kernel(first, gpu, Extra::sibling, &second.node);
  const auto* pool = std::get_if<ops::Pool>(&second.node.op);
  const bool pools = pool != nullptr && second.node.inputs[0] == first.node.output && !op->epilogue.pool &&
                     ops::halves_exactly(*pool, first.output.shape) &&
                     pools_well_on_hopper(*op, first.inputs[0].shape, first.inputs[0].type);
  return pools ? hopper_kernel(first, gpu, Extra::pooled_copy) : nullptr;
}

}  // namespace nightglass::cuda
