#pragma once

#include "ops/operations.h"

namespace nightglass::ops {

/// Whether it takes the maximum of each 2x2 block, and no block is cut: the pool that an epilogue can do.
inline bool halves_exactly(const Pool& pool, const Shape& input) {
  return pool.kind == Pool::Kind::max && pool.size == 2 && pool.stride == Size{2, 2} && pool.padding < 2 &&
         input.height % 2 == 0 && input.width % 2 == 0;
}

}  // namespace nightglass::ops
