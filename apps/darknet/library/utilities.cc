// The small helpers that Darknet exports.

#include <chrono>
#include <cstring>
#include <numeric>
#include <vector>

#include "library/c_api.h"

namespace nightglass::compat {

/// The indices of the `k` greatest values, best first. If there are fewer, the rest are -1.
DARKNET_API void top_k(const float* values, int count, int k, int* indices) {
  guarded(__func__, [&] {
    required(values, "the array of values");
    std::vector<int> order(std::max(count, 0));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return values[i]; });
    order.resize(std::max(k, 0), -1);
    std::ranges::copy(order, required(indices, "the array of indices"));
  });
}

/// Replaces the first match. `out` may be `text`.
DARKNET_API void find_replace(const char* text, const char* pattern, const char* replacement, char* out) {
  guarded(__func__, [&] {
    std::string result = required(text, "the text");
    if (const std::size_t at = result.find(required(pattern, "the pattern")); at != std::string::npos) {
      result.replace(at, std::strlen(pattern), required(replacement, "the replacement"));
    }
    std::memcpy(required(out, "the output"), result.c_str(), result.size() + 1);
  });
}

/// Microseconds on a steady clock.
DARKNET_API double get_time_point() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Seconds since 1970.
DARKNET_API double what_time_is_it_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace nightglass::compat
