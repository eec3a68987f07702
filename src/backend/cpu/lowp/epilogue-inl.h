// From sums to tensors, and from one type to another, for one instruction set. Only microkernels.cc includes this.

HWY_BEFORE_NAMESPACE();
namespace nightglass::cpu::HWY_NAMESPACE {
namespace {

/// value = stored·factor + shift, or the other way round.
struct Affine {
  float factor = 1;
  float shift = 0;

  Affine then(const Affine& next) const { return {factor * next.factor, shift * next.factor + next.shift}; }
};

Affine from_stored(const lowp::Pixels& pixels) {
  const auto [scale, zero_point] = pixels.quantization;
  return pixels.type == ElementType::uint8 ? Affine{scale, -static_cast<float>(zero_point) * scale} : Affine{};
}

Affine to_stored(const lowp::Pixels& pixels) {
  const auto [scale, zero_point] = pixels.quantization;
  return pixels.type == ElementType::uint8 ? Affine{1 / scale, static_cast<float>(zero_point)} : Affine{};
}

/// Between channels-last pixels of one type.
void copy_pixels(lowp::Pixels from, lowp::Pixels to, int pixels, int blocks) {
  constexpr Stride kVectorBytes = kLanes * lowp::kWordBytes;
  const Stride bytes = blocks * from.block;
  if (from.pixel == bytes && to.pixel == bytes) return void(std::memcpy(to.data, from.data, pixels * bytes));
  for (; pixels > 0; --pixels, from.data += from.pixel, to.data += to.pixel) {
    Stride at = 0;
    for (; at + kVectorBytes <= bytes; at += kVectorBytes) {
      std::memcpy(to.data + at, from.data + at, kVectorBytes);
    }
    for (; at < bytes; at += kLanes) std::memcpy(to.data + at, from.data + at, kLanes);
  }
}

template <class From, class To, bool kSingle>
void transfer_as(lowp::Pixels from, lowp::Pixels to, int pixels, int blocks, int count, Stride stride) {
  const Affine map = from_stored(from).then(to_stored(to));
  const Vector factor = all(map.factor);
  const Vector shift = all(map.shift);
  const auto value = [&](const std::byte* first) HWY_ATTR {
    Vector largest = From::read(first);
    for (int i = 1; !kSingle && i < count; ++i) largest = hn::Max(largest, From::read(first + i * stride));
    return hn::MulAdd(largest, factor, shift);
  };
  // A few pixels at a time, so that a channels-last side stays in the first-level cache from block to block.
  constexpr int kRun = 32;
  for (; pixels > 0; pixels -= kRun, from.data += kRun * from.pixel, to.data += kRun * to.pixel) {
    // The last block first, since its padding may lie over the next pixel.
    for (int block = (blocks - 1) / 2 * 2; block >= 0; block -= 2) {
      const std::byte* in = from.data + block * from.block;
      std::byte* out = to.data + block * to.block;
      if (block + 1 == blocks) {
        for (int i = lesser(pixels, kRun); i > 0; --i, in += from.pixel, out += to.pixel) To::write(value(in), out);
      } else {
        for (int i = lesser(pixels, kRun); i > 0; --i, in += from.pixel, out += to.pixel) {
          To::write(value(in), value(in + from.block), out, to.block);
        }
      }
    }
  }
}

void transfer(const lowp::Pixels& from, const lowp::Pixels& to, int pixels, int blocks, int count, Stride stride) {
  if (count == 1 && from.type == to.type && from.type != ElementType::float32)
    return copy_pixels(from, to, pixels, blocks);
  with_stored(from.type, [&]<class From>(From) HWY_ATTR {
    with_stored(to.type, [&]<class To>(To) HWY_ATTR {
      (count == 1 ? transfer_as<From, To, true> : transfer_as<From, To, false>)(from, to, pixels, blocks, count,
                                                                                stride);
    });
  });
}

void pool_sums(float* top, const float* bottom, int pooled_pixels, const lowp::Output& output) {
  const Stride row = Stride{output.vectors} * kLanes;
  const auto pool = [&](auto tag) HWY_ATTR {
    const auto larger = [&](const float* left) HWY_ATTR {
      return hn::Max(hn::BitCast(tag, load(left)), hn::BitCast(tag, load(left + row)));
    };
    for (Stride to = 0; to < pooled_pixels * row; to += row) {
      for (Stride i = 0; i < row; i += kLanes) {
        store(hn::BitCast(kFloats, hn::Max(larger(top + 2 * to + i), larger(bottom + 2 * to + i))), top + to + i);
      }
    }
  };
  output.scale != nullptr ? pool(kSums) : pool(kFloats);
}

template <bool kIntegers>
HWY_INLINE Vector load_sum(const float* from) {
  return kIntegers ? hn::ConvertTo(kFloats, as_integers(load(from))) : load(from);
}

// These two take one vector of filters from its sums to its stored values.

/// Scale, bias, a rectifier and the output's own scale, as the larger of two lines.
template <bool kIntegers>
struct Rectified {
  Vector factor, shift, low_factor, low_shift;

  HWY_INLINE Rectified(const lowp::Output& output, int vector, Affine map) {
    const float slope = Rectifier(output.epilogue.activation).slope;
    const Vector bias = load(output.bias + vector * kLanes);
    factor = (kIntegers ? load(output.scale + vector * kLanes) : all(1)) * all(map.factor);
    shift = mul_add(map.factor, bias, all(map.shift));
    low_factor = factor * all(slope);
    low_shift = mul_add(map.factor * slope, bias, all(map.shift));
  }

