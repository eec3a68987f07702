#include "backend/cpu/kernel.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace nightglass::cpu {
namespace {

constexpr std::size_t kCacheLine = 64;

}  // namespace

bool Machine::is_blocked(const Step& step) const {
  return writes_blocks(step.output) &&
         std::ranges::all_of(step.inputs, [this](const Layout& in) { return reads_blocks(in); });
}

ElementType Machine::operand_type(const ops::Convolution& op) const {
  if (multiplier == nullptr || op.groups > 1) return ElementType::float32;
  return multiplier->type == ElementType::bfloat16 || op.quantization ? multiplier->type : ElementType::float32;
}

bool Machine::is_lowp(const Step& step) const {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  const bool adds_narrow_input = step.inputs.size() > 1 && is_narrow(step.inputs[1]);
  return op != nullptr && operand_type(*op) != ElementType::float32 && !adds_narrow_input;
}

std::string Machine::multiplier_name() const {
  return (multiplier->type == ElementType::uint8 ? "int8 on " : "bf16 on ") + std::string(multiplier->name);
}

bool is_narrow(const Layout& layout) {
  return layout.type == ElementType::float32 && layout.block() == 1 && layout.block_stride == 1 &&
         layout.pixel_stride == layout.shape.channels;
}

Finish finish_for(const ops::Convolution& op, const Arguments& arguments, int image, int block, Stride offset) {
  if (!op.epilogue.residual) return {op.epilogue};
  const DeviceTensor& residual = arguments.inputs[1];
  return {op.epilogue, block_of(residual, image, block) + offset, residual.layout.block_stride};
}

PartitionTable::PartitionTable(const Machine& machine, int items, int wanted, int panels, Costs costs) : items_(items) {
  // With whole runs each, threads find their part of the image in their own caches.
  constexpr double kShareOfWholeRuns = 0.95;
  const int fewest = Partition(items, wanted).count;
  for (int threads = 1; threads <= machine.threads; ++threads) {
    const auto time = [&](int runs) {
      const int tasks = ceil_div(runs * panels, threads);
      const bool aligned = tasks % panels == 0 || panels % tasks == 0;
      const double size = static_cast<double>(items) / runs;
      const double preparing = (ceil_div(tasks, panels) + (aligned ? 0 : 1)) * size * costs.prepare;
      return (tasks * (size + costs.task) + preparing) * (runs % threads == 0 ? kShareOfWholeRuns : 1);
    };
    const auto choices =
        std::views::iota(fewest, std::clamp(items / costs.shortest_run + 1, fewest + 1, fewest + threads));
    counts_.push_back(std::ranges::min(choices, {}, time));
  }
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
  ThreadPool& pool = pool_of(queue);
  const int members = pool.reserve_workers();
  const int threads = members / std::gcd(members, arguments.batch);
  const int count = tasks(threads);
  pool.parallel_for(arguments.batch * count, [=, this, &arguments](int task, ThreadPool::Worker& member) {
    auto& [image, prepared] = member.notes;
    if (std::exchange(image, task / count) != task / count) prepared = -1;
    run(arguments, image, task % count, {scratch + member.index * stride, prepared, threads});
  });
}

}  // namespace nightglass::cpu
