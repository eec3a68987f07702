#pragma once

// What the kernels were compiled for.
namespace nightglass::cuda {

/// 75 for compute capability 7.5.
int oldest_architecture();

/// A kernel whose attributes tell which code the driver picked for a GPU. They do not tell sm_90a from sm_90, so with
/// the former its limit on threads is kHopperMarkerThreads.
const void* marker_kernel();
inline constexpr int kHopperMarkerThreads = 32;

}  // namespace nightglass::cuda
