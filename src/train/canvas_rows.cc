// Plain loops over the arithmetic of ops/collage.h, which the compiler vectorises for each instruction set.

#include "train/canvas_rows.h"

#include "base/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "train/canvas_rows.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace nightglass::canvas_rows::HWY_NAMESPACE {
namespace {

void blend(std::size_t count, const std::uint8_t* upper, const std::uint8_t* lower, float weight,
           float* HWY_RESTRICT out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = ops::blend(upper[i], lower[i], weight);
}

void resample(std::size_t count, const float* source, const std::int32_t* firsts, const std::int32_t* seconds,
              const float* weights, float* HWY_RESTRICT out) {
  for (std::size_t x = 0; x < count; ++x) out[x] = ops::blend(source[firsts[x]], source[seconds[x]], weights[x]);
}

HWY_FLATTEN void recolour(std::size_t count, float* planes, ops::ColourChange change) {
  for (std::size_t x = 0; x < count; ++x) ops::recolour(change, planes[x], planes[count + x], planes[2 * count + x]);
}

void to_rgb(std::size_t count, const float* planes, std::uint8_t* HWY_RESTRICT out) {
  for (std::size_t x = 0; x < count; ++x) {
    out[3 * x] = ops::to_byte(planes[x]);
    out[3 * x + 1] = ops::to_byte(planes[count + x]);
    out[3 * x + 2] = ops::to_byte(planes[2 * count + x]);
  }
}

const Routines* table() {
  static constexpr Routines kRoutines{blend, resample, recolour, to_rgb};
  return &kRoutines;
}

}  // namespace
}  // namespace nightglass::canvas_rows::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nightglass::canvas_rows {

HWY_EXPORT(table);

const Routines& routines() {
  return *HWY_DYNAMIC_DISPATCH(table)();
}

}  // namespace nightglass::canvas_rows
#endif
