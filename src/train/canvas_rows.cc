#include "train/canvas_rows.h"

#include "base/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "train/canvas_rows.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace nightglass::canvas_rows::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `Loop::at(tag, index, arguments...)` for whole vectors, and then for the single values that are left.
template <class Loop, class... Arguments>
void for_vectors(std::size_t count, Arguments... arguments) {
  const hn::ScalableTag<float> whole;
  std::size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) Loop::at(whole, i, arguments...);
  for (; i < count; ++i) Loop::at(hn::CappedTag<float, 1>(), i, arguments...);
}

struct Blend {
  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> widen(Tag floats, const std::uint8_t* bytes) {
    return hn::ConvertTo(floats,
                         hn::PromoteTo(hn::RebindToSigned<Tag>(), hn::LoadU(hn::Rebind<std::uint8_t, Tag>(), bytes)));
  }

  template <class Tag>
  static HWY_INLINE void at(Tag floats, std::size_t i, const std::uint8_t* upper, const std::uint8_t* lower,
                            float weight, float* out) {
    const auto first = widen(floats, upper + i);
    hn::StoreU(hn::MulAdd(hn::Set(floats, weight), hn::Sub(widen(floats, lower + i), first), first), floats, out + i);
  }
};

struct Resample {
  template <class Tag>
  static HWY_INLINE void at(Tag floats, std::size_t x, const float* source, const std::int32_t* firsts,
                            const std::int32_t* seconds, const float* weights, float* out) {
    const hn::RebindToSigned<Tag> indices;
    const auto first = hn::GatherIndex(floats, source, hn::LoadU(indices, firsts + x));
    const auto second = hn::GatherIndex(floats, source, hn::LoadU(indices, seconds + x));
    hn::StoreU(hn::MulAdd(hn::LoadU(floats, weights + x), hn::Sub(second, first), first), floats, out + x);
  }
};

struct Recolour {
  template <class Tag>
  static HWY_INLINE void at(Tag floats, std::size_t x, float* red, std::size_t plane, ColourChange change) {
    const auto r = hn::LoadU(floats, red + x);
    const auto g = hn::LoadU(floats, red + plane + x);
    const auto b = hn::LoadU(floats, red + 2 * plane + x);
    const auto one = hn::Set(floats, 1);
    const auto four = hn::Set(floats, 4);
    const auto six = hn::Set(floats, 6);
    const auto tiny = hn::Set(floats, 1e-10F);  // keeps grey and black from dividing by zero

    const auto high = hn::Max(hn::Max(r, g), b);
    const auto range = hn::Sub(high, hn::Min(hn::Min(r, g), b));
    const auto value = hn::Min(hn::Mul(high, hn::Set(floats, change.exposure)), hn::Set(floats, 255));
    const auto saturation = hn::Div(hn::Mul(range, hn::Set(floats, change.saturation)), hn::Max(high, tiny));
    const auto chroma = hn::Mul(value, hn::Min(saturation, one));
    // In sixths of a turn, kept above zero.
    const auto sector = hn::IfThenElse(hn::Eq(high, r), hn::MulAdd(six, range, hn::Sub(g, b)),
                                       hn::IfThenElse(hn::Eq(high, g), hn::Add(hn::Add(range, range), hn::Sub(b, r)),
                                                      hn::MulAdd(four, range, hn::Sub(r, g))));
    const auto hue = hn::Add(hn::Div(sector, hn::Max(range, tiny)), hn::Set(floats, 6 * change.hue));
    for (std::size_t c = 0; c < 3; ++c) {
      auto k = hn::Add(hue, hn::Set(floats, static_cast<float>(5 - 2 * c)));
      k = hn::NegMulAdd(six, hn::Floor(hn::Mul(k, hn::Set(floats, 1 / 6.F))), k);
      const auto drop = hn::Clamp(hn::Min(k, hn::Sub(four, k)), hn::Zero(floats), one);
      hn::StoreU(hn::NegMulAdd(chroma, drop, value), floats, red + c * plane + x);
    }
  }
};

struct ToRgb {
  template <class Tag>
  static HWY_INLINE void at(Tag floats, std::size_t i, const float* red, std::size_t plane, std::uint8_t* out) {
    const hn::Rebind<std::uint8_t, Tag> bytes;
    hn::StoreInterleaved3(hn::DemoteTo(bytes, hn::NearestInt(hn::LoadU(floats, red + i))),
                          hn::DemoteTo(bytes, hn::NearestInt(hn::LoadU(floats, red + plane + i))),
                          hn::DemoteTo(bytes, hn::NearestInt(hn::LoadU(floats, red + 2 * plane + i))), bytes,
                          out + 3 * i);
  }
};

const Routines* table() {
  static constexpr Routines kRoutines{for_vectors<Blend>, for_vectors<Resample>, for_vectors<Recolour>,
                                      for_vectors<ToRgb>};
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
