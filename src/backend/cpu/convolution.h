#pragma once

#include <cmath>

#include "backend/cpu/kernel.h"
#include "ops/operands.h"

namespace nightglass::cpu {

/// Weight decay leaves dead channels with weights whose products are denormal, and those are slow.
inline float flush_tiny(float weight) {
  return std::abs(weight) < 1e-30F ? 0 : weight;
}

/// The parameters of one block of filters, in the graph's order.
struct FilterBlock {
  const ops::Convolution& op;
  int block;
  int first;  ///< Filter.
  int count;
  int channels;  ///< Of each filter.
  const float* biases;
  const float* kernel;
  int kernel_first;               ///< The filter with which `kernel` begins.
  const float* scales = nullptr;  ///< For int8.

  int taps() const { return op.size.width * op.size.height; }
  ops::FilterWeights place(int filter) const { return ops::filter_weights(op, channels, filter - kernel_first); }
};

/// Hands over a step's filters a block at a time, and holds few of them at once.
void read_filters(const Graph& graph, const Step& step, int lanes, FunctionRef<void(const FilterBlock&)> take);

/// A convolution that keeps its weights in an order of its own. Each block of filters can be stored by itself.
class ConvolutionKernel : public TiledKernel {
 public:
  void load(const Graph& graph, Address weights) const final;
  /// The same from parameters that lie in memory, shared among a pool.
  void load(ThreadPool& pool, const float* kernel, const float* biases, Address weights) const;

 protected:
  ConvolutionKernel(const Machine& target, const Step& step);

  virtual void store(const FilterBlock& filters, Address weights) const = 0;

  const ops::Convolution op;

 private:
  Step step_;
};

/// `Gemm::padding` at the end of the im2col method's whole depth.
int depth_padding(const Machine& machine, const Step& step);

/// The steps of the depth whose weights, for so many vectors of filters, fill half the first-level cache.
inline int slab_steps(const Machine& machine, int vectors) {
  constexpr int kSlabFloats = 4096;
  return greater(1, kSlabFloats / (vectors * machine.lanes() * machine.lanes()));
}

/// The output of a 3x3 convolution, before any pooling in its epilogue.
inline Size unpooled_size(const ops::Convolution& op, const Shape& input) {
  return {(input.width + 2 * op.padding - 3) / op.stride.width + 1,
          (input.height + 2 * op.padding - 3) / op.stride.height + 1};
}

bool is_depthwise(const Machine& machine, const Step& step);
/// Whether `Microkernels::depthwise_3x3` can do it.
bool is_usual_window(const ops::Convolution& op);
/// As both depthwise microkernels read them: for each block of filters, its biases and then its taps.
inline Stride depthwise_block_floats(Size window, int lanes) {
  return Stride{1 + window.width * window.height} * lanes;
}
void store_depthwise(const FilterBlock& filters, int lanes, float* to);

// Each returns null for a step that it does not suit.
std::unique_ptr<ConvolutionKernel> depthwise_convolution(const Machine& machine, const Step& step);
std::unique_ptr<ConvolutionKernel> narrow_convolution(const Machine& machine, const Step& step);
std::unique_ptr<ConvolutionKernel> winograd_convolution(const Machine& machine, const Step& step, bool lean);
std::unique_ptr<ConvolutionKernel> im2col_convolution(const Machine& machine, const Step& step, bool lean);

}  // namespace nightglass::cpu
