// A 3x3 depthwise convolution together with the 1x1 convolutions that widen its input and narrow its output. The two
// wide tensors between them are never stored whole. A task goes down a band of the image a few rows at a time, and
// keeps only the rows that the window still needs.
//
// The sums are those of the separate kernels, in the same order.

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cpu/panels.h"

namespace nightglass::cpu {
namespace {

constexpr int kWindow = 3;
/// With fewer at a time, a pass over the weights takes longer than the arithmetic.
constexpr int kFewestPixels = 36;

const ops::Convolution& convolution_of(const Step& step) {
  return std::get<ops::Convolution>(step.node.op);
}

/// The same pixels of consecutive blocks of channels.
struct Blocks {
  float* first;
  Stride apart;

  float* operator[](int block) const { return first + block * apart; }
  Blocks operator+(Stride floats) const { return {first + floats, apart}; }
};

Blocks blocks_of(const DeviceTensor& tensor, int image) {
  return {block_of(tensor, image, 0), tensor.layout.block_stride};
}

/// One of the 1x1 convolutions.
struct Pointwise {
  Pointwise(const Machine& machine, Step source, std::size_t offset)
      : step(std::move(source)),
        pairs(multiplies_pairs(machine, step)),
        steps(ceil_div(step.inputs[0].blocks(), pairs ? 2 : 1)),
        padding(depth_padding(machine, step)),
        panels(machine, convolution_of(step).filters, Stride{steps} * machine.lanes(), pairs),
        weights_offset(offset) {}

  void load(const Machine& machine, const Graph& graph, Address weights) const {
    read_filters(graph, step, machine.lanes(), [&](const FilterBlock& filters) {
      panels.store(filters, weights + weights_offset, 0, [](int /*filter*/, int channel) { return channel; });
    });
  }

  /// The input as `multiply` takes it. For bf16 that is a rounded copy in `spare`, which may be the input itself.
  Blocks operand(const Machine& machine, int pixels, Blocks input, Blocks spare) const {
    if (!pairs) return input;
    for (int i = 0; i < steps; ++i) {
      const float* second = 2 * i + 1 < step.inputs[0].blocks() ? input[2 * i + 1] : nullptr;
      machine.microkernels.bfloat->pair_up(input[2 * i], second, spare[i], pixels);
    }
    return spare;
  }

  void multiply(const Machine& machine, Address weights, int panel, int pixels, Blocks from, Blocks to,
                const Finish& finish) const {
    Gemm gemm{.groups = PixelGroups(pixels),
              .vectors = panels.vectors(panel),
              .input_step = from.apart,
              .pairs = pairs,
              .output = to[panels.first_block(panel)],
              .output_block = to.apart,
              .start = panels.bias(weights + weights_offset, panel)};
    for (int block = 0; block < steps; block += gemm.steps, gemm.start = nullptr) {
      gemm.steps = std::min(slab_steps(machine, gemm.vectors), steps - block);
      gemm.input = from[block];
      gemm.weights = panels.weights(weights + weights_offset, panel, Stride{block} * machine.lanes());
      gemm.upcoming = gemm.weights;
      if (block + gemm.steps == steps) {
        gemm.padding = padding;
        gemm.finish = &finish;
      }
      machine.microkernels.gemm(gemm);
    }
  }

  Step step;
  bool pairs;
  int steps;  // of the depth: a block each, or a pair of them
  int padding;
  Panels panels;
  std::size_t weights_offset;
};

class SeparableConvolution final : public TiledKernel {
 public:
  SeparableConvolution(const Machine& target, const Step* widening, const Step& depthwise, const Step* narrowing)
      : TiledKernel(target),
        depthwise_(depthwise),
        op_(convolution_of(depthwise)),
        input_(depthwise.inputs[0].shape),
        output_(depthwise.output.shape),
        blocks_(depthwise.output.blocks()),
        input_row_(Stride{input_.width} * machine.lanes()),
        output_row_(Stride{output_.width} * machine.lanes()),
        rows_at_once_(std::min(ceil_div(kFewestPixels, output_.width), output_.height)),
        ring_rows_((rows_at_once_ - 1) * op_.stride.height + kWindow),
        ring_block_(widening != nullptr ? staggered(ring_rows_ * input_row_) : 0),
        filtered_block_(narrowing != nullptr ? staggered(rows_at_once_ * output_row_) : 0),
        weight_bytes_(blocks_ * block_weights() * sizeof(float)) {
    if (widening != nullptr) weight_bytes_ += widening_.emplace(machine, *widening, weight_bytes_).panels.bytes();
    if (narrowing != nullptr) weight_bytes_ += narrowing_.emplace(machine, *narrowing, weight_bytes_).panels.bytes();
  }

