#pragma once

#include <memory>

#include "backend/cpu/convolution.h"

namespace nightglass::cpu {

/// A 1x1 convolution of any type, as a part of a larger kernel. It gives the same bits as a kernel of its own would.
class Pointwise {
 public:
  /// Null unless the step is one.
  static std::unique_ptr<Pointwise> make(const Machine& machine, const Step& step);

  virtual ~Pointwise() = default;
  virtual int panels() const = 0;
  virtual std::size_t weight_bytes() const = 0;
  virtual void load(const Graph& graph, Address weights) const = 0;

  /// For so many pixels at a time.
  virtual Stride scratch_floats(int /*pixels*/) const { return 0; }
  /// The input as `multiply` takes it: itself, or a copy in `scratch`.
  virtual lowp::Pixels pack(const lowp::Pixels& input, int /*pixels*/, float* /*scratch*/) const { return input; }

  struct Operands {
    Address weights;
    lowp::Pixels input;
    lowp::Pixels output;
    lowp::Pixels residual;
    float* scratch;
  };
  /// On AMX the caller holds the TileRegisters.
  virtual void multiply(const Operands& operands, int panel, int pixels) const = 0;
};

}  // namespace nightglass::cpu
