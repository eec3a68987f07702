#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "backend/cuda/hopper_tiling.h"
#include "backend/cuda/kernels/per_channel.h"
#include "backend/cuda/kernels/stem.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensor_maps.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/trainable.h"
#include "ops/pooling.h"

namespace nightglass::cuda {
namespace {

/// What a kernel does besides its convolution.
enum class Extra : std::uint8_t { nothing, upsampling, pooled_copy, sibling };

class HopperKernel final : public GemmConvolution {
 public:
  HopperKernel(GemmWeights gemm, const Capabilities& gpu, Extra extra)
      : GemmConvolution(std::move(gemm)), gpu_(gpu), extra_(extra) {}

  std::string name() const override {
    constexpr std::array kExtras{"", " and upsample", " and maxpool", " pair"};
    return fmt::format("wgmma convolution{}{}", kExtras[static_cast<int>(extra_)],
                       gemm().type() == ElementType::uint8 ? ", int8" : "");
  }

  bool can_overlap() const override { return true; }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const HopperConvolution job = job_for(arguments);
    launch_hopper_gemm(stream_of(queue), job, tiling_for(job));
  }

  HopperConvolution job_for(const Arguments& arguments) const {
    const Neighbours& neighbours = arguments.neighbours;
    HopperConvolution job{gemm().job_for(arguments), gemm().type(), gemm().map(), arguments.batch};
    job.output_pixels = Divisor(job.map.width * job.map.height);
    job.output_width = Divisor(job.map.width);
    job.upsampled = extra_ == Extra::upsampling;
    if (job.upsampled) batch_rows(pixels(job.output.shape), job.batch, gemm().layer());  // refuses too many
    if (job.op.epilogue.pool) job.pooled = std::exchange(job.output, {});
    if (extra_ == Extra::pooled_copy) job.pooled = view_of(arguments.second_output);
    if (extra_ == Extra::sibling) {
      job.sibling = view_of(arguments.second_output);
      job.sibling_filter = job.output.shape.channels;
    }
    if (job.type == ElementType::uint8) job.padding_sums = gemm().padding_sums(arguments.weights);
    job.row_classes = gemm().row_classes();
    job.column_classes = gemm().column_classes();
    job.role = neighbours.role;
    job.backwards = neighbours.backwards;
    if (neighbours.next_weight_bytes > 0) job.next_weights = neighbours.next_weights.as<std::byte>();
    job.next_weight_bytes = static_cast<int>(std::min<std::size_t>(neighbours.next_weight_bytes, INT_MAX / 2));
    return job;
  }

 private:
  /// The search takes far longer than a launch.
  HopperTiling tiling_for(const HopperConvolution& job) const {
    const std::scoped_lock lock(mutex_);
    const std::pair key(job.batch, job.backwards);
    if (!tilings_.contains(key)) tilings_.emplace(key, choose_hopper_tiling(job, gpu_));
    return tilings_.at(key);
  }

  Capabilities gpu_;
  Extra extra_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, bool>, HopperTiling> tilings_;
};

/// A convolution of training, with the statistics of its output or with the interleaving of its phases.
class TrainingPairKernel final : public GemmConvolution {
 public:
  /// Without `interleave`, it is the statistics.
  TrainingPairKernel(std::unique_ptr<HopperKernel> alone, const Capabilities& gpu,
                     std::optional<ops::Interleave> interleave)
      : GemmConvolution(alone->gemm()), alone_(std::move(alone)), gpu_(gpu), interleave_(interleave) {}

  std::string name() const override { return alone_->name() + (interleave_ ? " and interleave" : " and statistics"); }

