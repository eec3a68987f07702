// A convolution and its weight gradient, on the tiled kernels of kernels/gemm.cl and kernels/mma.cl.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "backend/generic_kernel.h"
#include "backend/opencl/queue.h"
#include "backend/opencl/select.h"
#include "backend/opencl/tiling.h"
#include "backend/stored_weights.h"

namespace nightglass::opencl {
namespace {

constexpr double kSmallItemEffort = 200;
/// Of a multiply-add. Any unit with tensor cores does far more than 16 in a cycle.
constexpr double kMmaEffort = 1.0 / 16;

bool reads_quads(const Layout& layout) {
  return layout.block() == kQuad && layout.starts_on_block();
}

bool suits_mma(const ops::Convolution& op, const Layout& input) {
  return input.type == ElementType::float16 && std::max(op.size.width, op.size.height) <= kLargestMmaWindow;
}

/// What the two kinds of GEMM have in common: a tiling for each batch, and a program for each tile.
class GemmKernel : public Kernel {
 protected:
  struct Plan {
    Gemm gemm;
    std::size_t tile;

    int slices() const { return ceil_div(gemm.terms, gemm.slice_terms); }
  };

  /// The pixels of a batch are the GEMM's `rows`, or its `terms`. A window's values are the other.
  GemmKernel(const Accelerator& accelerator, const Step& step, const ops::Convolution& op, const Layout& input,
             Size output, int Gemm::* pixels_are, bool lean)
      : accelerator_(accelerator),
        channels_(input.shape.channels / op.groups),
        gemm_{op, output, round_up(channels_, kQuad)},
        pixels_are_(pixels_are),
        tiles_(tiles_for(accelerator.traits(), suits_mma(op, input))) {
    constexpr std::size_t kMostSliceBytes = 64 << 20;
    if (!lean) most_slice_bytes_ = std::min(kMostSliceBytes, accelerator.traits().bank_bytes / 4);
    gemm_.columns = op.filters / op.groups;
    gemm_.rows = gemm_.terms = op.size.width * op.size.height * gemm_.channels;
    if (on_tensor_cores()) gemm_.terms = round_up(gemm_.terms, kLongestStage);
    if (step.trainable) {
      // Training changes its size as it goes. With a tile that no size changes, it builds no program after its start.
      constexpr int kManyPixels = 1 << 17;
      Gemm large = gemm_;
      large.*pixels_are = kManyPixels;
      tiles_ = {tiles_[choose_tiling(accelerator.traits(), tiles_, large, most_slice_bytes_).tile]};
    }
    for (const Tile& tile : tiles_) kernels_.push_back(&kernel_for(tile, input));
  }

  bool on_tensor_cores() const { return tiles_[0].on_tensor_cores(); }

  Plan plan_for(int batch) const {
    Gemm gemm = gemm_;
    // No bank holds a batch with more, but its need is asked for before that is known.
    constexpr std::int64_t kMostPixels = 1 << 30;
    gemm.*pixels_are_ =
        static_cast<int>(std::min(std::int64_t{batch} * gemm.output.width * gemm.output.height, kMostPixels));
    const Tiling tiling = choose_tiling(accelerator_.traits(), tiles_, gemm, most_slice_bytes_);
    gemm.slice_terms = tiling.slice_terms;
    const int stage = tiles_[tiling.tile].stage;
    const int taps = stage / gemm.channels;
    gemm.stage = {stage % gemm.channels, taps / gemm.op.size.width, taps % gemm.op.size.width};
    return {gemm, tiling.tile};
  }

  /// The most that any batch up to this one takes, if it has at least `least_slices`.
  std::size_t bytes_of_slices(int batch, int least_slices) const {
    std::size_t bytes = 0;
    for (; batch > 0; --batch) {
      const Plan plan = plan_for(batch);
      if (plan.slices() >= least_slices) bytes = std::max(bytes, plan.slices() * slice_bytes(plan.gemm));
    }
    return bytes;
  }

  void multiply(Stream& stream, const Plan& plan, std::initializer_list<Argument> arguments) const {
    const Tile& tile = tiles_[plan.tile];
    const double effort = (on_tensor_cores() ? kMmaEffort : 1) * tile.rows() * tile.columns() * plan.gemm.slice_terms;
    stream.launch(*kernels_[plan.tile], {tile.count_in(plan.gemm) * plan.slices(), tile.items(), effort}, arguments);
  }

  const Accelerator& accelerator_;
  int channels_;  // of a group
  Gemm gemm_;

