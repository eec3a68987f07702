#pragma once

#include "backend/cpu/convolution.h"

// The kernels for int8 and bf16. Each returns null for a step that it does not suit.
namespace nightglass::cpu::lowp {

bool suits_winograd(const Machine& machine, const ops::Convolution& op, const Shape& input);
std::unique_ptr<Kernel> winograd_convolution(const Machine& machine, const Step& step, bool lean);
std::unique_ptr<Kernel> direct_convolution(const Machine& machine, const Step& step, bool lean);
/// Max pooling, upsampling and copies of tensors in 8 or 16 bits.
std::unique_ptr<Kernel> resampling_kernel(const Machine& machine, const Step& step);

}  // namespace nightglass::cpu::lowp