  /// A multiprocessor holds up to 16 multiplying warps, each with the filters of one tile.
  std::size_t scratch_bytes(int /*batch*/) const override {
    constexpr std::size_t kMostWarps = 16;
    const std::size_t widest = std::ranges::max(kHopperTiles, {}, &Tile::columns).columns;
    const std::size_t filters = std::max(gpu_.multiprocessors * std::min(gemm().filters(), widest), gemm().filters());
    return interleave_ ? 0 : kMostWarps * filters * 2 * sizeof(float);
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    HopperConvolution job = alone_->job_for(arguments);
    const HopperTiling tiling = choose_hopper_tiling(job, gpu_);
    if (interleave_) {
      job.interleaved = true;
      job.phase_offset = interleave_->offset;
      job.phase_filters = Divisor(interleave_->shape.channels);
      return launch_hopper_gemm(stream_of(queue), job, tiling);
    }
    job.moments = arguments.scratch.as<float>();
    launch_hopper_gemm(stream_of(queue), job, tiling);
    MomentTotals totals{job.moments, tiling.row_blocks * tiling.warp_groups * 4, job.op.filters, job.rows};
    std::ranges::transform(std::span(arguments.parameters).subspan(2), totals.parameters, &Address::as<float>);
    launch_moment_totals(stream_of(queue), totals);
  }

 private:
  std::unique_ptr<HopperKernel> alone_;
  Capabilities gpu_;
  std::optional<ops::Interleave> interleave_;
};

class StemKernel final : public Kernel {
 public:
  StemKernel(const Step& first, const Step& second, const Capabilities& gpu)
      : first_(first, kThinBlock),
        second_(GemmWeights(second, kBlock), gpu, Extra::nothing),
        between_(second.inputs[0].shape) {}

  std::string name() const override { return "first two convolutions"; }
  std::size_t weight_bytes() const override { return second_offset() + second_.weight_bytes(); }

  void load(const Graph& graph, Address weights) const override {
    first_.load(graph, weights);
    second_.load(graph, weights + second_offset());
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    Arguments later = arguments;
    later.weights = arguments.weights + second_offset();
    HopperConvolution second = second_.job_for(later);
    second.input = {.shape = between_};
    launch_stem(stream_of(queue), first_.job_for(arguments), second);
  }

 private:
  std::size_t second_offset() const { return round_up(first_.bytes(), Buffer::kAlignment); }

  GemmWeights first_;
  HopperKernel second_;
  Shape between_;
};

/// The convolution of the step, if it has no groups, and its epilogue no more than an activation.
const ops::Convolution* plain_convolution(const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  return op != nullptr && op->groups == 1 && !op->epilogue.residual && !op->epilogue.pool ? op : nullptr;
}

/// The same, if it is also 3x3 with a padding of 1.
const ops::Convolution* plain_3x3(const Step& step) {
  const ops::Convolution* op = plain_convolution(step);
  return op != nullptr && op->size == Size{3, 3} && op->padding == 1 && op->dilation == 1 ? op : nullptr;
}

/// Null if the step is not one for Hopper's GEMM.
std::unique_ptr<HopperKernel> hopper_kernel(const Step& step, const Capabilities& gpu, Extra extra,
                                            const Node* sibling = nullptr) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  if (op == nullptr || !gpu.hopper || !gpu.clusters || !suits_epilogue(step)) return nullptr;
  const Layout& input = step.inputs[0];
  if (!is_readable(input, input.type, chunk_channels(input.type))) return nullptr;
  if (groups_to_join(*op, input.shape.channels) > kBlock) return nullptr;
  GemmWeights gemm(step, chunk_channels(input.type), sibling);
  const bool pools = op->epilogue.pool || extra == Extra::pooled_copy;
  const bool suits = (pools ? suits_patches : suits_hopper)(gemm.outline().op, input.shape, input.type) &&
                     gemm.row_classes().count * gemm.column_classes().count > 0;
  return suits ? std::make_unique<HopperKernel>(std::move(gemm), gpu, extra) : nullptr;
}

bool are_siblings(const Step& first, const Step& second) {
  const ops::Convolution* a = plain_convolution(first);
  const ops::Convolution* b = plain_convolution(second);
  return a != nullptr && b != nullptr && first.node.inputs[0] == second.node.inputs[0] &&
         a->filters % kPanelColumns == 0 && a->size == b->size && a->stride == b->stride && a->padding == b->padding &&
         a->dilation == b->dilation && a->epilogue.activation == b->epilogue.activation &&
         a->quantization == b->quantization;
}

}  // namespace