 private:
  const ClKernel& kernel_for(const Tile& tile, const Layout& input) const {
    const Traits& traits = accelerator_.traits();
    const bool is_half = input.type == ElementType::float16;
    const std::string shape =
        fmt::format("-DGROUP_ROWS={} -DGROUP_COLUMNS={} -DROW_QUADS={} -DCOLUMN_QUADS={} -DSTAGE={} -DHALF={:d}",
                    tile.group_rows, tile.group_columns, tile.row_quads, tile.column_quads, tile.stage, is_half);
    if (tile.on_tensor_cores()) {
      // A copy must be aligned to its size.
      const auto piece =
          std::gcd(std::gcd(2 * kQuad, gemm_.channels), std::gcd(input.pixel_stride, input.first_channel));
      return accelerator_.find_kernel(Source::mma, "convolve",
                                      fmt::format("{} -DSTAGES={} -DPIECE={} -DARCHITECTURE={}", shape, tile.stages,
                                                  piece, traits.mma_architecture));
    }
    const bool is_gradient = pixels_are_ == &Gemm::terms;
    return accelerator_.find_kernel(Source::gemm, is_gradient ? "weight_gradient" : "convolve",
                                    fmt::format("{} -DGRADIENT={:d} -DHALF_PRODUCTS={:d}", shape, is_gradient,
                                                is_half && traits.multiplies_halves));
  }

  int Gemm::* pixels_are_;
  std::size_t most_slice_bytes_ = 0;
  std::vector<Tile> tiles_;
  std::vector<const ClKernel*> kernels_;
};

Size size_of(const Shape& shape, int factor = 1) {
  return {shape.width * factor, shape.height * factor};
}

/// Its weights are the panels and then the bias. A trainable kernel is put into panels at each launch, in scratch
/// memory.
class TiledConvolution final : public GemmKernel {
 public:
  TiledConvolution(const Accelerator& accelerator, const Step& step, const ops::Convolution& op, bool lean)
      : GemmKernel(accelerator, step, op, step.inputs[0], size_of(step.output.shape, op.epilogue.pool ? 2 : 1),
                   &Gemm::rows, lean),
        node_(step.node),
        trainable_(step.trainable),
        type_(step.output.type),
        pack_(accelerator.find_kernel(Source::panels, "pack_panels")),
        finish_(accelerator.find_kernel(Source::panels, "finish_convolve")) {}

  std::string name() const override {
    return fmt::format("{} convolution{}", on_tensor_cores() ? "mma" : "tiled", gemm_.op.epilogue.pool ? ", pool" : "");
  }
  std::size_t weight_bytes() const override {
    return trainable_ ? 0 : panel_bytes() + gemm_.op.filters * sizeof(float);
  }
  std::size_t scratch_bytes(int batch) const override {
    return (trainable_ ? panel_bytes() : 0) + bytes_of_slices(batch, 2);
  }

  void load(const Graph& graph, Address weights) const override {
    const std::size_t columns = gemm_.columns;
    const std::size_t row_values = graph.parameters[node_.parameters[0]].columns;
    std::vector<float> panels;
    const auto store = [&](std::size_t first_filter, std::span<const float> values) {
      const std::size_t first = place_of(first_filter);
      const std::size_t filters = values.size() / row_values;
      panels.assign(place_of(first_filter + filters - 1) / kPanel * kPanel + panel_values() - first, 0);
      for (std::size_t i = 0; i < filters; ++i) {
        spread(values.subspan(i * row_values, row_values), &panels[place_of(first_filter + i) - first]);
      }
      write_weights(panels, type_, node_.layer, weights + first * element_bytes(type_));
    };
    read_in_pieces(graph, node_.parameters[0], gemm_.op.groups > 1 ? columns : kPanel, store);
    write_weights(graph.read(node_.parameters[1]), ElementType::float32, node_.layer, weights + panel_bytes());
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    Stream& stream = StreamQueue::stream_of(queue);
    const Plan plan = plan_for(arguments.batch);
    const Gemm& job = plan.gemm;
    const Address panels = trainable_ ? arguments.scratch : arguments.weights;
    const Address bias = trainable_ ? arguments.parameters[1] : arguments.weights + panel_bytes();
    const Address slices = arguments.scratch + (trainable_ ? panel_bytes() : 0);
    const DeviceTensor residual = job.op.epilogue.residual ? arguments.inputs[1] : DeviceTensor{};
    if (trainable_) {
      const auto quads = static_cast<std::int64_t>(panel_bytes() / sizeof(float) / kQuad);
      stream.launch(pack_, grid_of(accelerator_, quads, kSmallItemEffort),
                    {job, channels_, arguments.parameters[0], panels});
    }
    multiply(stream, plan, {job, arguments.inputs[0], residual, arguments.output, panels, bias, slices});
    if (plan.slices() == 1) return;
    const auto blocks = static_cast<std::int64_t>(slice_bytes(job) / sizeof(float) / kQuad / kQuad);
    stream.launch(finish_, grid_of(accelerator_, blocks, kSmallItemEffort * plan.slices()),
                  {job, residual, arguments.output, bias, slices});
  }

