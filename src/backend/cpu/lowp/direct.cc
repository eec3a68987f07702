// Any convolution in int8 or bf16, as an implicit GEMM. A task is a run of output pixels times a panel of filters.
//
// The run's input is copied once, padded and in the operands' type. There is a plane for each phase of the vertical
// stride, and each row is as long as one of output needs. So the windows of consecutive output pixels are evenly
// spaced, also from one row to the next, and the GEMM reads them in place. That costs a column or so of unwanted
// outputs. On AMX, a 1x1 convolution has no copy if its input has that form already.

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/lowp/amx.h"
#include "backend/cpu/lowp/kernels.h"
#include "backend/cpu/lowp/panels.h"

namespace nightglass::cpu::lowp {
namespace {

constexpr Stride kLineBytes = 64;
/// Pixels whose size is a multiple of so many cache lines crowd into few sets of the cache.
constexpr int kCrowdedLines = 4;
constexpr int kShortestRun = 192;
constexpr int kLongestRun = 1024;

/// How the output is cut into runs.
struct Cutting {
  PartitionTable::Costs costs;
  double input_share;  ///< Of the second-level cache, for a run.
};

/// Weights that do not stay in the cache are fetched again for each run, which AMX would wait for.
Cutting cutting_for(const Machine& machine, const Panels& panels) {
  if (machine.multiplier->is_amx && 5 * panels.bytes() > machine.level2_bytes)
    return {{.task = 200, .prepare = 0.1}, 0.4};
  return {{.task = 12, .prepare = 0.1}, 0.125};
}

/// The shape of the copy, and of the depth within it.
struct Windows {
  Size span;    ///< Of a window, in pixels of input.
  Size output;  ///< Before pooling.
  int pitch;    ///< Output pixels in a row, with the unwanted ones.
  Stride pixel_bytes;
  bool joins_taps;  ///< A row of a window is one segment of the depth. Otherwise each tap is.
  int words;        ///< Of a segment.

  Windows(const Machine& machine, const ops::Convolution& op, const Layout& input)
      : span{(op.size.width - 1) * op.dilation + 1, (op.size.height - 1) * op.dilation + 1},
        output{(input.shape.width + 2 * op.padding - span.width) / op.stride.width + 1,
               (input.shape.height + 2 * op.padding - span.height) / op.stride.height + 1} {
    // The padding on the left of a row also serves the right of the row before.
    const int reach = (output.width - 1) * op.stride.width + span.width;
    const int columns = std::max(std::min(op.padding + input.shape.width, reach), reach - op.padding);
    pitch = std::max(output.width, ceil_div(columns, op.stride.width));

    const Multiplier& multiplier = *machine.multiplier;
    const auto channel_bytes = static_cast<Stride>(input.shape.channels * element_bytes(multiplier.type));
    const bool staggers = multiplier.is_amx && channel_bytes % (kCrowdedLines * kLineBytes) == 0;
    pixel_bytes = is_narrow(input) ? channel_bytes : round_up(channel_bytes, kWordBytes) + (staggers ? kLineBytes : 0);
    joins_taps = op.dilation == 1 && !staggers;
    const Stride segment_bytes = channel_bytes + (joins_taps ? (op.size.width - 1) * pixel_bytes : 0);
    words = static_cast<int>(round_up(ceil_div(segment_bytes, kWordBytes), multiplier.word_step()));
  }
};

class DirectConvolution final : public ConvolutionKernel {
 public:
  DirectConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        input_(step.inputs[0].shape),
        is_narrow_(is_narrow(step.inputs[0])),
        windows_(machine, op, step.inputs[0]),
        taps_in_segment_(windows_.joins_taps ? op.size.width : 1),
        panels_(machine, op, op.size.height * op.size.width / taps_in_segment_ * windows_.words),
        chunk_(chunk_pixels(machine)),
        run_step_(op.epilogue.pool ? 2 * windows_.pitch : machine.multiplier->pixel_step()),
        total_((windows_.output.height - 1) * windows_.pitch + windows_.output.width),
        runs_(machine, total_, run_pixels(lean), panels_.count(), cutting_for(machine, panels_).costs),
        reads_in_place_(suits_as_it_is(step.inputs[0])),
        planes_(std::min(op.stride.height, windows_.span.height)),
        plane_bytes_(round_up(
            positions(runs_.largest() + run_step_ + machine.multiplier->pixel_step(), 0) * windows_.pixel_bytes +
                kLineBytes,
            kLineBytes)) {
    for (int tap = 0; tap < op.size.height * op.size.width; tap += taps_in_segment_) {
      const int down = tap / op.size.width * op.dilation;
      const Stride position = down / op.stride.height * row_positions() + tap % op.size.width * op.dilation;
      segments_.push_back(down % op.stride.height * plane_bytes_ + position * windows_.pixel_bytes);
    }
  }

