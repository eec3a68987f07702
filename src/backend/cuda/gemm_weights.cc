#include "backend/cuda/gemm_weights.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/tensors.h"
#include "backend/generic_kernel.h"
#include "backend/stored_weights.h"

namespace nightglass::cuda {
namespace {

/// A table for more classes would be larger than it is worth.
constexpr int kMostBorderClasses = 9;

/// Along an axis with `length` pixels and `positions` windows. None if there would be too many.
BorderClasses border_classes(const ops::Convolution& op, int length, int positions, int taps, int stride) {
  const int first_inner = std::min(ceil_div(op.padding, stride), positions - 1);
  const int room = length + op.padding - 1 - (taps - 1) * op.dilation;
  const int last_whole = room < 0 || first_inner * stride < op.padding ? -1 : room / stride;
  BorderClasses classes{first_inner, std::max(first_inner, last_whole), last_whole};
  classes.count = classes.of(positions - 1) + 1;
  if (classes.count > kMostBorderClasses) classes.count = 0;
  return classes;
}

template <class T>
void write_array(const std::vector<T>& values, Address to) {
  if (!values.empty()) to.buffer->write(to.offset, std::as_bytes(std::span(values)));
}

}  // namespace

int groups_to_join(const ops::Convolution& op, int channels) {
  const int needed = groups_for_whole_blocks(op, channels);
  return op.groups % needed == 0 ? needed : op.groups;
}

GemmWeights::GemmWeights(const Step& step, int chunk_channels, const Node* sibling)
    : nodes_{step.node},
      op_(std::get<ops::Convolution>(step.node.op)),
      type_(step.inputs[0].type),
      input_(step.inputs[0].shape),
      map_{step.output.shape.width << (op_.epilogue.pool ? 1 : 0),
           step.output.shape.height << (op_.epilogue.pool ? 1 : 0)},
      chunk_channels_(chunk_channels),
      joined_(groups_to_join(op_, input_.channels)) {
  if (sibling != nullptr) op_.filters += std::get<ops::Convolution>(nodes_.emplace_back(*sibling).op).filters;
  if (type_ == ElementType::uint8) {
    row_classes_ = border_classes(op_, input_.height, map_.height, op_.size.height, op_.stride.height);
    column_classes_ = border_classes(op_, input_.width, map_.width, op_.size.width, op_.stride.width);
  }
  outline_.op = op_;
  outline_.op.groups /= joined_;
  outline_.order = SumOrder(op_.size, ceil_div(input_.channels / outline_.op.groups, chunk_channels));
  outline_.group_filters = round_up(op_.filters / outline_.op.groups, kBlock);
  outline_.output_pixels = Divisor(static_cast<int>(pixels(step.output.shape)));
  outline_.output_width = Divisor(step.output.shape.width);
}

std::size_t GemmWeights::bytes() const {
  return filters_offset() + round_up(filters(), kPanelColumns) * filter_bytes();  // see `map_weights`
}

std::size_t GemmWeights::filters_offset() const {
  // Hopper's kernel reads whole tiles of the padding's sums, and so perhaps into the filters.
  const std::size_t sum_bytes = filters() * row_classes_.count * column_classes_.count * sizeof(int);
  return round_up(type_ == ElementType::uint8 ? padding_sums_offset() + sum_bytes : scales_offset(), kStepBytes);
}

ConvolutionJob GemmWeights::job_for(const Arguments& arguments) const {
  ConvolutionJob job = outline_;
  job.input = view_of(arguments.inputs[0]);
  if (op_.epilogue.residual) job.residual = view_of(arguments.inputs[1]);
  job.output = view_of(arguments.output);
  job.weights = (arguments.weights + filters_offset()).as<std::byte>();
  job.bias = arguments.weights.as<float>();
  if (type_ == ElementType::uint8) {
    job.scales = (arguments.weights + scales_offset()).as<float>();
    job.padding = (arguments.weights + padding_offset()).as<std::byte>();
  }
  job.rows = batch_rows(std::int64_t{map_.width} * map_.height, arguments.batch, layer());
  return job;
}

void GemmWeights::load(const Graph& graph, Address weights) const {
  if (type_ == ElementType::uint8) return load_bytes(graph, weights);
  load_floats(graph, weights);
}

Packing GemmWeights::packing(const TrainableWeights& trainable, Address weights) const {
  return {.trainable = trainable,
          .op = op_,
          .weights = (weights + filters_offset()).as<std::byte>(),
          .bias = weights.as<float>(),
          .type = type_,
          .chunk_channels = chunk_channels_,
          .group_channels = input_.channels / op_.groups,
          .joined_groups = joined_,
          .order = outline_.order,
          .filter_length = static_cast<int>(filter_length())};
}

std::size_t GemmWeights::filter_length() const {
  return round_up(static_cast<std::size_t>(outline_.order.chunks) * chunk_channels_, kStepBytes / element_bytes(type_));
}

std::vector<int> GemmWeights::weight_places() const {
  const Size window = op_.size;
  const int channels = input_.channels / outline_.op.groups;
  std::vector<int> places(static_cast<std::size_t>(channels) * window.height * window.width);
  for (int chunk = 0; chunk < outline_.order.chunks; ++chunk) {
    const SumOrder::Term term = outline_.order.term(chunk);
    const int first = term.chunk * chunk_channels_;
    for (int c = first; c < std::min(first + chunk_channels_, channels); ++c) {
      places[(c * window.height + term.row) * window.width + term.column] = chunk * chunk_channels_ + c - first;
    }
  }
  return places;
}

std::vector<float> GemmWeights::read_all(const Graph& graph, int parameter) const {
  std::vector<float> all;
  for (const Node& node : nodes_) std::ranges::copy(graph.read(node.parameters[parameter]), std::back_inserter(all));
  all.resize(filters());
  return all;
}

void GemmWeights::load_floats(const Graph& graph, Address weights) const {
  const std::size_t columns = graph.parameters[nodes_[0].parameters[0]].columns;
  const std::vector<int> places = weight_places();
  const std::size_t group_filters = op_.filters / op_.groups;
  std::vector<float> packed;
  for (Address to = weights + filters_offset(); const Node& node : nodes_) {
    read_in_pieces(graph, node.parameters[0], kBlock, [&](std::size_t first, std::span<const float> values) {
      const std::size_t count = values.size() / columns;
      packed.assign(round_up(count, kBlock) * filter_length(), 0);
      for (std::size_t i = 0; i < count; ++i) {
        const int* place = places.data() + (first + i) / group_filters % joined_ * columns;
        float* filter = packed.data() + i * filter_length();
        for (std::size_t k = 0; k < columns; ++k) filter[place[k]] = values[i * columns + k];
      }
      write_weights(packed, type_, node.layer, to + first * filter_bytes());
    });
    to = to + graph.parameters[node.parameters[0]].rows * filter_bytes();
  }
  write_array(read_all(graph, 1), weights);
}

void GemmWeights::load_bytes(const Graph& graph, Address weights) const {
  const std::size_t taps = std::size_t{1} * op_.size.width * op_.size.height;
  const std::size_t columns = taps * input_.channels;
  const std::vector<int> places = weight_places();
  std::vector<float> scales = read_all(graph, 2);
  std::vector<int> tap_sums(filters() * taps);
  std::vector<std::int8_t> packed;
  for (std::size_t done = 0; const Node& node : nodes_) {
    read_in_pieces(graph, node.parameters[0], kBlock, [&](std::size_t /*first*/, std::span<const float> values) {
      const std::size_t count = values.size() / columns;
      packed.assign(round_up(count, kBlock) * filter_length(), 0);
      for (std::size_t i = 0; i < count; ++i) {
        const float inverse = 1 / scales[done + i];
        for (std::size_t k = 0; k < columns; k += taps) {
          for (std::size_t tap = 0; tap < taps; ++tap) {
            const std::int8_t level = ops::weight_level(values[i * columns + k + tap], inverse);
            packed[i * filter_length() + places[k + tap]] = level;
            tap_sums[(done + i) * taps + tap] += level;
          }
        }
      }
      write_array(packed, weights + filters_offset() + done * filter_bytes());
      done += count;
    });
  }

  const int zero_point = op_.quantization.zero_point;
  for (float& scale : scales) scale *= op_.quantization.scale;
  std::vector<float> bias = read_all(graph, 1);
  write_array(sum_padding(tap_sums), weights + padding_sums_offset());
  for (std::size_t filter = 0; filter < bias.size(); ++filter) {
    const std::span sums = std::span(tap_sums).subspan(filter * taps, taps);
    bias[filter] -= static_cast<float>(zero_point * std::accumulate(sums.begin(), sums.end(), 0)) * scales[filter];
  }
  write_array(bias, weights);
  write_array(scales, weights + scales_offset());
  write_array(std::vector(kChunkBytes, static_cast<std::uint8_t>(zero_point)), weights + padding_offset());
}

std::vector<int> GemmWeights::sum_padding(std::span<const int> tap_sums) const {
  const int taps = op_.size.width * op_.size.height;
  std::vector<int> sums(filters() * row_classes_.count * column_classes_.count);
  for (int border = 0; border < row_classes_.count * column_classes_.count; ++border) {
    const int top = row_classes_.example(border / column_classes_.count) * op_.stride.height - op_.padding;
    const int left = column_classes_.example(border % column_classes_.count) * op_.stride.width - op_.padding;
    for (int tap = 0; tap < taps; ++tap) {
      const int y = top + tap / op_.size.width * op_.dilation;
      const int x = left + tap % op_.size.width * op_.dilation;
      if (y >= 0 && y < input_.height && x >= 0 && x < input_.width) continue;
      for (int filter = 0; filter < op_.filters; ++filter)
        sums[border * filters() + filter] += op_.quantization.zero_point * tap_sums[filter * taps + tap];
    }
  }
  return sums;
}

}  // namespace nightglass::cuda
