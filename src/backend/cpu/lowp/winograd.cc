// 3x3 convolution at stride 1 in int8 or bf16, by Winograd's F(2x2, 3x3). Its transforms make the rounding errors 1.7
// times as large, where those of F(4x4, 3x3) would make them five times. The weights are stored transformed.
//
// A task is a run of tiles times a panel of filters. The run's input is transformed once, and serves all its panels.

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/lowp/kernels.h"
#include "backend/cpu/lowp/panels.h"

namespace nightglass::cpu::lowp {
namespace {

constexpr PartitionTable::Costs kWinogradCosts{.task = 8, .prepare = 0.3};
/// Those that go from their sums to the output together.
constexpr int kTilesAtOnce = 8;
constexpr int kShortRun = 24;
constexpr int kLongRun = 54;

int count_tiles(Size size) {
  return ceil_div(size.width, 2) * ceil_div(size.height, 2);
}

/// Three taps, `from_stride` apart, at the points 0, 1, -1 and infinity.
void transform_taps(const float* from, Stride from_stride, float* to, Stride to_stride) {
  const float ends = from[0] + from[2 * from_stride];
  to[0] = from[0];
  to[to_stride] = (ends + from[from_stride]) / 2;
  to[2 * to_stride] = (ends - from[from_stride]) / 2;
  to[3 * to_stride] = from[2 * from_stride];
}

class WinogradConvolution final : public ConvolutionKernel {
 public:
  WinogradConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        type_(machine.multiplier->type),
        input_(step.inputs[0].shape),
        size_(unpooled_size(op, input_)),
        across_(ceil_div(size_.width, 2)),
        words_(static_cast<int>(input_.channels * element_bytes(type_) / kWordBytes)),
        panels_(machine, op, words_, kPoints),
        runs_(machine, count_tiles(size_), run_tiles(lean), panels_.count(), kWinogradCosts),
        most_tiles_(round_up(runs_.largest() + 1, machine.multiplier->pixel_step())),
        point_stride_(staggered(Stride{most_tiles_} * words_)),
        sum_stride_(staggered(Stride{most_tiles_} * panels_.vectors(0) * machine.lanes())) {}

  std::string name() const override { return "Winograd convolution, " + machine.multiplier_name(); }
  std::size_t weight_bytes() const override { return panels_.bytes(); }

 private:
  struct Scratch {
    float* sums;     ///< [point][tile][filter]
    float* points;   ///< [point][tile][word]
    float* scales;   ///< [tile][point]
    float* rows;     ///< Two of sums, after the transform.
    float* padding;  ///< One pixel.
    float* window;   ///< Converted, if the input is of floats.
    float* spare;
  };

  /// Few while the weights stay in the cache, so that the points and the sums stay there too.
  int run_tiles(bool lean) const {
    const bool is_small = panels_.bytes() <= machine.level2_bytes / 3;
    return lean ? kTilePixels : is_small ? kShortRun : kLongRun;
  }

  Stride row_sums() const { return Stride{2} * kTilesAtOnce * machine.panel_filters(); }

  Scratch divide(float* next) const {
    const auto take = [&](Stride floats) { return std::exchange(next, next + round_up(floats, kLineFloats)); };
    return {take(kPoints * sum_stride_),
            take(kPoints * point_stride_),
            take(Stride{kPoints} * most_tiles_),
            take(2 * row_sums()),
            take(words_),
            take(Stride{kPoints} * words_),
            take(Stride{2} * kPoints * words_)};
  }

  std::size_t scratch_floats() const override {
    return kPoints * (sum_stride_ + point_stride_ + most_tiles_ + 3 * words_) + 2 * row_sums() +
           round_up<Stride>(words_, kLineFloats);
  }
  int tasks(int threads) const override { return runs_.for_threads(threads).count * panels_.count(); }

  void store(const FilterBlock& filters, Address weights) const override {
    panels_.store_bias(weights, filters);
    const Stride channels = filters.channels;
    std::vector<float> points(kPoints * channels);
    for (int lane = 0; lane < machine.lanes(); ++lane) {
      if (lane == filters.count) std::ranges::fill(points, 0);
      for (int c = 0; c < channels && lane < filters.count; ++c) {
        const float* const taps = filters.kernel + ops::weight_index(filters.place(filters.first + lane), c, 0);
        std::array<float, 3 * kWindow> rows;
        for (int i = 0; i < 3; ++i) transform_taps(taps + 3 * i, 1, &rows[kWindow * i], 1);
        for (int j = 0; j < kWindow; ++j)
          transform_taps(&rows[j], kWindow, &points[j * channels + c], kWindow * channels);
      }
      for (int point = 0; point < kPoints; ++point) {
        const std::span<const float> matrix(&points[point * channels], channels);
        panels_.store(weights, filters.first + lane, point, matrix, op.quantization ? ops::weight_scale(matrix) : 1,
                      {op.quantization.scale, 128});
      }
    }
  }