  std::string name() const override { return "direct convolution, " + machine.multiplier_name(); }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  bool suits_as_it_is(const Layout& input) const {
    return machine.multiplier->is_amx && op.size == Size{1, 1} && op.stride == Size{1, 1} && op.padding == 0 &&
           !op.epilogue.pool && input.type == machine.multiplier->type && input.quantization == op.quantization &&
           windows_.words * kWordBytes == input_.channels * static_cast<Stride>(element_bytes(input.type)) &&
           total_ >= chunk_;
  }

  Stride row_positions() const { return Stride{windows_.pitch} * op.stride.width; }

  /// The pixels of a plane that the windows of so many outputs read, if only to multiply them by zero.
  Stride positions(Stride outputs, int plane) const {
    const Stride last_segment = windows_.joins_taps ? 0 : windows_.span.width - 1;
    return (outputs - 1) * op.stride.width + (windows_.span.height - 1 - plane) / op.stride.height * row_positions() +
           last_segment + ceil_div(windows_.words * kWordBytes, windows_.pixel_bytes);
  }

  int run_pixels(bool lean) const {
    const Stride bytes = windows_.pixel_bytes * op.stride.width * std::min(op.stride.height, windows_.span.height);
    const double room = cutting_for(machine, panels_).input_share * static_cast<double>(machine.level2_bytes);
    const auto fitting = static_cast<int>(room / static_cast<double>(bytes));
    return std::max(run_step_, lean ? chunk_ : std::clamp(fitting, kShortestRun, kLongestRun));
  }

  void store(const FilterBlock& filters, Address weights) const override {
    const auto element = static_cast<Stride>(element_bytes(machine.multiplier->type));
    panels_.store(weights, filters, [&](int tap) {
      return (tap / taps_in_segment_ * windows_.words * kWordBytes + tap % taps_in_segment_ * windows_.pixel_bytes) /
             element;
    });
  }

  int tasks(int threads) const override { return runs_.for_threads(threads).count * panels_.count(); }

  Stride chunk_sums() const { return Stride{chunk_} * machine.panel_filters(); }
  std::size_t scratch_floats() const override {
    return 2 * chunk_sums() + (reads_in_place_ ? 0 : planes_ * plane_bytes_ / kWordBytes);
  }

  /// May write up to two blocks more.
  void copy_pixels(const Pixels& from, std::byte* to, Stride count) const {
    const int lanes = machine.lanes();
    const auto element = static_cast<Stride>(element_bytes(machine.multiplier->type));
    Pixels copy{to, windows_.pixel_bytes, lanes * element, machine.multiplier->type, op.quantization};
    if (!is_narrow_)
      return machine.lowp->convert(from, copy, static_cast<int>(count), ceil_div(input_.channels, lanes));
    // The few channels of all pixels are one run of values.
    const auto blocks = static_cast<int>(count * input_.channels / (2 * lanes) * 2);
    const Pixels pairs{from.data, 2 * lanes * kWordBytes, lanes * kWordBytes};
    copy.pixel = 2 * copy.block;
    machine.lowp->convert(pairs, copy, blocks / 2, 2);
    std::array<float, 2 * kLineFloats> rest{};
    std::copy_n(from.floats() + blocks * lanes, count * input_.channels - blocks * lanes, rest.begin());
    machine.lowp->convert({reinterpret_cast<std::byte*>(rest.data()), 0, pairs.block}, copy.at(0, blocks), 1, 2);
  }

