#include "backend/cpu/microkernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <numbers>
#include <utility>

#include "backend/cpu/instruction_sets.h"
#include "backend/cpu/winograd/basis.h"
#include "base/vector_targets.h"
#include "ops/derivatives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/microkernels.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// These have no include guards, for the same reason. Each may use those before it.
#include "base/old_highway-inl.h"

#include "backend/cpu/vector-inl.h"

#include "backend/cpu/depthwise-inl.h"
#include "backend/cpu/gemm-inl.h"
#include "backend/cpu/planes-inl.h"
#include "backend/cpu/scan-inl.h"
#include "backend/cpu/training-inl.h"
#include "backend/cpu/winograd/product-inl.h"
#include "backend/cpu/winograd/transforms-inl.h"

namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

const Microkernels* table() {
  // clang-format off
  static const Microkernels kMicrokernels{
      hwy::TargetName(HWY_TARGET), kLanes, kPanelVectors, kWinogradTiles,
      run_gemm, winograd_input, winograd_product, winograd_output, depthwise, depthwise_3x3,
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

namespace {

/// Highway 0.16 overlooks AVX-512 on a processor without MPX, which only some older ones of Intel's have.
void detect_instruction_sets() noexcept {
  hwy::SetSupportedTargetsForTest(0);
#if HWY_ARCH_X86 && HWY_MAJOR == 0
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() | HWY_AVX3);
  }
#endif
}

#if HWY_MAJOR == 0
[[maybe_unused]] const bool kDetected = (detect_instruction_sets(), true);
#endif

}  // namespace

const Microkernels& microkernels() {
  return *HWY_DYNAMIC_DISPATCH(table)();
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void force_instruction_set(const std::string& name) {
  detect_instruction_sets();
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
}

}  // namespace nightglass::cpu
#endif
