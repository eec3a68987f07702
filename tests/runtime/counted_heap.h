#pragma once

#include <cstdint>

// Linking counted_heap.cc replaces operator new with one that keeps count, and that fails when `inject_fault` says so.
namespace nightglass::test::heap {

std::int64_t live_bytes();
/// The most that were live since the last call.
std::int64_t take_peak_bytes();

}  // namespace nightglass::test::heap
