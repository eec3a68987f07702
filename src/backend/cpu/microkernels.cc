#include "backend/cpu/microkernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <numbers>
#include <utility>

#include "backend/cpu/instruction_sets.h"
#include "base/vector_targets.h"
#include "ops/derivatives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/microkernels.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// These have no include guards, for the same reason. Each may use those before it.
#include "backend/cpu/vector-inl.h"
#include "backend/cpu/winograd-inl.h"

#include "backend/cpu/depthwise-inl.h"
#include "backend/cpu/gemm-inl.h"
#include "backend/cpu/planes-inl.h"
#include "backend/cpu/scan-inl.h"
#include "backend/cpu/training-inl.h"

namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

const Microkernels* table() {
  // clang-format off
  static const Microkernels kMicrokernels{
      hwy::TargetName(HWY_TARGET), kLanes, kPanelVectors,
      run_gemm, winograd_input, winograd_weights, winograd_output, depthwise, depthwise_3x3,
      gather, activate, add, scale, average, upsample_row, max_pool_row, head_to_planes, softmax,
      find_at_least,
      affine, spread, add_scaled, moments, activation_gradient, max_pool_gradient, weight_gradient, depthwise_weight_gradient};
  // clang-format on
  return &kMicrokernels;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace nightglass::cpu {

HWY_EXPORT(table);

const Microkernels& microkernels() {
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
