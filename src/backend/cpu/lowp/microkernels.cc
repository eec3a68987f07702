#include "backend/cpu/lowp/microkernels.h"

#include <cstring>
#include <numbers>
#include <utility>

#include "backend/cpu/lowp/amx.h"
#include "base/os.h"
#include "base/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/lowp/microkernels.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// These have no include guards, for the same reason. Each may use those before it.
#include "base/old_highway-inl.h"

#include "backend/cpu/vector-inl.h"

#include "backend/cpu/lowp/instructions-inl.h"

#include "backend/cpu/lowp/epilogue-inl.h"
#include "backend/cpu/lowp/gemm-inl.h"
#include "backend/cpu/lowp/winograd-inl.h"

namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

const lowp::Microkernels* lowp_table() {
  // Never destroyed, because threads may still be computing when the process exits.
  static const auto* const kTable =
      new lowp::Microkernels{multipliers(), transfer, pool_sums, finish, winograd_input, winograd_output};
  return kTable;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace nightglass::cpu {

HWY_EXPORT(lowp_table);

const lowp::Microkernels& lowp::microkernels() {
  return *HWY_DYNAMIC_DISPATCH(lowp_table)();
}

}  // namespace nightglass::cpu
#endif
