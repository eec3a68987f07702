#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/kernels/hopper.h"
#include "backend/cuda/kernels/trainable_weights.h"

namespace nightglass::cuda {

/// How many neighbouring groups of a convolution one GEMM takes.
int groups_to_join(const ops::Convolution& op, int channels);

/// A convolution as a GEMM for each group, and its parameters on the device. The bias comes first, since a kernel
/// starts with it. In int8 there follow the filters' scales, a chunk of zero points, and the padding's sums. Last are
/// the filters, in the order of the sum.
class GemmWeights {
 public:
  /// The sum takes `chunk_channels` channels at a time. The filters of a `sibling`, which has the same input and
  /// window, follow the step's own.
  GemmWeights(const Step& step, int chunk_channels, const Node* sibling = nullptr);

  /// Of the operands, which is the input's.
  ElementType type() const { return type_; }
  int layer() const { return nodes_[0].layer; }
  /// Of the window's positions in one image.
  Size map() const { return map_; }
  const BorderClasses& row_classes() const { return row_classes_; }
  const BorderClasses& column_classes() const { return column_classes_; }
  std::size_t filters() const { return round_up(op_.filters, kBlock); }
  std::size_t bytes() const;

  /// All of a job that does not depend on the arguments.
  const ConvolutionJob& outline() const { return outline_; }
  ConvolutionJob job_for(const Arguments& arguments) const;
  const int* padding_sums(Address weights) const { return (weights + padding_sums_offset()).as<const int>(); }

  void load(const Graph& graph, Address weights) const;
  /// What does on the GPU what `load` does from the host.
  Packing packing(const TrainableWeights& trainable, Address weights) const;

 private:
  std::size_t filter_length() const;
  std::size_t filter_bytes() const { return filter_length() * element_bytes(type_); }
  std::size_t scales_offset() const { return filters() * sizeof(float); }
  std::size_t padding_offset() const { return scales_offset() + filters() * sizeof(float); }
  std::size_t padding_sums_offset() const { return padding_offset() + kChunkBytes; }
  std::size_t filters_offset() const;

  /// Where in a packed filter each weight goes, by [channel of the joined group][row][column].
  std::vector<int> weight_places() const;
  /// One value for each filter, from that parameter of each node.
  std::vector<float> read_all(const Graph& graph, int parameter) const;
  void load_floats(const Graph& graph, Address weights) const;
  void load_bytes(const Graph& graph, Address weights) const;
  /// `tap_sums` is [filter][tap].
  std::vector<int> sum_padding(std::span<const int> tap_sums) const;

  std::vector<Node> nodes_;
  ops::Convolution op_;  // with all nodes' filters
  ElementType type_;
  Shape input_;
  Size map_;
  int chunk_channels_;
  int joined_;
  BorderClasses row_classes_;
  BorderClasses column_classes_;
  ConvolutionJob outline_;
};

}  // namespace nightglass::cuda