  void transform_input(const Pixels& input, int first, int count, const Scratch& scratch) const {
    const Stride pixel_bytes = words_ * kWordBytes;
    std::memset(scratch.padding, op.quantization.zero_point, pixel_bytes);
    WinogradInput window{.blocks = input_.channels / machine.lanes(),
                         .point_stride = point_stride_ * kWordBytes,
                         .zero_point = op.quantization.zero_point,
                         .spare = reinterpret_cast<std::int16_t*>(scratch.spare)};
    const Pixels converted{reinterpret_cast<std::byte*>(scratch.window), pixel_bytes, pixel_bytes / window.blocks,
                           type_, op.quantization};
    for (int i = 0, row = first / across_, column = first % across_; i < count; ++i) {
      const int top = 2 * row - op.padding;
      const int left = 2 * column - op.padding;
      const bool is_inside = top >= 0 && left >= 0 && top + kWindow <= input_.height && left + kWindow <= input_.width;
      const Stride corner = Stride{top} * input_.width + left;
      if (is_inside && input.type == type_) {
        for (int p = 0; p < kPoints; ++p)
          window.pixels[p] = input.data + (corner + p / kWindow * input_.width + p % kWindow) * input.pixel;
      } else {
        for (int p = 0; p < kPoints; ++p) {
          const int y = top + p / kWindow;
          const int x = left + p % kWindow;
          window.pixels[p] = reinterpret_cast<std::byte*>(scratch.padding);
          if (y < 0 || y >= input_.height || x < 0 || x >= input_.width) continue;
          const Pixels pixel = input.at(Stride{y} * input_.width + x);
          if (input.type != type_) machine.lowp->convert(pixel, converted.at(p), 1, window.blocks);
          window.pixels[p] = input.type == type_ ? pixel.data : converted.at(p).data;
        }
      }
      window.points = reinterpret_cast<std::byte*>(scratch.points + Stride{i} * words_);
      window.scales = scratch.scales + Stride{i} * kPoints;
      machine.lowp->winograd_input(type_, window);
      if (++column == across_) column = 0, ++row;
    }
  }

  void transform_output(Output output, int first, int count, const Scratch& scratch) const {
    WinogradOutput rows{.point_stride = sum_stride_,
                        .vectors = output.vectors,
                        .weight_scales = std::exchange(output.scale, nullptr),
                        .top = scratch.rows,
                        .bottom = scratch.rows + row_sums()};
    for (int i = 0; i < count; i += rows.tiles) {
      const int y = (first + i) / across_ * 2;
      const int x = (first + i) % across_ * 2;
      rows.tiles = std::min({kTilesAtOnce, count - i, across_ - x / 2});
      rows.sums = scratch.sums + Stride{i} * output.vectors * machine.lanes();
      if (op.quantization) rows.input_scales = scratch.scales + Stride{i} * kPoints;
      machine.lowp->winograd_output(rows);
      if (op.epilogue.pool) {
        machine.lowp->pool_sums(rows.top, rows.bottom, rows.tiles, output);
        machine.lowp->finish(rows.top, rows.tiles, output.at(first + i));
        continue;
      }
      const int pixels = std::min(2 * rows.tiles, size_.width - x);
      machine.lowp->finish(rows.top, pixels, output.at(Stride{y} * size_.width + x));
      if (y + 1 < size_.height) machine.lowp->finish(rows.bottom, pixels, output.at(Stride{y + 1} * size_.width + x));
    }
  }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int run = task / panels_.count();
    const int panel = task % panels_.count();
    const Partition runs = runs_.for_threads(worker.threads);
    // Even, since the GEMM takes tiles in pairs.
    const int first = runs.first(run) & ~1;
    const int count = (run + 1 == runs.count ? runs.total : runs.first(run + 1) & ~1) - first;
    if (count == 0) return;
    const Scratch scratch = divide(worker.scratch);
    if (std::exchange(worker.prepared, run) != run)
      transform_input(pixels_of(arguments.inputs[0], image), first, count, scratch);

    constexpr std::array<Stride, 1> kOneSegment{};
    for (int point = 0; point < kPoints; ++point) {
      Gemm gemm = panels_.gemm(arguments.weights, panel, count, point);
      gemm.input = reinterpret_cast<std::byte*>(scratch.points + point * point_stride_);
      gemm.pixel = words_ * kWordBytes;
      gemm.pixels = count;
      gemm.segments = kOneSegment;
      gemm.words = words_;
      gemm.sums = scratch.sums + point * sum_stride_;
      machine.multiplier->multiply(gemm);
    }
    transform_output(panels_.output(arguments.weights, panel, pixels_of(arguments.output, image),
                                    pixels_of(arguments.inputs.back(), image)),
                     first, count, scratch);
  }

  ElementType type_;
  Shape input_;
  Size size_;
  int across_;  // tiles in a row
  int words_;   // of a pixel
  Panels panels_;
  PartitionTable runs_;
  int most_tiles_;
  Stride point_stride_;
  Stride sum_stride_;
};

}  // namespace

bool suits_winograd(const Machine& machine, const ops::Convolution& op, const Shape& input) {
  if (op.size != Size{3, 3} || op.stride != Size{1, 1} || op.dilation != 1) return false;
  // AMX multiplies faster than vectors could transform.
  if (machine.multiplier->is_amx || machine.lowp->winograd_input == nullptr) return false;
  if (input.channels % (2 * machine.lanes()) != 0) return false;
  // In products for each pair of a channel and a filter. A transform costs about 20 in int8, and 6 in bf16.
  const Size size = unpooled_size(op, input);
  const double transforms = (op.quantization ? 20 : 6) * (1.0 / input.channels + 1.0 / op.filters);
  return kPoints * (1 + transforms) * count_tiles(size) < 9.0 * size.width * size.height;
}

std::unique_ptr<Kernel> winograd_convolution(const Machine& machine, const Step& step, bool lean) {
  if (!machine.is_lowp(step) || is_narrow(step.inputs[0])) return nullptr;
  if (!suits_winograd(machine, std::get<ops::Convolution>(step.node.op), step.inputs[0].shape)) return nullptr;
  return std::make_unique<WinogradConvolution>(machine, step, lean);
}

}  // namespace nightglass::cpu::lowp
