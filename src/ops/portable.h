#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "base/numeric.h"

// The arithmetic in this folder is compiled as C++, as CUDA and as OpenCL C 1.2. Outside `#ifdef __cplusplus` it keeps
// to C, and uses the names below for what the languages spell differently. backend/opencl/kernels/portable.cl defines
// the same names for OpenCL, which reads a scoped name such as `Head::Kind::yolo` as `Head_Kind_yolo`.

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NG_STRUCT(Name) struct Name
/// An argument that C++ takes by reference and OpenCL by value.
#define NG_REF(Type) const Type&
/// The same for a Tensor, or for what holds one, since each C++ back end reads tensors through a type of its own.
#define NG_ANY(Type) const auto&
#define NG_TEMPLATE template <class Tensor>
#define NG_OF(Type) Type<Tensor>
/// C++ overloads `name`. OpenCL cannot, and puts the prefix in front.
#define NG_OVERLOAD(prefix, name) name
/// Marks a pointer into device memory.
#define NG_GLOBAL
/// A long function of which OpenCL would otherwise make many copies.
#define NG_OUT_OF_LINE NG_PORTABLE

// These begin the definition of an operation. OpenCL makes a kernel of each, named after `name`.

/// The body returns the output's element at channel `c`, row `y` and column `x`.
#define NG_ELEMENT(name, Op) NG_AT_POSITION(evaluate, Op)
#define NG_ELEMENT_GRADIENT(name, Op) NG_AT_POSITION(evaluate_gradient, Op)
/// The body returns the Pack that starts there.
#define NG_PACK(name, Op) NG_AT_POSITION(evaluate, Op)
#define NG_PACK_GRADIENT(name, Op) NG_AT_POSITION(evaluate_gradient, Op)
/// The body does item `i` of a Reduction.
#define NG_ITEM(name, Op) NG_PORTABLE void reduce(const Op& op, auto& in, int i)
#define NG_ITEM_GRADIENT(name, Op) NG_PORTABLE void reduce_gradient(const Op& op, auto& in, int i)

#define NG_AT_POSITION(function, Op)                                                                       \
  NG_PORTABLE float function([[maybe_unused]] const Op& op, const auto& in, int c, [[maybe_unused]] int y, \
                             [[maybe_unused]] int x)
// NOLINTEND(bugprone-macro-parentheses)

namespace nightglass::ops {

using Index = std::int64_t;
using Bits = std::uint32_t;

/// Neighbouring channels that go through the same arithmetic together: four in OpenCL, and one here.
using Pack = float;
using PackMask = bool;

NG_PORTABLE bool all(PackMask mask) {
  return mask;
}

/// From an array with a value for each of `count` channels, `stride` apart.
NG_PORTABLE Pack gather_pack(const float* values, Index stride, int c, int /*count*/) {
  return values[c * stride];
}

/// Of a parameter with a value for each of the input's channels.
NG_PORTABLE Pack parameter_pack(const auto& in, int parameter, int c) {
  return in.parameters[parameter][c];
}

/// With zeros from channel `channels` on.
NG_PORTABLE Pack cut_pack(Pack value, int /*c*/, int /*channels*/) {
  return value;
}

NG_PORTABLE const auto& shape_of(const auto& tensor) {
  return tensor.shape();
}

NG_PORTABLE float at(const auto& tensor, int c, int y, int x) {
  return tensor(c, y, x);
}

NG_PORTABLE Pack pack_at(const auto& tensor, int c, int y, int x) {
  return tensor(c, y, x);
}

// These take a float or a Pack, as `lesser` and `greater` do.

NG_PORTABLE float clamped(float v, float low, float high) {
  return lesser(greater(v, low), high);
}

NG_PORTABLE float logistic(float v) {
  return 1 / (1 + expf(-v));
}

NG_PORTABLE float inverse_sqrt(float v) {
  return 1 / sqrtf(v);
}

}  // namespace nightglass::ops