 private:
  std::size_t panel_values() const { return std::size_t{kPanel} * round_up(gemm_.terms, kPanel); }
  std::size_t panel_bytes() const { return place_of(gemm_.op.filters) * element_bytes(type_); }

  /// Of a filter's first weight: `panel_index` in kernels/blocks.cl.
  std::size_t place_of(std::size_t filter) const {
    const std::size_t columns = gemm_.columns;
    const std::size_t panel = filter / columns * ceil_div(columns, kPanel) + filter % columns / kPanel;
    const std::size_t column = filter % columns % kPanel;
    // kernels/mma.cl takes the first pair of each quad from one half of the panel, and the second from the other.
    return panel * panel_values() + (on_tensor_cores() ? column / 2 % 2 * 8 + column / 4 * 2 + column % 2 : column);
  }

  /// From [channel][tap] to a panel's column.
  void spread(std::span<const float> filter, float* column) const {
    const std::size_t taps = filter.size() / channels_;
    for (std::size_t tap = 0; tap < taps; ++tap) {
      for (int c = 0; c < channels_; ++c) column[(tap * gemm_.channels + c) * kPanel] = filter[c * taps + tap];
    }
  }

  Node node_;
  bool trainable_;
  ElementType type_;
  const ClKernel& pack_;
  const ClKernel& finish_;
};

class TiledWeightGradient final : public GemmKernel {
 public:
  TiledWeightGradient(const Accelerator& accelerator, const Step& step, const ops::Convolution& op)
      : GemmKernel(accelerator, step, op, step.inputs[1], size_of(step.inputs[0].shape), &Gemm::terms, false),
        finish_(accelerator.find_kernel(Source::panels, "finish_weight_gradient")) {}

  std::string name() const override { return "tiled weight gradient"; }
  std::size_t scratch_bytes(int batch) const override { return bytes_of_slices(batch, 1); }

  void launch(Queue& queue, const Arguments& arguments) const override {
    Stream& stream = StreamQueue::stream_of(queue);
    const Plan plan = plan_for(arguments.batch);
    const Gemm& job = plan.gemm;
    multiply(stream, plan, {job, arguments.inputs[0], arguments.inputs[1], arguments.scratch});
    const std::int64_t items =
        std::int64_t{job.op.groups} * ceil_div(job.columns, kQuad) * channels_ * job.op.size.width * job.op.size.height;
    stream.launch(finish_, grid_of(accelerator_, items, kSmallItemEffort + 10.0 * plan.slices()),
                  {job, channels_, arguments.scratch, arguments.parameters[0]});
  }

 private:
  const ClKernel& finish_;
};

}  // namespace

bool suits_gemm(const ops::Convolution& op, const Layout& input) {
  const bool groups_are_quads = input.shape.channels / op.groups % kQuad == 0 && op.filters / op.groups % kQuad == 0;
  return reads_quads(input) && (op.groups == 1 || groups_are_quads);
}

std::unique_ptr<Kernel> select_gemm(const Accelerator& accelerator, const Step& step, bool lean) {
  if (!std::ranges::all_of(step.inputs, reads_quads)) return nullptr;
  if (const auto* op = std::get_if<ops::Convolution>(&step.node.op)) {
    if (!suits_gemm(*op, step.inputs[0]) || !reads_quads(step.output) || !step.output.owns_its_blocks()) return nullptr;
    return std::make_unique<TiledConvolution>(accelerator, step, *op, lean);
  }
  const auto* gradient = std::get_if<ops::WeightGradient<ops::Convolution>>(&step.node.op);
  if (gradient == nullptr || !suits_gemm(gradient->op, step.inputs[1])) return nullptr;
  return std::make_unique<TiledWeightGradient>(accelerator, step, gradient->op);
}

}  // namespace nightglass::opencl
