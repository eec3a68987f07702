#include "backend/cpu/kernel.h"

#include <algorithm>
#include <utility>

namespace nightglass::cpu {
namespace {

constexpr std::size_t kCacheLine = 64;

}  // namespace

bool Machine::is_blocked(const Step& step) const {
  return writes_blocks(step.output) &&
         std::ranges::all_of(step.inputs, [this](const Layout& in) { return reads_blocks(in); });
}

bool is_narrow(const Layout& layout) {
  return layout.block() == 1 && layout.block_stride == 1 && layout.pixel_stride == layout.shape.channels;
}

Finish finish_for(const ops::Convolution& op, const Arguments& arguments, int image, int block, Stride offset) {
  if (!op.epilogue.residual) return {op.epilogue};
  const DeviceTensor& residual = arguments.inputs[1];
  return {op.epilogue, block_of(residual, image, block) + offset, residual.layout.block_stride};
}

std::size_t TiledKernel::worker_bytes() const {
  return round_up(scratch_floats() * sizeof(float), kCacheLine);
}

std::size_t TiledKernel::scratch_bytes(int /*batch*/) const {
  return machine.threads * worker_bytes();
}

void TiledKernel::launch(Queue& queue, const Arguments& arguments) const {
  const std::size_t stride = worker_bytes() / sizeof(float);
  auto* const scratch = arguments.scratch.as<float>();
  const int count = tasks();
  team_of(queue).for_each(arguments.batch * count, [=, this, &arguments](int task, Team::Member& member) {
    auto& [image, prepared] = member.notes;
    if (std::exchange(image, task / count) != task / count) prepared = -1;
    run(arguments, image, task % count, {scratch + member.index * stride, prepared});
  });
}

}  // namespace nightglass::cpu
