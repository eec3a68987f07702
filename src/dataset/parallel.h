#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// Calls `work` for 0 to `count` - 1 on up to `threads` threads, this one among them. The first exception stops them
/// all and is passed on. Unlike a ThreadPool's tasks, these may wait for a disk or a model.
inline void for_each_image(std::size_t count, int threads, const Progress& progress,
                           FunctionRef<void(std::size_t)> work) {
  std::atomic<std::size_t> next{0};
  std::atomic<std::size_t> done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto serve = [&](bool reports) {
    try {
      for (std::size_t index = next++; index < count && !failed; index = next++) {
        work(index);
        if (const std::size_t now = ++done; reports && progress && now < count) progress(now, count);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };

  if (progress) progress(0, count);
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min<std::size_t>(threads, count)) helpers.emplace_back(serve, false);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
  }
  serve(true);
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
  if (progress) progress(count, count);
}

}  // namespace nightglass
