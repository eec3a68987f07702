#pragma once

#include <optional>

#include "base/errors.h"
#include "base/limits.h"
#include "base/os.h"
#include "nightglass/image.h"

// Checks of the options that several calls share. Each throws ArgumentError.
namespace nightglass {

inline void require_range(const char* name, int value, int least, int most) {
  if (value < least || value > most) fail<ArgumentError>("{} is {}; expected {} to {}", name, value, least, most);
}

/// `value`, or `fallback` for 0.
inline int count_option(const char* name, int value, int most, int fallback) {
  if (value < 0 || value > most)
    fail<ArgumentError>("{} is {}; expected 1 to {}, or 0 to have it chosen", name, value, most);
  return value > 0 ? value : fallback;
}

inline int thread_count(int threads) {
  return count_option("threads", threads, limits::kThreads, os::usable_cores());
}

inline void check_size(const std::optional<Size>& size) {
  if (size && (size->width < 1 || size->height < 1)) {
    fail<ArgumentError>("size is {}x{}; expected a width and a height of at least 1", size->width, size->height);
  }
}

}  // namespace nightglass
