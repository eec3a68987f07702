#include "passes/memory_plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/numeric.h"

namespace nightglass::passes {

std::size_t within_one_bank(std::size_t offset, std::size_t bytes, std::size_t bank_bytes) {
  const std::size_t left = bank_bytes - offset % bank_bytes;
  return bytes > left && bytes <= bank_bytes ? offset + left : offset;
}

MemoryPlan plan_memory(std::span<const Lifetime> blocks, std::size_t alignment, std::size_t bank_bytes) {
  std::vector<std::size_t> by_size(blocks.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::sort(by_size, [&](std::size_t a, std::size_t b) {
    return blocks[a].bytes != blocks[b].bytes ? blocks[a].bytes > blocks[b].bytes : a < b;
  });

  MemoryPlan plan{std::vector<std::size_t>(blocks.size())};
  const auto offset_of = [&](std::size_t i) { return plan.offsets[i]; };
  std::vector<std::size_t> placed;  // by offset
  for (const std::size_t i : by_size) {
    const Lifetime& block = blocks[i];
    if (block.bytes == 0) break;
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (blocks[other].last < block.first || block.last < blocks[other].first) continue;
      if (offset + block.bytes <= offset_of(other)) break;
      offset = std::max(offset, round_up(offset_of(other) + blocks[other].bytes, alignment));
      offset = within_one_bank(offset, block.bytes, bank_bytes);
    }
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, round_up(offset + block.bytes, alignment));
    placed.insert(std::ranges::upper_bound(placed, offset, std::less(), offset_of), i);
  }
  return plan;
}

}  // namespace nightglass::passes
