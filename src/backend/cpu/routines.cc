#include "backend/cpu/routines.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <numbers>
#include <utility>

#include "backend/cpu/instruction_sets.h"
#include "ops/derivatives.h"

// Register tiles need vectors of a known size, and processors without SSE4 are too rare to tune for.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#if defined(__aarch64__)
// Every such processor has NEON, but Highway would choose it only with AES, which a Raspberry Pi 4 lacks.
#define HWY_COMPILE_ONLY_STATIC
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/routines.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// These have no include guards, for the same reason. Each may use those before it.
#include "backend/cpu/vector-inl.h"
#include "backend/cpu/winograd-inl.h"

#include "backend/cpu/bfloat-inl.h"
#include "backend/cpu/depthwise-inl.h"
#include "backend/cpu/multiply-inl.h"
#include "backend/cpu/planes-inl.h"
#include "backend/cpu/scan-inl.h"
#include "backend/cpu/training-inl.h"

namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

const Routines* table() {
  // clang-format off
  static const Routines kRoutines{
      hwy::TargetName(HWY_TARGET), kLanes, kPanelVectors, bfloat_routines(),
      multiply, winograd_input, winograd_weights, winograd_output, depthwise, depthwise_3x3,
      gather, activate, add, scale, average, upsample_row, max_pool_row, head_to_planes,
      find_at_least,
      affine, spread, add_scaled, moments, activation_gradient, max_pool_gradient, correlate, correlate_lanes};
  // clang-format on
  return &kRoutines;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace nightglass::cpu {

HWY_EXPORT(table);

const Routines& routines() {
  return *HWY_DYNAMIC_DISPATCH(table)();
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void force_instruction_set(const std::string& name) {
  hwy::SetSupportedTargetsForTest(0);
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
}

}  // namespace nightglass::cpu
#endif