  void copy_plane(const Pixels& input, int plane, int first_output, int outputs, std::byte* to) const {
    const auto pad = [&](Stride count) {
      std::memset(to, op.quantization.zero_point, count * windows_.pixel_bytes);
      to += count * windows_.pixel_bytes;
    };
    const Stride first = Stride{first_output} * op.stride.width;
    Stride y = first / row_positions() * op.stride.height + plane - op.padding;
    Stride x = first % row_positions() - op.padding;
    for (Stride left = positions(outputs, plane); left > 0; y += op.stride.height, x = -op.padding) {
      const Stride end = std::min(x + left, row_positions() - op.padding);
      const Stride inside = std::clamp<Stride>(0, x, end);
      const Stride count = y >= 0 && y < input_.height ? std::clamp<Stride>(input_.width, inside, end) - inside : 0;
      pad(inside - x);
      if (count > 0) copy_pixels(input.at(y * input_.width + inside), to, count);
      to += count * windows_.pixel_bytes;
      pad(end - inside - count);
      left -= end - x;
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const Partition runs = runs_.for_threads(worker.threads);
    const auto start_of = [&](int index) {
      return index == runs.count ? total_ : runs.first(index) / run_step_ * run_step_;
    };
    const int first = start_of(run);
    const int end = start_of(run + 1);
    if (first == end) return;

    auto* const copy = reinterpret_cast<std::byte*>(worker.scratch + 2 * chunk_sums());
    const Pixels input = pixels_of(arguments.inputs[0], image);
    if (!reads_in_place_ && std::exchange(worker.prepared, run) != run) {
      for (int plane = 0; plane < planes_; ++plane)
        copy_plane(input, plane, first, end - first, copy + plane * plane_bytes_);
    }

    const TileRegisters tiles(machine.multiplier);
    const Output output = panels_.output(arguments.weights, panel, pixels_of(arguments.output, image),
                                         pixels_of(arguments.inputs.back(), image));
    Gemm gemm = panels_.gemm(arguments.weights, panel, end - first);
    gemm.pixel = reads_in_place_ ? input.pixel : op.stride.width * windows_.pixel_bytes;
    gemm.segments = segments_;
    gemm.words = windows_.words;
    const auto multiply = [&](int from, int count, float* sums) {
      gemm.input = reads_in_place_ ? input.at(from).data : copy + (from - first) * gemm.pixel;
      gemm.pixels = count;
      gemm.sums = sums;
      machine.multiplier->multiply(gemm);
    };
    const int width = windows_.output.width;
    if (!op.epilogue.pool) {
      for (int from = first; from < end; from += chunk_) {
        const int count = std::min(chunk_, end - from);
        // The multiplier takes whole steps. Only a copy has room for that after its end, so otherwise it starts
        // earlier.
        const int early = reads_in_place_ ? round_up(count, run_step_) - count : 0;
        multiply(from - early, early + count, worker.scratch);
        finish_rows(worker.scratch + Stride{early} * output.vectors * machine.lanes(), from, count, output);
      }
      return;
    }
    for (int row = first; row < end; row += run_step_) {
      for (int x = 0; x < width; x += chunk_) {
        multiply(row + x, std::min(chunk_, width - x), worker.scratch);
        multiply(row + windows_.pitch + x, gemm.pixels, worker.scratch + chunk_sums());
        machine.lowp->pool_sums(worker.scratch, gemm.sums, gemm.pixels / 2, output);
        machine.lowp->finish(worker.scratch, gemm.pixels / 2, output.at((Stride{row / run_step_} * width + x) / 2));
      }
    }
  }

  /// Leaves out the unwanted columns.
  void finish_rows(float* sums, int first, int count, const Output& output) const {
    const int width = windows_.output.width;
    if (width == windows_.pitch) return machine.lowp->finish(sums, count, output.at(first));
    for (int y = first / windows_.pitch, x = first % windows_.pitch; count > 0; ++y, x = 0) {
      if (x < width) machine.lowp->finish(sums, std::min(count, width - x), output.at(Stride{y} * width + x));
      count -= windows_.pitch - x;
      sums += Stride{windows_.pitch - x} * output.vectors * machine.lanes();
    }
  }

  Shape input_;
  bool is_narrow_;
  Windows windows_;
  int taps_in_segment_;
  Panels panels_;
  int chunk_;
  int run_step_;  // runs start at its multiples
  int total_;     // of the outputs, with the unwanted ones
  PartitionTable runs_;
  bool reads_in_place_;
  int planes_;
  Stride plane_bytes_;
  std::vector<Stride> segments_;
};

}  // namespace

std::unique_ptr<Kernel> direct_convolution(const Machine& machine, const Step& step, bool lean) {
  return machine.is_lowp(step) ? std::make_unique<DirectConvolution>(machine, step, lean) : nullptr;
}

}  // namespace nightglass::cpu::lowp