bool pools_well_on_hopper(const ops::Convolution& op, const Shape& input, ElementType type) {
  // The patches that hang over the edge are wasted work. A 1x1 convolution has time for it, as it waits for memory.
  const Size map{input.width + 2 * op.padding - op.size.width + 1, input.height + 2 * op.padding - op.size.height + 1};
  const double used = 1.0 * map.width / round_up(map.width, kPatchSide) * map.height / round_up(map.height, kPatchSide);
  return suits_patches(op, input, type) && used >= (op.size.width == 1 ? 0.6 : 0.8);
}

std::unique_ptr<Kernel> select_hopper(const Step& step, const Capabilities& gpu) {
  return hopper_kernel(step, gpu, Extra::nothing);
}

std::unique_ptr<Kernel> fuse_training_pair(const Step& first, const Step& second, const Capabilities& gpu) {
  std::unique_ptr<HopperKernel> alone = hopper_kernel(first, gpu, Extra::nothing);
  if (!alone || first.output.type != ElementType::bfloat16 || first.inputs.size() > 1) return nullptr;
  if (std::holds_alternative<ops::BatchStatistics>(second.node.op))
    return std::make_unique<TrainingPairKernel>(std::move(alone), gpu, std::nullopt);
  const auto* op = std::get_if<ops::Interleave>(&second.node.op);
  const Shape& phases = first.output.shape;
  // Nothing would write the zeros that lie beyond the phases.
  const bool suits = op != nullptr && op->stride == 2 && op->shape.channels % kBlock == 0 &&
                     op->shape.height + op->offset <= 2 * phases.height &&
                     op->shape.width + op->offset <= 2 * phases.width && is_writable(second.output, first.output.type);
  return suits ? std::make_unique<TrainingPairKernel>(std::move(alone), gpu, *op) : nullptr;
}

std::unique_ptr<Kernel> fuse_upsampling(const Step& first, const Step& second, const Capabilities& gpu) {
  const auto* op = std::get_if<ops::Convolution>(&first.node.op);
  const auto* upsample = std::get_if<ops::Upsample>(&second.node.op);
  const bool suits = op != nullptr && !op->epilogue.pool && upsample != nullptr && upsample->stride == 2 &&
                     upsample->scale == 1 && is_writable(second.output, first.output.type);
  return suits ? hopper_kernel(first, gpu, Extra::upsampling) : nullptr;
}

std::unique_ptr<Kernel> fuse_stem(const Step& first, const Step& second, const Capabilities& gpu) {
  const ops::Convolution* a = plain_3x3(first);
  const ops::Convolution* b = plain_3x3(second);
  if (!gpu.hopper || a == nullptr || b == nullptr || !suits_epilogue(second)) return nullptr;
  const Layout& image = first.inputs[0];
  const bool suits = is_readable(image, ElementType::float16, kThinBlock) && image.pixel_stride == kThinBlock &&
                     image.shape.width % 2 == 0 && (a->stride == Size{1, 1} || a->stride == Size{2, 2}) &&
                     a->filters == kStemChannels && b->stride == Size{2, 2} && b->filters <= kStemFilters;
  const ops::Activation activation = a->epilogue.activation;
  const bool is_usual = activation == ops::Activation::leaky || activation == ops::Activation::mish ||
                        activation == ops::Activation::swish;
  if (!suits || !is_usual) return nullptr;
  Step in_half = second;  // also in int8, since what lies between is not stored
  in_half.inputs[0].type = ElementType::float16;
  return std::make_unique<StemKernel>(first, in_half, gpu);
}

std::unique_ptr<Kernel> merge_on_hopper(const Step& first, const Step& second, const Capabilities& gpu) {
  const auto* op = std::get_if<ops::Convolution>(&first.node.op);
  if (op == nullptr || !suits_epilogue(second.output, first.inputs[0].type) || !second.output.owns_its_blocks())
    return nullptr;
  if (are_siblings(first, second)) return hopper_kernel(first, gpu, Extra::sibling, &second.node);
  const auto* pool = std::get_if<ops::Pool>(&second.node.op);
  const bool pools = pool != nullptr && second.node.inputs[0] == first.node.output && !op->epilogue.pool &&
                     ops::halves_exactly(*pool, first.output.shape) &&
                     pools_well_on_hopper(*op, first.inputs[0].shape, first.inputs[0].type);
  return pools ? hopper_kernel(first, gpu, Extra::pooled_copy) : nullptr;
}

}  // namespace nightglass::cuda