  HWY_INLINE Vector operator()(const float* from) const {
    const Vector sum = load_sum<kIntegers>(from);
    return hn::Max(hn::MulAdd(sum, low_factor, low_shift), hn::MulAdd(sum, factor, shift));
  }
};

/// With mish or swish.
template <bool kIntegers, bool kMish>
struct Gated {
  Vector scale, bias, factor, shift;

  HWY_INLINE Gated(const lowp::Output& output, int vector, Affine map)
      : scale(kIntegers ? load(output.scale + vector * kLanes) : all(1)),
        bias(load(output.bias + vector * kLanes)),
        factor(all(map.factor)),
        shift(all(map.shift)) {}

  HWY_INLINE Vector operator()(const float* from) const {
    return hn::MulAdd(rough_gate<kMish>(hn::MulAdd(load_sum<kIntegers>(from), scale, bias)), factor, shift);
  }
};

template <class To, class Activated, bool kAdds>
void store_sums(const float* sums, int pixels, const lowp::Output& output, const lowp::Pixels& to) {
  const Stride row = Stride{output.vectors} * kLanes;
  const Stride pixel = to.pixel;
  const Stride block = to.block;
  const lowp::Pixels& residual = output.residual;
  const Stride added_pixel = residual.pixel;
  const Stride added_block = residual.block;
  const Affine stored = to_stored(to);
  const Affine added = kAdds ? from_stored(residual).then(stored) : stored;
  const Affine map{stored.factor, added.shift};
  const Vector added_factor = all(added.factor);
  const auto plus = [&](Vector value, const std::byte* in) HWY_ATTR {
    if constexpr (kAdds) return hn::MulAdd(To::read(in), added_factor, value);
    return value;
  };
  for (int v = 0; v < output.vectors; v += 2) {
    const Activated first(output, v, map);
    const float* from = sums + v * kLanes;
    const float* const end = from + pixels * row;
    const std::byte* in = residual.data + v * added_block;
    std::byte* out = to.data + v * block;
    if (v + 1 == output.vectors) {
      for (; from != end; from += row, in += added_pixel, out += pixel) To::write(plus(first(from), in), out);
    } else {
      const Activated second(output, v + 1, map);
      for (; from != end; from += row, in += added_pixel, out += pixel)
        To::write(plus(first(from), in), plus(second(from + kLanes), in + added_block), out, block);
    }
  }
}

/// With kAdds, the residual has the type of `to`.
template <class To, bool kIntegers, bool kAdds>
void activate_sums(const float* sums, int pixels, const lowp::Output& output, const lowp::Pixels& to) {
  const ops::Activation activation = output.epilogue.activation;
  if (activation == ops::Activation::mish)
    return store_sums<To, Gated<kIntegers, true>, kAdds>(sums, pixels, output, to);
  if (activation == ops::Activation::swish)
    return store_sums<To, Gated<kIntegers, false>, kAdds>(sums, pixels, output, to);
  store_sums<To, Rectified<kIntegers>, kAdds>(sums, pixels, output, to);
}

template <class From>
void add_residual(float* values, int pixels, int vectors, lowp::Pixels from) {
  const Affine map = from_stored(from);
  const Stride row = Stride{vectors} * kLanes;
  for (int v = 0; v < vectors; ++v) {
    const std::byte* in = from.data + v * from.block;
    for (float* value = values + v * kLanes; value < values + pixels * row; value += row, in += from.pixel) {
      store(load(value) + mul_add(map.factor, From::read(in), all(map.shift)), value);
    }
  }
}

void finish(float* sums, int pixels, const lowp::Output& output) {
  const ops::Epilogue& epilogue = output.epilogue;
  const bool is_fused = Rectifier(epilogue.activation).is_all || epilogue.activation == ops::Activation::mish ||
                        epilogue.activation == ops::Activation::swish;
  constexpr Stride kBlock = kLanes * lowp::kWordBytes;
  const lowp::Pixels in_place{reinterpret_cast<std::byte*>(sums), output.vectors * kBlock, kBlock};
  const bool adds = is_fused && epilogue.residual && epilogue.after_residual == ops::Activation::linear &&
                    output.residual.type == output.to.type;
  const bool is_one_pass = is_fused && (adds || !epilogue.residual);
  const lowp::Pixels& to = is_one_pass ? output.to : in_place;
  with_stored(to.type, [&]<class To>(To) HWY_ATTR {
    if (output.scale != nullptr)
      return (adds ? activate_sums<To, true, true> : activate_sums<To, true, false>)(sums, pixels, output, to);
    (adds ? activate_sums<To, false, true> : activate_sums<To, false, false>)(sums, pixels, output, to);
  });
  if (is_one_pass) return;

  const Stride count = Stride{pixels} * output.vectors;
  if (!is_fused) activate(epilogue.activation, sums, sums, count);
  if (epilogue.residual) {
    with_stored(output.residual.type,
                [&]<class From>(From) HWY_ATTR { add_residual<From>(sums, pixels, output.vectors, output.residual); });
    activate(epilogue.after_residual, sums, sums, count);
  }
  transfer(in_place, output.to, pixels, output.vectors, 1, 0);
}

}  // namespace
}  // namespace nightglass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
