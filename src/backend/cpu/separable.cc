// A 3x3 depthwise convolution together with the 1x1 convolutions that widen its input and narrow its output. The two
// wide tensors between them are never stored whole. A task goes down a band of the image a few rows at a time, and
// keeps only the rows that the window still needs.
//
// Only the 1x1 convolutions are ever in int8 or bf16. The sums are those of the separate kernels, in the same order.

#include <algorithm>
#include <utility>

#include "backend/cpu/lowp/amx.h"
#include "backend/cpu/lowp/panels.h"
#include "backend/cpu/pointwise.h"

namespace nightglass::cpu {
namespace {

constexpr int kWindow = 3;
/// With fewer at a time, a pass over the weights takes longer than the arithmetic.
constexpr int kFewestPixels = 36;

const ops::Convolution& convolution_of(const Step& step) {
  return std::get<ops::Convolution>(step.node.op);
}

using lowp::Pixels;
using lowp::pixels_of;

class SeparableConvolution final : public TiledKernel {
 public:
  SeparableConvolution(const Machine& target, std::unique_ptr<Pointwise> widening, const Step& depthwise,
                       std::unique_ptr<Pointwise> narrowing)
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
        widening_(std::move(widening)),
        narrowing_(std::move(narrowing)),
        widening_offset_(blocks_ * block_weights() * sizeof(float)),
        narrowing_offset_(widening_offset_ + (widening_ ? widening_->weight_bytes() : 0)) {}

  std::string name() const override {
    return std::string(widening_ ? "pointwise, " : "") + "depthwise" + (narrowing_ ? ", pointwise" : "");
  }
  std::size_t weight_bytes() const override {
    return narrowing_offset_ + (narrowing_ ? narrowing_->weight_bytes() : 0);
  }

  void load(const Graph& graph, Address weights) const override {
    read_filters(graph, depthwise_, machine.lanes(), [&](const FilterBlock& filters) {
      store_depthwise(filters, machine.lanes(), weights.as<float>() + filters.block * block_weights());
    });
    if (widening_) widening_->load(graph, weights + widening_offset_);
    if (narrowing_) narrowing_->load(graph, weights + narrowing_offset_);
  }

 private:
  /// Where one task's rows lie.
  struct Band {
    Address weights;
    Pixels input;
    Pixels ring;  ///< The widened row y is in place y % ring_rows_.
    const float* zeros;
    float* pointwise_scratch;
  };

  Stride block_weights() const { return depthwise_block_floats({kWindow, kWindow}, machine.lanes()); }

  /// Of the input, by so many rows from the top of the output.
  int rows_read_by(int rows) const { return std::min(input_.height, (rows - 1) * op_.stride.height + kWindow - 1); }

  /// A few for each thread, so that one can help another out. Whoever begins elsewhere than it ended widens rows again.
  int tasks(int threads) const override {
    constexpr int kBandsPerThread = 4;
    return std::min(kBandsPerThread, greater(1, output_.height / rows_at_once_ / threads)) * threads;
  }

  /// A row of zeros, the ring, the filtered rows, and what the 1x1 convolutions need in turn.
  std::size_t scratch_floats() const override {
    return input_row_ + blocks_ * (ring_block_ + filtered_block_) +
           std::max(widening_ ? widening_->scratch_floats(ring_rows_ * input_.width) : 0,
                    narrowing_ ? narrowing_->scratch_floats(rows_at_once_ * output_.width) : 0);
  }

  Pixels blocked(float* first, Stride block) const {
    return {reinterpret_cast<std::byte*>(first), machine.lanes() * lowp::kWordBytes, block * lowp::kWordBytes};
  }

  /// `packed` begins with the first row.
  void widen(const Band& band, const Pixels& packed, int panel, int first_row, int end_row) const {
    for (int y = first_row, rows = 0; y < end_row; y += rows) {
      rows = std::min(end_row - y, ring_rows_ - y % ring_rows_);
      const Pixels to = band.ring.at(y % ring_rows_ * input_.width);
      widening_->multiply(
          {band.weights + widening_offset_, packed.at((y - first_row) * input_.width), to, to, band.pointwise_scratch},
          panel, rows * input_.width);
    }
  }