  std::string name() const override {
    return std::string(widening_ ? "pointwise, " : "") + "depthwise" + (narrowing_ ? ", pointwise" : "");
  }
  std::size_t weight_bytes() const override { return weight_bytes_; }

  void load(const Graph& graph, Address weights) const override {
    read_filters(graph, depthwise_, machine.lanes(), [&](const FilterBlock& filters) {
      store_depthwise(filters, machine.lanes(), weights.as<float>() + filters.block * block_weights());
    });
    if (widening_) widening_->load(machine, graph, weights);
    if (narrowing_) narrowing_->load(machine, graph, weights);
  }

 private:
  /// Where one task's rows lie.
  struct Band {
    Address weights;
    Blocks input;
    Blocks ring;  ///< The widened row y is in place y % ring_rows_.
    const float* zeros;
  };

  Stride block_weights() const { return depthwise_block_floats({kWindow, kWindow}, machine.lanes()); }

  /// Of the input, by so many rows from the top of the output.
  int rows_read_by(int rows) const { return std::min(input_.height, (rows - 1) * op_.stride.height + kWindow - 1); }

  /// A few for each thread, so that one can help another out. Whoever begins elsewhere than it ended widens rows again.
  int tasks(int threads) const override {
    constexpr int kBandsPerThread = 4;
    return std::min(kBandsPerThread, greater(1, output_.height / rows_at_once_ / threads)) * threads;
  }

  /// A row of zeros, the ring, the filtered rows, and the input's new rows in bf16.
  std::size_t scratch_floats() const override {
    const int rounded_blocks = widening_ && widening_->pairs ? widening_->steps : 0;
    return input_row_ + blocks_ * (ring_block_ + filtered_block_) + rounded_blocks * ring_block_;
  }

  /// `operand` begins with the first row.
  void widen(const Band& band, Blocks operand, int panel, int first_row, int end_row) const {
    const Finish finish{convolution_of(widening_->step).epilogue};
    for (int y = first_row, rows = 0; y < end_row; y += rows) {
      rows = std::min(end_row - y, ring_rows_ - y % ring_rows_);
      widening_->multiply(machine, band.weights, panel, rows * input_.width, operand + (y - first_row) * input_row_,
                          band.ring + y % ring_rows_ * input_row_, finish);
    }
  }

  void filter(const Band& band, int block, int y, float* output, const Finish& finish) const {
    const auto row_at = [&](int row) -> const float* {
      if (row < 0 || row >= input_.height) return band.zeros;
      return widening_ ? band.ring[block] + row % ring_rows_ * input_row_ : band.input[block] + row * input_row_;
    };
    const int middle = y * op_.stride.height;
    const Depthwise3x3Row row{{row_at(middle - 1), row_at(middle), row_at(middle + 1)},
                              input_.width,
                              band.weights.as<float>() + block * block_weights(),
                              output};
    machine.microkernels.depthwise_3x3(op_.stride.width, row, finish);
  }

