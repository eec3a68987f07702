// What Highway 0.16, which Ubuntu 22.04 has, lacks. It follows <hwy/highway.h>, once for each instruction set.

#if HWY_MAJOR == 0 && HWY_MINOR < 17

#ifndef HWY_UNROLL
#define HWY_UNROLL(factor) HWY_PRAGMA(GCC unroll factor)
#endif

HWY_BEFORE_NAMESPACE();
namespace hwy::HWY_NAMESPACE {

template <class Tag>
HWY_API void LoadInterleaved3(Tag tag, const std::int32_t* from, Vec<Tag>& a, Vec<Tag>& b, Vec<Tag>& c) {
  const Vec<Tag> every_third = Iota(tag, 0) * Set(tag, 3);
  a = GatherIndex(tag, from, every_third);
  b = GatherIndex(tag, from + 1, every_third);
  c = GatherIndex(tag, from + 2, every_third);
}

template <class Tag>
HWY_API void StoreInterleaved3(Vec<Tag> a, Vec<Tag> b, Vec<Tag> c, Tag tag, float* to) {
  const RebindToSigned<Tag> indices;
  const auto every_third = Iota(indices, 0) * Set(indices, 3);
  ScatterIndex(a, tag, to, every_third);
  ScatterIndex(b, tag, to + 1, every_third);
  ScatterIndex(c, tag, to + 2, every_third);
}

/// (a·b + 2^14) >> 15, from the halves of the product.
template <class Shorts>
HWY_API Shorts MulFixedPoint15(Shorts a, Shorts b) {
  const DFromV<Shorts> shorts;
  const Shorts top_of_low = ShiftRight<14>(a * b) & Set(shorts, 3);
  return ShiftLeft<1>(MulHigh(a, b)) + ShiftRight<1>(top_of_low + Set(shorts, 1));
}

}  // namespace hwy::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
