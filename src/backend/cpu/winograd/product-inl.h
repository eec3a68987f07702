// The products of Winograd's algorithm, for one instruction set. Only microkernels.cc includes this.
//
// Small maps have only a few tiles to use each weight on, so evaluating the weights must not take a pass of its own.
// The first register tile does it on the way, and leaves them for the others.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// Their sums leave registers for the weights, an input and the node.
constexpr int kWinogradTiles = kHas32Registers ? 13 : 6;

template <int kTiles, int kDegree>
void multiply_register_tile(WinogradProduct& product, const float* constant, int first_tile) {
  constexpr int kVectors = kWinogradVectors;
  constexpr Stride kRow = kVectors * kLanes;
  const Stride block = product.block;
  const Stride first = Stride{first_tile} * kLanes;
  Vectors<std::max(1, kVectors * kTiles)> sums;
  NG_UNROLL for (Vector& sum : sums) sum = all(0);

  const Vector node = all(product.node);
  const std::array<const float*, 3> terms{constant, product.terms[1], product.terms[2]};
  float* const evaluated = product.evaluated;
  const Stride upcoming_step = product.upcoming_step;
  const float* upcoming = product.upcoming;
  const float* input = product.input + first;
  for (Stride at = 0, end = product.blocks * kLanes * kRow; at < end; input += block) {
    HWY_UNROLL(1)
    for (int k = 0; k < kLanes; ++k, at += kRow) {
      __builtin_prefetch(std::exchange(upcoming, upcoming + upcoming_step), 0, 2);
      Vectors<kVectors> filters;
      NG_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Stride i = at + v * kLanes;
        filters[v] = load(terms[kDegree] + i);
        NG_UNROLL for (int d = kDegree - 1; d >= 0; --d) filters[v] = hn::MulAdd(filters[v], node, load(terms[d] + i));
        if constexpr (kDegree > 0) store(filters[v], evaluated + i);
      }
      NG_UNROLL for (int t = 0; t < kTiles; ++t) {
        const Vector value = all(input[t * kLanes + k]);
        NG_UNROLL for (int v = 0; v < kVectors; ++v) {
          Vector& sum = sums[v * kTiles + t];
          sum = hn::MulAdd(value, filters[v], sum);
        }
      }
    }
  }
  product.upcoming = upcoming;

  // Added last, the earlier slabs' sums have time to arrive, and the rounding errors stay those of short sums.
  const bool adds = product.adds;
  NG_UNROLL for (int v = 0; v < kVectors; ++v) {
    float* const to = afresh(product.sums + first + v * block);
    if (adds) {
      NG_UNROLL for (int t = 0; t < kTiles; ++t) sums[v * kTiles + t] += load(to + t * kLanes);
    }
    NG_UNROLL for (int t = 0; t < kTiles; ++t) store(sums[v * kTiles + t], to + t * kLanes);
  }
}

template <int... kTiles>
auto register_tile(int tiles, int degree, std::integer_sequence<int, kTiles...> /*counts*/) {
  static constexpr std::array kByTiles{std::array{multiply_register_tile<kTiles, 0>, multiply_register_tile<kTiles, 1>,
                                                  multiply_register_tile<kTiles, 2>}...};
  return kByTiles[tiles][degree];
}

void winograd_product(WinogradProduct& product) {
  constexpr std::make_integer_sequence<int, kWinogradTiles + 1> kCounts;
  const float* constant = product.terms[0];
  int degree = product.degree;
  int groups = greater(1, ceil_div(product.tiles, kWinogradTiles));
  for (int first = 0, tiles = 0; groups > 0; first += tiles, --groups) {
    tiles = (product.tiles - first) / groups;
    register_tile(tiles, degree, kCounts)(product, constant, first);
    if (std::exchange(degree, 0) > 0) constant = product.evaluated;
  }
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
