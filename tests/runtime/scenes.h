#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <vector>

#include "nightglass/nightglass.h"
#include "support/files.h"

namespace nightglass::test {

/// The sample pictures of the shapes model, cropped so that no two have the same size.
inline std::vector<Image> scenes(int count) {
  std::vector<Image> result;
  for (int i = 0; i < count; ++i) {
    const Image whole = Image::read(data_path("messy/set") / (std::to_string(i % 4) + ".png"));
    ImageView view = whole.view();
    view.strides = Strides{3L * view.width, 3, 1};
    view.width -= i % 7;
    view.height -= i / 7;
    result.emplace_back(view);
  }
  return result;
}

/// Whether each detection of either list has a twin in the other, but for those at the edge of `threshold`.
inline bool nearly_equal(const std::vector<Detection>& a, const std::vector<Detection>& b, float threshold) {
  constexpr float kTolerance = 1e-2F;  // of half precision
  const auto covered = [&](const std::vector<Detection>& list, const std::vector<Detection>& others) {
    return std::ranges::all_of(list, [&](const Detection& one) {
      const float slack = 2 * kTolerance * std::max({one.box.width, one.box.height, 10.F});
      return one.score < threshold + kTolerance || std::ranges::any_of(
                                                       others,
                                                       [&](const Detection& other) {
                                                         return one.class_id == other.class_id &&
                                                                std::abs(one.score - other.score) <= kTolerance &&
                                                                std::abs(one.box.left - other.box.left) <= slack &&
                                                                std::abs(one.box.top - other.box.top) <= slack &&
                                                                std::abs(one.box.width - other.box.width) <= slack &&
                                                                std::abs(one.box.height - other.box.height) <= slack;
                                                       });
    });
  };
  return covered(a, b) && covered(b, a);
}

inline std::int64_t resident_bytes() {
  std::int64_t total_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * 4096;
}

}  // namespace nightglass::test
