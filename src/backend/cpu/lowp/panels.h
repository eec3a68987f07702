#pragma once

#include <span>

#include "backend/cpu/convolution.h"
#include "backend/cpu/lowp/microkernels.h"

namespace nightglass::cpu::lowp {

/// The pixels of one image.
Pixels pixels_of(const DeviceTensor& tensor, int image);

/// A convolution's weights as its Multiplier reads them: in panels of a few vectors of filters, each with one matrix,
/// or with one for each of Winograd's points. Whatever is padding is zero.
class Panels {
 public:
  Panels(const Machine& machine, const ops::Convolution& op, int words, int matrices = 1);

  int count() const { return ceil_div(blocks_, panel_vectors_); }
  int vectors(int panel) const { return lesser(panel_vectors_, blocks_ - panel * panel_vectors_); }
  std::size_t bytes() const { return blocks_ * block_words() * kWordBytes; }
  /// The weights of one filter in one matrix.
  Stride depth() const { return words_ * kWordBytes / static_cast<Stride>(element_bytes(multiplier_.type)); }

  /// With the weights filled in. Over so many pixels it fetches the matrix that comes next.
  Gemm gemm(Address stored, int panel, int pixels, int matrix = 0) const;
  /// For a whole image's pixels.
  Output output(Address stored, int panel, const Pixels& to, const Pixels& residual) const;

  /// `weights` has `depth` of them. For int8 they are divided by `scale` and rounded, and the input is as `input` says.
  void store(Address stored, int filter, int matrix, std::span<const float> weights, float scale,
             ops::Quantization input) const;
  void store_bias(Address stored, const FilterBlock& filters) const;
  /// Both of those for a direct convolution. `position` says where a tap's first channel lies along the depth.
  void store(Address stored, const FilterBlock& filters, FunctionRef<Stride(int tap)> position) const;

 private:
  struct Parts {
    float* bias;
    float* scales;
    float* starts;
    float* weights;
  };

  Stride block_words() const { return Stride{lanes_} * (1 + matrices_ * (2 + words_)); }
  Parts parts(Address stored, int panel) const;

  const Multiplier& multiplier_;
  ops::Convolution op_;
  int lanes_;
  int panel_vectors_;
  int blocks_;
  int words_;
  int matrices_;
};

/// The pixels that a kernel multiplies at a time. Their sums stay in the first-level cache.
int chunk_pixels(const Machine& machine);

}  // namespace nightglass::cpu::lowp