  void narrow(const Arguments& arguments, int image, int y, int rows, Blocks filtered) const {
    const int pixels = rows * output_.width;
    const Blocks operand = narrowing_->operand(machine, pixels, filtered, filtered);
    const Blocks output = blocks_of(arguments.output, image) + y * output_row_;
    for (int panel = 0; panel < narrowing_->panels.count(); ++panel) {
      const Finish finish = finish_for(convolution_of(narrowing_->step), arguments, image,
                                       narrowing_->panels.first_block(panel), y * output_row_);
      narrowing_->multiply(machine, arguments.weights, panel, pixels, operand, output, finish);
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    if (worker.prepared < 0) std::fill_n(worker.scratch, input_row_, 0.F);
    const Blocks ring{worker.scratch + input_row_, ring_block_};
    const Blocks spare{ring[blocks_] + blocks_ * filtered_block_, ring_block_};
    const Band band{arguments.weights, blocks_of(arguments.inputs[0], image), ring, worker.scratch};
    const Partition bands = Partition::of_count(output_.height, tasks(worker.threads));

    const bool goes_on = std::exchange(worker.prepared, bands.first(task + 1)) == bands.first(task);
    int widened = goes_on ? rows_read_by(bands.first(task)) : 0;
    for (int y = bands.first(task), rows = 0; y < bands.first(task + 1); y += rows) {
      rows = std::min(rows_at_once_, bands.first(task + 1) - y);
      const Blocks filtered =
          narrowing_ ? Blocks{ring[blocks_], filtered_block_} : blocks_of(arguments.output, image) + y * output_row_;
      const int first_new = std::max(widened, y * op_.stride.height - 1);
      widened = rows_read_by(y + rows);
      Blocks new_rows = band.input + first_new * input_row_;
      if (widening_) new_rows = widening_->operand(machine, (widened - first_new) * input_.width, new_rows, spare);

      for (int block = 0; block < blocks_; ++block) {
        // A panel at a time, so that the window finds its newest rows in the first-level cache.
        const int vectors = machine.microkernels.panel_vectors;
        if (widening_ && block % vectors == 0) widen(band, new_rows, block / vectors, first_new, widened);
        for (int i = 0; i < rows; ++i) {
          filter(band, block, y + i, filtered[block] + i * output_row_,
                 finish_for(op_, arguments, image, block, (y + i) * output_row_));
        }
      }
      if (narrowing_) narrow(arguments, image, y, rows, filtered);
    }
  }

  Step depthwise_;
  ops::Convolution op_;
  Shape input_;  // these two of the depthwise convolution
  Shape output_;
  int blocks_;
  Stride input_row_;
  Stride output_row_;
  int rows_at_once_;
  int ring_rows_;
  Stride ring_block_;
  Stride filtered_block_;
  std::size_t weight_bytes_;
  std::optional<Pointwise> widening_;
  std::optional<Pointwise> narrowing_;
};

bool is_pointwise(const Machine& machine, const Step& step) {
  const auto* op = std::get_if<ops::Convolution>(&step.node.op);
  return op != nullptr && op->size == Size{1, 1} && op->stride == Size{1, 1} && op->padding == 0 && op->groups == 1 &&
         !op->epilogue.pool && machine.is_blocked(step);
}

/// Whether the wide tensors would leave a core's cache, by their size or for another core, and a thread's band is high
/// enough to make up for the borders.
bool is_worth_fusing(const Machine& machine, const Step& depthwise) {
  constexpr int kFewestRows = 4;
  const std::size_t bytes =
      pixels(depthwise.inputs[0].shape) * depthwise.inputs[0].blocks() * machine.lanes() * sizeof(float);
  return (machine.threads > 1 || bytes > machine.level2_bytes / 4) &&
         depthwise.output.shape.height >= kFewestRows * machine.threads;
}

}  // namespace

Fusion separable_convolution(const Machine& machine, std::span<const Step> chain) {
  const Step* widening = is_pointwise(machine, chain[0]) ? chain.data() : nullptr;
  const std::size_t middle = widening != nullptr ? 1 : 0;
  const Step& depthwise = chain[middle];
  if (!is_depthwise(machine, depthwise) || !is_usual_window(convolution_of(depthwise))) return {};
  const bool narrows = middle + 1 < chain.size() && is_pointwise(machine, chain[middle + 1]);
  const std::size_t steps = middle + (narrows ? 2 : 1);
  if (steps == 1 || !is_worth_fusing(machine, depthwise)) return {};
  return {std::make_unique<SeparableConvolution>(machine, widening, depthwise, narrows ? &chain[middle + 1] : nullptr),
          steps};
}

}  // namespace nightglass::cpu
