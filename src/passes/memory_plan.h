#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// The memory planner: gives every tensor an offset in one arena, and reuses the bytes of those that are no longer live.
namespace nightglass::passes {

/// Bytes that are in use from one step to another, both included.
struct Lifetime {
  std::size_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< One for each lifetime.
  std::size_t bytes = 0;
};

/// `offset`, or the start of the next bank if `bytes` from there would cross into it and a bank can hold them.
std::size_t within_one_bank(std::size_t offset, std::size_t bytes, std::size_t bank_bytes);

/// Places the blocks in one arena so that no two that are alive together overlap. The largest go first, each into the
/// lowest gap that holds it within one bank.
MemoryPlan plan_memory(std::span<const Lifetime> blocks, std::size_t alignment, std::size_t bank_bytes = SIZE_MAX);

}  // namespace nightglass::passes
