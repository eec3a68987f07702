#include "backend/cpu/lowp/panels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "backend/stored_weights.h"

namespace nightglass::cpu::lowp {

Pixels pixels_of(const DeviceTensor& tensor, int image) {
  const Layout& layout = tensor.layout;
  const auto bytes = static_cast<Stride>(element_bytes(layout.type));
  return {tensor.address.as<std::byte>() + layout.index(image, 0, 0, 0) * bytes, layout.pixel_stride * bytes,
          layout.block_stride * bytes, layout.type, layout.quantization};
}

Panels::Panels(const Machine& machine, const ops::Convolution& op, int words, int matrices)
    : multiplier_(*machine.multiplier),
      op_(op),
      lanes_(machine.lanes()),
      panel_vectors_(machine.microkernels.panel_vectors),
      blocks_(ceil_div(op.filters, lanes_)),
      words_(words),
      matrices_(matrices) {}

Panels::Parts Panels::parts(Address stored, int panel) const {
  const Stride filters = Stride{vectors(panel)} * lanes_;
  float* const first = stored.as<float>() + panel * panel_vectors_ * block_words();
  return {first, first + filters, first + (1 + matrices_) * filters, first + (1 + 2 * matrices_) * filters};
}

Gemm Panels::gemm(Address stored, int panel, int pixels, int matrix) const {
  const Stride filters = Stride{vectors(panel)} * lanes_;
  const Parts part = parts(stored, panel);
  const float* const weights = part.weights + matrix * words_ * filters;
  const Stride step = ceil_div(filters * kWordBytes, ceil_div(pixels, multiplier_.tile_pixels()));
  return {.weights = weights,
          .vectors = vectors(panel),
          .start = part.starts + matrix * filters,
          .upcoming = reinterpret_cast<const std::byte*>(weights + words_ * filters),
          .upcoming_step = multiplier_.is_amx ? step : lesser(step, kLineFloats * kWordBytes)};
}

Output Panels::output(Address stored, int panel, const Pixels& to, const Pixels& residual) const {
  const Parts part = parts(stored, panel);
  const int block = panel * panel_vectors_;
  return {vectors(panel), op_.quantization ? part.scales : nullptr, part.bias, op_.epilogue, residual.at(0, block),
          to.at(0, block)};
}

void Panels::store(Address stored, int filter, int matrix, std::span<const float> weights, float scale,
                   ops::Quantization input) const {
  const int panel = filter / (panel_vectors_ * lanes_);
  const int column = filter % (panel_vectors_ * lanes_);
  const Stride filters = Stride{vectors(panel)} * lanes_;
  const Parts part = parts(stored, panel);
  const Stride word_stride = multiplier_.is_amx ? lanes_ : filters;
  float* to = part.weights + matrix * words_ * filters +
              (multiplier_.is_amx ? Stride{column / lanes_} * words_ * lanes_ + column % lanes_ : column);

  std::int32_t total = 0;
  // A run at a time, which the compiler can convert as vectors.
  constexpr int kRunWords = 64;
  const auto convert = [&]<class T>(T /*type*/, auto stored_as) {
    constexpr int kInWord = kWordBytes / sizeof(T);
    std::array<T, std::size_t{kRunWords} * kInWord> run;
    for (int first = 0; first < words_; first += kRunWords) {
      const int words = lesser(kRunWords, words_ - first);
      std::ranges::transform(weights.subspan(first * kInWord, words * kInWord), run.begin(), stored_as);
      for (int word = 0; word < words; ++word, to += word_stride) std::memcpy(to, &run[word * kInWord], kWordBytes);
      if constexpr (sizeof(T) == 1) total = std::accumulate(run.begin(), run.begin() + words * kInWord, total);
    }
  };
  if (multiplier_.type == ElementType::uint8) {
    convert(std::int8_t{}, [inverse = 1 / scale](float weight) { return ops::weight_level(weight, inverse); });
  } else {
    convert(std::uint16_t{}, [](float weight) { return to_bfloat16(flush_tiny(weight)); });
  }
  // Sums wrap round, so this takes the zero point out again however large it is.
  const auto start =
      static_cast<std::uint32_t>(total) * static_cast<std::uint32_t>(multiplier_.input_bias - input.zero_point);
  std::memcpy(part.starts + matrix * filters + column, &start, kWordBytes);
  part.scales[matrix * filters + column] = scale * input.scale;
}

void Panels::store_bias(Address stored, const FilterBlock& filters) const {
  float* const to = parts(stored, filters.block / panel_vectors_).bias + filters.block % panel_vectors_ * lanes_;
  std::fill(std::copy_n(filters.biases + filters.first, filters.count, to), to + lanes_, 0.F);
}

void Panels::store(Address stored, const FilterBlock& filters, FunctionRef<Stride(int tap)> position) const {
  store_bias(stored, filters);
  std::vector<float> weights(depth());
  for (int lane = 0; lane < lanes_; ++lane) {
    const int filter = filters.first + lane;
    if (lane == filters.count) std::ranges::fill(weights, 0);
    for (int tap = 0; tap < filters.taps() && lane < filters.count; ++tap) {
      const ops::FilterWeights place = filters.place(filter);
      float* const to = weights.data() + position(tap);
      for (int c = 0; c < filters.channels; ++c) to[c] = filters.kernel[ops::weight_index(place, c, tap)];
    }
    store(stored, filter, 0, weights, op_.quantization && lane < filters.count ? filters.scales[filter] : 1,
          op_.quantization);
  }
}

int chunk_pixels(const Machine& machine) {
  constexpr int kAmxChunk = 32;
  constexpr int kVectorChunk = 48;
  return machine.multiplier->is_amx ? kAmxChunk : kVectorChunk;
}

}  // namespace nightglass::cpu::lowp