  void filter(const Band& band, int block, int y, float* output, const Finish& finish) const {
    const auto row_at = [&](int row) -> const float* {
      if (row < 0 || row >= input_.height) return band.zeros;
      return (widening_ ? band.ring.at(row % ring_rows_ * input_.width, block)
                        : band.input.at(row * input_.width, block))
          .floats();
    };
    const int middle = y * op_.stride.height;
    const Depthwise3x3Row row{{row_at(middle - 1), row_at(middle), row_at(middle + 1)},
                              input_.width,
                              band.weights.as<float>() + block * block_weights(),
                              output};
    machine.microkernels.depthwise_3x3(op_.stride.width, row, finish);
  }

  void narrow(const Band& band, const Arguments& arguments, int image, int y, int rows, const Pixels& filtered) const {
    const int pixels = rows * output_.width;
    const Stride first = Stride{y} * output_.width;
    const Pointwise::Operands operands{band.weights + narrowing_offset_,
                                       narrowing_->pack(filtered, pixels, band.pointwise_scratch),
                                       pixels_of(arguments.output, image).at(first),
                                       pixels_of(arguments.inputs.back(), image).at(first), band.pointwise_scratch};
    for (int panel = 0; panel < narrowing_->panels(); ++panel) narrowing_->multiply(operands, panel, pixels);
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const lowp::TileRegisters tiles(machine.multiplier);
    if (worker.prepared < 0) std::fill_n(worker.scratch, input_row_, 0.F);
    float* const ring = worker.scratch + input_row_;
    float* const filtered_rows = ring + blocks_ * ring_block_;
    const Band band{arguments.weights, pixels_of(arguments.inputs[0], image), blocked(ring, ring_block_),
                    worker.scratch, filtered_rows + blocks_ * filtered_block_};
    const Partition bands = Partition::of_count(output_.height, tasks(worker.threads));

    const bool goes_on = std::exchange(worker.prepared, bands.first(task + 1)) == bands.first(task);
    int widened = goes_on ? rows_read_by(bands.first(task)) : 0;
    for (int y = bands.first(task), rows = 0; y < bands.first(task + 1); y += rows) {
      rows = std::min(rows_at_once_, bands.first(task + 1) - y);
      const Pixels filtered = narrowing_ ? blocked(filtered_rows, filtered_block_)
                                         : pixels_of(arguments.output, image).at(Stride{y} * output_.width);
      const int first_new = std::max(widened, y * op_.stride.height - 1);
      widened = rows_read_by(y + rows);
      Pixels new_rows = band.input.at(Stride{first_new} * input_.width);
      if (widening_) new_rows = widening_->pack(new_rows, (widened - first_new) * input_.width, band.pointwise_scratch);

      for (int block = 0; block < blocks_; ++block) {
        // A panel at a time, so that the window finds its newest rows in the first-level cache.
        const int vectors = machine.microkernels.panel_vectors;
        if (widening_ && block % vectors == 0) widen(band, new_rows, block / vectors, first_new, widened);
        for (int i = 0; i < rows; ++i) {
          filter(band, block, y + i, filtered.at(i * output_.width, block).floats(),
                 finish_for(op_, arguments, image, block, (y + i) * output_row_));
        }
      }
      if (narrowing_) narrow(band, arguments, image, y, rows, filtered);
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
  std::unique_ptr<Pointwise> widening_;
  std::unique_ptr<Pointwise> narrowing_;
  std::size_t widening_offset_;  // among the weights
  std::size_t narrowing_offset_;
};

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
  std::unique_ptr<Pointwise> widening = Pointwise::make(machine, chain[0]);
  const std::size_t middle = widening ? 1 : 0;
  const Step& depthwise = chain[middle];
  if (!is_depthwise(machine, depthwise) || !is_usual_window(convolution_of(depthwise))) return {};
  std::unique_ptr<Pointwise> narrowing =
      middle + 1 < chain.size() ? Pointwise::make(machine, chain[middle + 1]) : nullptr;
  const std::size_t steps = middle + (narrowing ? 2 : 1);
  if (steps == 1 || !is_worth_fusing(machine, depthwise)) return {};
  return {std::make_unique<SeparableConvolution>(machine, std::move(widening), depthwise, std::move(narrowing)), steps};
}

}  // namespace nightglass::cpu
