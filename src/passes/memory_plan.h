#pragma once

#include <cstddef>
#include <span>
#include <vector>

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

/// Places the blocks in one arena so that no two that are alive together overlap. The largest go first, each into the
/// lowest gap that holds it.
MemoryPlan plan_memory(std::span<const Lifetime> blocks, std::size_t alignment);

}  // namespace nightglass::passes
