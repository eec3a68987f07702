#include <algorithm>
#include <vector>

#include "backend/cuda/kernels/convolution.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensor_maps.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/tiling.h"
#include "backend/cuda/trainable.h"
#include "backend/generic_kernel.h"
#include "backend/stored_weights.h"

namespace nightglass::cuda {
namespace {

int groups_to_join(const ops::Convolution& op, int channels) {
  const int needed = groups_for_whole_blocks(op, channels);
  return op.groups % needed == 0 ? needed : op.groups;
}

class GemmKernel final : public ConvolutionKernel {
 public:
  /// The sum takes `chunk_channels` channels at a time.
  GemmKernel(const Step& step, int chunk_channels, const Capabilities& gpu, bool lean)
      : node_(step.node),
        type_(step.output.type),
        gpu_(gpu),
        may_split_(gpu.clusters || !lean),
        chunk_channels_(chunk_channels),
        channels_(step.inputs[0].shape.channels),
        joined_(groups_to_join(op(), channels_)),
        image_rows_(pixels(step.output.shape) * (op().epilogue.pool ? 4 : 1)) {
    job_.op = op();
    job_.op.groups /= joined_;
    job_.order = SumOrder(op().size, ceil_div(channels_ / job_.op.groups, chunk_channels));
    job_.group_filters = round_up(op().filters / job_.op.groups, kBlock);
    job_.fresh_weights = step.trainable;
    job_.output_pixels = Divisor(static_cast<int>(pixels(step.output.shape)));
    job_.output_width = Divisor(step.output.shape.width);
    hopper_ =
        gpu.hopper && gpu.clusters && type_ != ElementType::float32 && suits_hopper(job_.op, step.inputs[0].shape);
  }

  std::string name() const override {
    if (is_first_layer()) return "first-layer convolution";
    if (type_ == ElementType::float32) return "tiled convolution";
    return hopper_ ? "wgmma convolution" : "mma convolution";
  }

  std::size_t weight_bytes() const override { return bias_offset() + filters() * sizeof(float); }

  std::size_t scratch_bytes(int batch) const override {
    if (gpu_.clusters || is_first_layer()) return 0;
    std::size_t bytes = 0;
    for (int images = 1; images <= batch; ++images) {
      const int splits = tiling(images).splits;
      if (splits > 1) bytes = std::max(bytes, sizeof(float) * splits * rows(images) * filters());
    }
    return bytes;
  }

  void load(const Graph& graph, Address weights) const override {
    const std::size_t columns = graph.parameters[node_.parameters[0]].columns;
    const std::vector<int> places = weight_places();
    const std::size_t group_filters = op().filters / op().groups;
    std::vector<float> packed;
    read_in_pieces(graph, node_.parameters[0], kBlock, [&](std::size_t first, std::span<const float> values) {
      const std::size_t count = values.size() / columns;
      packed.assign(round_up(count, kBlock) * filter_length(), 0);
      for (std::size_t i = 0; i < count; ++i) {
        const int* place = places.data() + (first + i) / group_filters % joined_ * columns;
        float* filter = packed.data() + i * filter_length();
        for (std::size_t k = 0; k < columns; ++k) filter[place[k]] = values[i * columns + k];
      }
      write_weights(packed, type_, node_.layer, weights + first * filter_length() * element_bytes(type_));
    });
    std::vector<float> bias = graph.read(node_.parameters[1]);
    bias.resize(filters());
    write_weights(bias, ElementType::float32, node_.layer, weights + bias_offset());
  }

  void pack(const Stream& stream, const TrainableWeights& trainable, Address weights) const override {
    launch_packing(stream, type_,
                   {trainable, op(), channels_ / op().groups, joined_, job_.order, static_cast<int>(filter_length()),
                    weights.as<std::byte>(), (weights + bias_offset()).as<float>()});
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    ConvolutionJob job = job_;
    job.input = view_of(arguments.inputs[0]);
    if (op().epilogue.residual) job.residual = view_of(arguments.inputs[1]);
    job.output = view_of(arguments.output);
    job.weights = arguments.weights.as<std::byte>();
    job.bias = (arguments.weights + bias_offset()).as<float>();
    job.rows = rows(arguments.batch);
    if (is_first_layer()) return launch_first_layer(stream_of(queue), job);
    const Tiling chosen = tiling(arguments.batch);
    if (chosen.splits > 1 && !gpu_.clusters) job.partial_sums = arguments.scratch.as<float>();
    if (hopper_) return launch_hopper_gemm(stream_of(queue), type_, job, chosen);
    launch_gemm(stream_of(queue), type_, job, chosen);
  }

 private:
  const ops::Convolution& op() const { return std::get<ops::Convolution>(node_.op); }
  bool is_first_layer() const { return chunk_channels_ * element_bytes(type_) < kChunkBytes; }
  std::size_t filters() const { return round_up(op().filters, kBlock); }
  std::size_t bias_offset() const { return filters() * filter_length() * element_bytes(type_); }

  std::size_t filter_length() const {
    return round_up(static_cast<std::size_t>(job_.order.chunks) * chunk_channels_, kStepBytes / element_bytes(type_));
  }

  int rows(int batch) const { return batch_rows(image_rows_, batch, node_.layer); }

  Tiling tiling(int batch) const {
    return choose_tiling(
        {type_, rows(batch), job_.group_filters, job_.op.groups, job_.order.steps(), op().epilogue.residual, hopper_},
        gpu_, may_split_);
  }

  /// Where in a packed filter each weight goes, by [channel of the joined group][row][column].
  std::vector<int> weight_places() const {
    const Size window = op().size;
    const int channels = channels_ / job_.op.groups;
    std::vector<int> places(static_cast<std::size_t>(channels) * window.height * window.width);
    for (int chunk = 0; chunk < job_.order.chunks; ++chunk) {
      const SumOrder::Term term = job_.order.term(chunk);
      const int first = term.chunk * chunk_channels_;
      for (int c = first; c < std::min(first + chunk_channels_, channels); ++c) {
        places[(c * window.height + term.row) * window.width + term.column] = chunk * chunk_channels_ + c - first;
      }
    }
    return places;
  }

  Node node_;
  ElementType type_;
  Capabilities gpu_;
  bool may_split_;
  bool hopper_ = false;
  int chunk_channels_;
  int channels_;
  int joined_;
  std::int64_t image_rows_;
  ConvolutionJob job_;  // all that does not depend on the arguments
};

}  // namespace

std::unique_ptr<Kernel> select_gemm(const Step& step, const Capabilities& gpu, bool lean) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  const ElementType type = step.output.type;
  if (op == nullptr || !is_writable(step.output, type)) return nullptr;
  if (op->epilogue.residual && !is_readable(step.inputs[1], type)) return nullptr;
  const Layout& input = step.inputs[0];
  if (groups_to_join(*op, input.shape.channels) > kBlock) return nullptr;

  const auto chunk_channels = static_cast<int>(kChunkBytes / element_bytes(type));
  if (is_readable(input, type, chunk_channels))
    return trainable_if(step.trainable, std::make_unique<GemmKernel>(step, chunk_channels, gpu, lean));
  const bool first_layer = is_readable(input, type, kThinBlock) && input.shape.channels <= kThinBlock &&
                           std::int64_t{op->size.width} * op->size.height <= kMaxFirstLayerTaps;
  return first_layer ? std::make_unique<GemmKernel>(step, kThinBlock, gpu, lean) : nullptr;
}

}  // namespace nightglass::cuda
