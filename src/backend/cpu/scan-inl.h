// Searching a run of floats, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// Nearly all values fall short, so one branch serves this many.
constexpr int kStretch = 64;

/// A bit for each value of a stretch that reaches the bar.
HWY_INLINE std::uint64_t reaching(const float* values, Vector bar) {
  auto any = hn::Ge(load(values), bar);
  NG_UNROLL
  for (int i = kLanes; i < kStretch; i += kLanes) any = hn::Or(any, hn::Ge(load(values + i), bar));
  if (hn::AllFalse(kFloats, any)) return 0;
  std::uint64_t bits = 0;
  NG_UNROLL
  for (int i = 0; i < kStretch; i += kLanes) {
    std::array<std::uint8_t, sizeof bits> lanes{};
    hn::StoreMaskBits(kFloats, hn::Ge(load(values + i), bar), lanes.data());
    bits |= std::bit_cast<std::uint64_t>(lanes) << i;
  }
  return bits;
}

int find_at_least(const float* values, int count, float lowest, std::int32_t* indices) {
  // The hardware prefetches each run separately, so one core gets more from memory by reading several side by side.
  constexpr int kRuns = 4;
  const int run = count / (kRuns * kStretch) * kStretch;
  const Vector bar = all(lowest);
  int found = 0;
  for (int offset = 0; offset < run; offset += kStretch) {
    for (int at = offset; at < kRuns * run; at += run) {
      for (auto bits = reaching(values + at, bar); bits != 0; bits &= bits - 1) {
        indices[found++] = at + std::countr_zero(bits);
      }
    }
  }
  for (int at = kRuns * run; at < count; ++at) {
    if (values[at] >= lowest) indices[found++] = at;
  }
  return found;
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
