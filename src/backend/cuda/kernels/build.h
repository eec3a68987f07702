#pragma once

// What the kernels were compiled for.
namespace nightglass::cuda {

/// 75 for compute capability 7.5.
int oldest_architecture();

/// One of the kernels, whose attributes tell which code the driver picked for a card.
const void* any_kernel();

}  // namespace nightglass::cuda
