// 3x3 convolution at stride 1 in int8 or bf16, by Winograd's algorithm. The weights are stored transformed. Tiles of
// 2x2 make the rounding errors 1.7 times as large, and those of 3x3 2.6 times. With 4x4 it would be five times.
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
// The points of all tiles of a run.
constexpr int kShortRun = 24 * points_of(2);
constexpr int kLongRun = 54 * points_of(2);

int count_tiles(Size size, int tile) {
  return ceil_div(size.width, tile) * ceil_div(size.height, tile);
}

int best_tile(const ops::Convolution& op, Size size) {
  if (op.quantization || op.epilogue.pool) return 2;
  // More points are more weights to keep and to wait for, which counts as much as so many tiles.
  constexpr int kWeightCost = 20;
  return std::ranges::min({2, 3}, {},
                          [&](int tile) { return points_of(tile) * (count_tiles(size, tile) + kWeightCost); });
}

/// Three taps, `from_stride` apart, at each point, for so many kernels side by side. They take the denominators of the
/// points' Lagrange basis.
void transform_taps(int tile, Stride kernels, const float* from, Stride from_stride, float* to, Stride to_stride) {
  const auto tap = [&](int index) {
    std::copy_n(from + index * from_stride, kernels, std::exchange(to, to + to_stride));
  };
  const auto at = [&](float node, float factor) {
    for (Stride i = 0; i < kernels; ++i)
      to[i] = (from[i] + node * node * from[i + 2 * from_stride] + node * from[i + from_stride]) * factor;
    to += to_stride;
  };
  if (tile == 2) {
    tap(0);
    for (const float node : {1.F, -1.F}) at(node, 0.5F);
  } else {
    constexpr float kGap = kFar * kFar - kNear * kNear;
    for (const float node : {kNear, -kNear}) at(node, -0.5F / (node * kGap));
    for (const float node : {kFar, -kFar}) at(node, 0.5F / (node * kGap));
  }
  tap(2);
}

