#include "passes/memory_plan.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "base/numeric.h"

namespace nightglass::passes {
namespace {

struct Extent {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// Adds to extents that are sorted and apart, and joins those that then touch.
void join(std::vector<Extent>& extents, Extent added) {
  const auto from = std::ranges::lower_bound(extents, added.begin, {}, &Extent::end);
  const auto to = std::ranges::upper_bound(extents, added.end, {}, &Extent::begin);
  if (from != to) added = {std::min(added.begin, from->begin), std::max(added.end, std::prev(to)->end)};
  extents.insert(extents.erase(from, to), added);
}

/// Which bytes are taken at which steps. It is a segment tree over the steps, so that a question does not visit every
/// block: two lifetimes meet if one of them holds the first step of the other.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps) : steps_(steps), nodes_(2 * steps) {}

  void take(const Lifetime& block, Extent extent) {
    for (const std::size_t node : nodes_that_tile(block)) join(nodes_[node].throughout, extent);
    for (std::size_t node = steps_ + block.first; node > 0; node /= 2) join(nodes_[node].starting, extent);
  }

  /// Sorted by their beginnings. They may overlap.
  std::vector<Extent> taken_during(const Lifetime& block) const {
    std::vector<Extent> taken;
    const auto add = [&](const std::vector<Extent>& more) { taken.insert(taken.end(), more.begin(), more.end()); };
    for (const std::size_t node : nodes_that_tile(block)) add(nodes_[node].starting);
    for (std::size_t node = steps_ + block.first; node > 0; node /= 2) add(nodes_[node].throughout);
    std::ranges::sort(taken, {}, &Extent::begin);
    return taken;
  }

 private:
  /// Node `steps_ + i` stands for step `i`, and any lower node `n` for the steps of `2n` and `2n + 1`.
  struct Period {
    std::vector<Extent> throughout;
    std::vector<Extent> starting;
  };

  std::vector<std::size_t> nodes_that_tile(const Lifetime& block) const {
    std::vector<std::size_t> nodes;
    for (std::size_t from = steps_ + block.first, to = steps_ + block.last + 1; from < to; from /= 2, to /= 2) {
      if (from % 2 == 1) nodes.push_back(from++);
      if (to % 2 == 1) nodes.push_back(--to);
    }
    return nodes;
  }

  std::size_t steps_;
  std::vector<Period> nodes_;
};

}  // namespace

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
  Occupancy occupancy(blocks.empty() ? 0 : std::ranges::max(blocks, {}, &Lifetime::last).last + 1);
  for (const std::size_t i : by_size) {
    const Lifetime& block = blocks[i];
    if (block.bytes == 0) break;
    std::size_t offset = 0;
    for (const Extent& taken : occupancy.taken_during(block)) {
      if (offset + block.bytes <= taken.begin) break;
      offset = within_one_bank(std::max(offset, taken.end), block.bytes, bank_bytes);
    }
    const std::size_t end = round_up(offset + block.bytes, alignment);
    occupancy.take(block, {offset, end});
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, end);
  }
  return plan;
}

}  // namespace nightglass::passes
