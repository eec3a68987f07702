// The GEMM (matmul, matrix product) behind every dense convolution, for one instruction set.
// Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// Where the next register tile begins.
struct Cursor {
  const float* input;
  float* output;
  const float* upcoming;
};

template <int kPixels, int kVectors>
HWY_INLINE void accumulate(Vectors<kPixels * kVectors>& sums, const float* input, Stride pixel, const float* weights) {
  Vectors<kVectors> filters;
  NG_UNROLL for (int v = 0; v < kVectors; ++v) filters[v] = load(weights + v * kLanes);
  NG_UNROLL for (int p = 0; p < kPixels; ++p) {
    const Vector value = all(input[p * pixel]);
    NG_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vector& sum = sums[v * kPixels + p];
      sum = hn::MulAdd(value, filters[v], sum);
    }
  }
}

/// Starts from `start`, or else from what the output holds.
template <int kPixels, int kVectors>
HWY_INLINE void begin_tile(Vectors<kPixels * kVectors>& sums, const float* start, float* output, Stride output_block) {
  if (start != nullptr) {
    NG_UNROLL for (int v = 0; v < kVectors; ++v, output += output_block) {
      NG_UNROLL for (int p = 0; p < kPixels; ++p) sums[v * kPixels + p] = load(start + v * kLanes);
      claim<kPixels>((output = afresh(output)) + 2 * kTilePixels * kLanes);
    }
  } else {
    NG_UNROLL for (int v = 0; v < kVectors; ++v, output += output_block) {
      output = afresh(output);
      NG_UNROLL for (int p = 0; p < kPixels; ++p) sums[v * kPixels + p] = load(output + p * kLanes);
    }
  }
}

template <int kPixels, int kVectors>
HWY_INLINE void end_tile(Vectors<kPixels * kVectors>& sums, float slope, float* output, Stride output_block) {
  if (slope != 1) {
    NG_UNROLL for (Vector& sum : sums) sum = rectify(sum, all(slope));
  }
  NG_UNROLL for (int v = 0; v < kVectors; ++v, output += output_block) {
    output = afresh(output);
    NG_UNROLL for (int p = 0; p < kPixels; ++p) store(sums[v * kPixels + p], output + p * kLanes);
  }
}

/// Whatever the innermost loop does not need is read from memory for each tile, which leaves the registers to that
/// loop.
template <int kPixels, int kVectors, bool kNarrow>
void multiply_tiles(const Gemm& gemm, int tiles, const float& slope, Cursor& cursor) {
  constexpr Stride kRowWeights = kVectors * kLanes;
  constexpr int kRowsAtOnce = kLanes > 1 ? 2 : 1;
  const Stride upcoming_step = lesser(kLineFloats, gemm.upcoming_step);
  const Stride pixel = kNarrow ? gemm.narrow_pixel : kLanes;
  const Stride tile_stride = gemm.input_group != 0 ? gemm.input_group : kPixels * pixel;
  const float* upcoming = cursor.upcoming;

  for (; tiles > 0; --tiles, cursor.input += tile_stride, cursor.output += kPixels * kLanes) {
    Vectors<kPixels * kVectors> sums;
    begin_tile<kPixels, kVectors>(sums, gemm.start, cursor.output, gemm.output_block);
    const float* input = cursor.input;
    const float* weights = gemm.weights;
    for (int step = gemm.steps; step > 0; --step, input += gemm.input_step) {
      if constexpr (kNarrow) {
        for (int k = 0; k < gemm.narrow_step; ++k, weights += kRowWeights) {
          accumulate<kPixels, kVectors>(sums, input + k, pixel, weights);
        }
      } else {
        __builtin_prefetch(std::exchange(upcoming, upcoming + upcoming_step), 0, 2);
        const int rows = step > 1 ? kLanes : kLanes - gemm.padding;
        // Unrolled any further, GCC runs out of registers.
        HWY_UNROLL(1)
        for (int k = 0; k < rows; k += kRowsAtOnce) {
          NG_UNROLL for (int i = 0; i < kRowsAtOnce; ++i, weights += kRowWeights) {
            accumulate<kPixels, kVectors>(sums, input + k + i, kLanes, weights);
          }
        }
      }
    }
    end_tile<kPixels, kVectors>(sums, slope, cursor.output, gemm.output_block);
  }
  cursor.upcoming = upcoming;
}

using TileFunction = void (*)(const Gemm&, int, const float&, Cursor&);

template <bool kNarrow, int... kIndices>
const TileFunction* tile_functions(std::integer_sequence<int, kIndices...> /*indices*/) {
  static constexpr std::array<TileFunction, sizeof...(kIndices)> kMicrokernels{
      multiply_tiles<kIndices % kTilePixels + 1, kIndices / kTilePixels + 1, kNarrow>...};
  return kMicrokernels.data();
}

/// By vectors, and then by pixels.
const TileFunction* tile_functions(const Gemm& gemm) {
  constexpr std::make_integer_sequence<int, kTilePixels * kPanelVectors> kShapes;
  return gemm.narrow_step > 0 ? tile_functions<true>(kShapes) : tile_functions<false>(kShapes);
}

void run_gemm(const Gemm& gemm) {
  const TileFunction* by_pixels = tile_functions(gemm) + (gemm.vectors - 1) * kTilePixels;
  const Finish* finish = gemm.finish;
  const float slope = finish != nullptr ? Rectifier(finish->epilogue.activation).slope : 1;
  const PixelGroups& groups = gemm.groups;
  Cursor cursor{gemm.input, gemm.output, gemm.upcoming};
  if (groups.larger > 0) by_pixels[groups.size](gemm, groups.larger, slope, cursor);
  by_pixels[groups.size - 1](gemm, groups.count - groups.larger, slope, cursor);

  for (int v = 0; finish != nullptr && v < gemm.vectors; ++v) {
    finish_in_place(finish->epilogue, gemm.output + v * gemm.output_block,
                    finish->residual + v * finish->residual_block, groups.pixels());
  }
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