class WinogradConvolution final : public ConvolutionKernel {
 public:
  WinogradConvolution(const Machine& target, const Step& step, bool lean)
      : ConvolutionKernel(target, step),
        type_(machine.multiplier->type),
        input_(step.inputs[0].shape),
        size_(unpooled_size(op, input_)),
        tile_(best_tile(op, size_)),
        window_(window_of(tile_)),
        points_(points_of(tile_)),
        across_(ceil_div(size_.width, tile_)),
        words_(static_cast<int>(input_.channels * element_bytes(type_) / kWordBytes)),
        panels_(machine, op, words_, points_),
        runs_(machine, count_tiles(size_, tile_), run_tiles(lean), panels_.count(), kWinogradCosts),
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
    float* rows;     ///< Of sums, after the transform.
    float* padding;  ///< One pixel.
    float* window;   ///< Converted, if the input is of floats.
    float* spare;
  };

  /// Few while the weights stay in the cache, so that the points and the sums stay there too.
  int run_tiles(bool lean) const {
    const bool is_small = panels_.bytes() <= machine.level2_bytes / 3;
    return lean ? kTilePixels : (is_small ? kShortRun : kLongRun) / points_;
  }

  Stride row_sums() const { return Stride{tile_} * kTilesAtOnce * machine.panel_filters(); }

  Scratch divide(float* next) const {
    const auto take = [&](Stride floats) { return std::exchange(next, next + round_up(floats, kLineFloats)); };
    return {take(points_ * sum_stride_),
            take(points_ * point_stride_),
            take(Stride{points_} * most_tiles_),
            take(tile_ * row_sums()),
            take(words_),
            take(Stride{points_} * words_),
            take(Stride{2} * points_ * words_)};
  }

  std::size_t scratch_floats() const override {
    return points_ * (sum_stride_ + point_stride_ + most_tiles_ + 3 * words_) + tile_ * row_sums() +
           round_up<Stride>(words_, kLineFloats);
  }
  int tasks(int threads) const override { return runs_.for_threads(threads).count * panels_.count(); }

  void store(const FilterBlock& filters, Address weights) const override {
    panels_.store_bias(weights, filters);
    const Stride channels = filters.channels;
    // Each is [place in the window][channel].
    std::vector<float> taps(9 * channels);
    std::vector<float> rows(3 * channels * window_);
    std::vector<float> points(points_ * channels);
    for (int lane = 0; lane < machine.lanes(); ++lane) {
      if (lane == filters.count) std::ranges::fill(taps, 0);
      for (int tap = 0; tap < 9 && lane < filters.count; ++tap) {
        const ops::FilterWeights place = filters.place(filters.first + lane);
        for (int c = 0; c < channels; ++c) taps[tap * channels + c] = filters.kernel[ops::weight_index(place, c, tap)];
      }
      const Stride row = window_ * channels;
      for (int i = 0; i < 3; ++i)
        transform_taps(tile_, channels, &taps[3 * channels * i], channels, &rows[i * row], channels);
      transform_taps(tile_, row, rows.data(), row, points.data(), row);
      for (int point = 0; point < points_; ++point) {
        const std::span<const float> matrix(&points[point * channels], channels);
        panels_.store(weights, filters.first + lane, point, matrix, op.quantization ? ops::weight_scale(matrix) : 1,
                      {op.quantization.scale, 128});
      }
    }
  }

  void transform_input(const Pixels& input, int first, int count, const Scratch& scratch) const {
    const Stride pixel_bytes = words_ * kWordBytes;
    std::memset(scratch.padding, op.quantization.zero_point, pixel_bytes);
    WinogradInput window{.tile = tile_,
                         .blocks = input_.channels / machine.lanes(),
                         .point_stride = point_stride_ * kWordBytes,
                         .zero_point = op.quantization.zero_point,
                         .spare = reinterpret_cast<std::int16_t*>(scratch.spare)};
    const Pixels converted{reinterpret_cast<std::byte*>(scratch.window), pixel_bytes, pixel_bytes / window.blocks,
                           type_, op.quantization};
    for (int i = 0, row = first / across_, column = first % across_; i < count; ++i) {
      const int top = tile_ * row - op.padding;
      const int left = tile_ * column - op.padding;
      for (int y = top, p = 0; y < top + window_; ++y) {
        for (int x = left; x < left + window_; ++x, ++p) {
          const Stride at = Stride{y} * input_.width + x;
          if (y < 0 || y >= input_.height || x < 0 || x >= input_.width) {
            window.pixels[p] = reinterpret_cast<std::byte*>(scratch.padding);
          } else if (input.type == type_) {
            window.pixels[p] = input.data + at * input.pixel;
          } else {
            machine.lowp->convert(input.at(at), converted.at(p), 1, window.blocks);
            window.pixels[p] = converted.at(p).data;
          }
        }
      }
      window.points = reinterpret_cast<std::byte*>(scratch.points + Stride{i} * words_);
      window.scales = scratch.scales + Stride{i} * points_;
      machine.lowp->winograd_input(type_, window);
      if (++column == across_) column = 0, ++row;
    }
  }

  void transform_output(Output output, int first, int count, const Scratch& scratch) const {
    WinogradOutput rows{.tile = tile_,
                        .point_stride = sum_stride_,
                        .vectors = output.vectors,
                        .weight_scales = std::exchange(output.scale, nullptr),
                        .rows = scratch.rows,
                        .row_stride = row_sums()};
    for (int i = 0; i < count; i += rows.tiles) {
      const int y = (first + i) / across_ * tile_;
      const int x = (first + i) % across_ * tile_;
      rows.tiles = std::min({kTilesAtOnce, count - i, across_ - x / tile_});
      rows.sums = scratch.sums + Stride{i} * output.vectors * machine.lanes();
      if (op.quantization) rows.input_scales = scratch.scales + Stride{i} * points_;
      machine.lowp->winograd_output(rows);
      if (op.epilogue.pool) {
        machine.lowp->pool_sums(scratch.rows, scratch.rows + row_sums(), rows.tiles, output);
        machine.lowp->finish(scratch.rows, rows.tiles, output.at(first + i));
        continue;
      }
      const int pixels = std::min(tile_ * rows.tiles, size_.width - x);
      for (int row = 0; row < std::min(tile_, size_.height - y); ++row)
        machine.lowp->finish(scratch.rows + row * row_sums(), pixels, output.at(Stride{y + row} * size_.width + x));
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
    for (int point = 0; point < points_; ++point) {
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
  int tile_;
  int window_;
  int points_;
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
  return points_of(2) * (1 + transforms) * count_tiles(size, 2) < 9.0 * size.width * size.height;
}

std::unique_ptr<Kernel> winograd_convolution(const Machine& machine, const Step& step, bool lean) {
  if (!machine.is_lowp(step) || is_narrow(step.inputs[0])) return nullptr;
  if (!suits_winograd(machine, std::get<ops::Convolution>(step.node.op), step.inputs[0].shape)) return nullptr;
  return std::make_unique<WinogradConvolution>(machine, step, lean);
}

}  // namespace nightglass::cpu::lowp
