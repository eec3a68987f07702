// Searching a run of floats, for one instruction set. Only routines.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

int find_at_least(const float* values, int count, float lowest, std::int32_t* indices) {
  // Nearly all values fall short, so one branch serves a stretch of them.
  constexpr int kStretch = 64;
  const Vector bar = all(lowest);
  int found = 0;
  int at = 0;
  for (; at + kStretch <= count; at += kStretch) {
    auto any = hn::FirstN(kFloats, 0);
    for (int i = 0; i < kStretch; i += kLanes) any = hn::Or(any, hn::Ge(load(values + at + i), bar));
    if (hn::AllFalse(kFloats, any)) continue;
    std::uint64_t bits = 0;
    for (int i = 0; i < kStretch; i += kLanes) {
      std::array<std::uint8_t, 8> lanes{};
      hn::StoreMaskBits(kFloats, hn::Ge(load(values + at + i), bar), lanes.data());
      bits |= std::bit_cast<std::uint64_t>(lanes) << i;
    }
    for (; bits != 0; bits &= bits - 1) indices[found++] = at + std::countr_zero(bits);
  }
  for (; at < count; ++at) {
    if (values[at] >= lowest) indices[found++] = at;
  }
  return found;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
