#pragma once

#include <cstddef>
#include <functional>

#include "reports.h"

namespace nightglass::cli {

/// Calls `work` for 0 to `count` - 1 on `workers` threads, and `deliver` on this thread with each result, in order.
///
/// The workers stay only a little ahead of delivery, so memory is bounded however many items there are. An exception
/// from either function stops them, and is passed on.
void process_in_order(std::size_t count, std::size_t workers, const std::function<Report(std::size_t)>& work,
                      const std::function<void(const Report&)>& deliver);

}  // namespace nightglass::cli
