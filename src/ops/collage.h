#pragma once

#include <cstdint>

#include "ops/derivatives.h"
#include "ops/sampling.h"

// An augmented image as a description, and the arithmetic of its pixels. Whoever paints one compiles this without
// fused multiply-adds, so that the host and a GPU reach the same bytes, and may share the work in any way.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host
namespace nightglass::ops {

inline constexpr int kMostPictureChannels = 4;

struct Rectangle {
  int left = 0;
  int top = 0;
  int right = 0;  ///< Past the last pixel.
  int bottom = 0;

  NG_PORTABLE int width() const { return right - left; }
  NG_PORTABLE int height() const { return bottom - top; }
  NG_PORTABLE bool holds(int x, int y) const { return x >= left && x < right && y >= top && y < bottom; }
};

/// Interleaved bytes with the network's channels.
struct Picture {
  const std::uint8_t* bytes = nullptr;
  bool on_device = false;
  int channels = 0;
  Size size{};
  Rectangle held{};  ///< The part that `bytes` has, with no gaps.
  float mean[kMostPictureChannels] = {};

  NG_PORTABLE const std::uint8_t* at(int x, int y) const {
    return bytes + (std::int64_t{y - held.top} * held.width() + (x - held.left)) * channels;
  }
};

/// Where a pixel of the collage lies in a picture: origin + x·across + y·down. Whole numbers are pixels' centres.
struct Projection {
  struct Point {
    float x = 0;
    float y = 0;
  };
  Point origin{};
  Point across{1, 0};
  Point down{0, 1};

  NG_PORTABLE Point at(int x, int y) const {
    const auto u = static_cast<float>(x);
    const auto v = static_cast<float>(y);
    return {origin.x + u * across.x + v * down.x, origin.y + u * across.y + v * down.y};
  }
};

struct ColourChange {
  float hue = 0;  ///< In turns, from -1 to 1.
  float saturation = 1;
  float exposure = 1;

  NG_PORTABLE bool is_none() const { return hue == 0 && saturation == 1 && exposure == 1; }
};

/// Along the rows and then down the columns, each summed from the first weight on. The area's edge is repeated.
struct Blur {
  static constexpr int kMostTaps = 255;

  int taps = 0;  ///< Odd, or 0 for none.
  int sharp_count = 0;
  const float* weights = nullptr;
  const Rectangle* sharp = nullptr;  ///< What it spares.

  NG_PORTABLE bool spares(int x, int y) const {
    for (int i = 0; i < sharp_count; ++i) {
      if (sharp[i].holds(x, y)) return true;
    }
    return false;
  }
};

struct Noise {
  float deviation = 0;
  Bits key = 0;
};

/// An area that is sampled from a picture, recoloured, blurred, given noise and rounded to bytes, in that order.
struct Patch {
  Rectangle area{};
  Picture picture{};
  Projection projection{};
  ColourChange colour{};
  Blur blur{};
  Noise noise{};
};

/// The patches tile the image, as in a mosaic. Or it is `mixed`: the mean of two that both cover it, rounded up.
struct Collage {
  static constexpr int kMostPatches = 4;

  Size size{};
  bool mixed = false;
  int count = 0;
  Patch patches[kMostPatches] = {};
};

/// The two of `extent` pixels that lie round a position. The outermost reach half a pixel further.
NG_PORTABLE Tap tap_at(float position, int extent) {
  if (!(position >= -0.5F && position <= static_cast<float>(extent) - 0.5F)) return {};
  const int first = lesser(static_cast<int>(position), extent - 1);
  return {first, lesser(first + 1, extent - 1), greater(position - static_cast<float>(first), 0.F)};
}

/// A pixel's channels, from 0 to 255.
struct Colour {
  float values[kMostPictureChannels] = {};
};

/// Bilinear: down the columns, and then across. What lies outside the picture has its mean colour.
NG_PORTABLE Colour sampled(const Picture& picture, Projection::Point point) {
  const Tap column = tap_at(point.x, picture.size.width);
  const Tap row = tap_at(point.y, picture.size.height);
  if (column.first == Tap::kOutside || row.first == Tap::kOutside)
    return {{picture.mean[0], picture.mean[1], picture.mean[2], picture.mean[3]}};
  const std::uint8_t* upper = picture.at(column.first, row.first);
  const std::uint8_t* lower = picture.at(column.first, row.second);
  const int apart = (column.second - column.first) * picture.channels;
  Colour colour;
  for (int c = 0; c < kMostPictureChannels; ++c) {
    if (c >= picture.channels) continue;
    colour.values[c] = blend(blend(upper[c], lower[c], row.weight),
                             blend(upper[apart + c], lower[apart + c], row.weight), column.weight);
  }
  return colour;
}

NG_PORTABLE float exposed(float value, float exposure) {
  return lesser(value * exposure, 255.F);
}

/// In HSV. It has no branches, so that the host's loops over it are vectorised.
NG_PORTABLE void recolour(ColourChange change, float& red, float& green, float& blue) {
  constexpr float kTiny = 1e-10F;  // keeps grey and black from dividing by zero
  const float high = greater(greater(red, green), blue);
  const float range = high - lesser(lesser(red, green), blue);
  const float value = exposed(high, change.exposure);
  const float chroma = value * lesser(range * change.saturation / greater(high, kTiny), 1.F);
  const float unless_red = high == green ? 2 * range + (blue - red) : 4 * range + (red - green);
  const float sector = high == red ? green - blue : unless_red;
  // In sixths of a turn, kept above zero.
  const float hue = sector / greater(range, kTiny) + 6 * (change.hue + 2);
  const auto channel = [&](float offset) {
    const float turned = hue + offset;
    const float k = turned - 6 * static_cast<float>(static_cast<int>(turned * (1 / 6.F)));
    return value - chroma * clamped(lesser(k, 4 - k), 0, 1);
  };
  red = channel(5);
  green = channel(3);
  blue = channel(1);
}

/// A pixel of a patch before blur and noise.
NG_PORTABLE Colour painted(const Patch& patch, int x, int y) {
  Colour colour = sampled(patch.picture, patch.projection.at(x, y));
  if (patch.colour.is_none()) return colour;
  if (patch.picture.channels >= 3) {
    recolour(patch.colour, colour.values[0], colour.values[1], colour.values[2]);
  } else {
    colour.values[0] = exposed(colour.values[0], patch.colour.exposure);
  }
  return colour;
}

/// The sum of eight random bytes is close to Gaussian and, unlike a logarithm, the same on every processor.
NG_PORTABLE float noise_at(const Patch& patch, int channel, int x, int y) {
  constexpr float kMean = 8 * 127.5F;
  constexpr float kDeviation = 209.02F;
  const Bits pixel = static_cast<Bits>(y) * static_cast<Bits>(patch.area.right) + static_cast<Bits>(x);
  Bits pairs = 0;
  for (Bits half = 0; half < 2; ++half) {
    const Bits bits = scramble(patch.noise.key + ((pixel * kMostPictureChannels + channel) * 2 + half) * 0x9E3779B9U);
    pairs += (bits & 0x00FF00FFU) + (bits >> 8 & 0x00FF00FFU);
  }
  return (static_cast<float>((pairs & 0xFFFFU) + (pairs >> 16)) - kMean) * (patch.noise.deviation / kDeviation);
}

/// For values within the range of an int.
NG_PORTABLE std::uint8_t to_byte(float value) {
  const auto rounded = static_cast<int>(value + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
  return static_cast<std::uint8_t>(lesser(greater(rounded, 0), 255));
}

NG_PORTABLE std::uint8_t mean_of_bytes(int first, int second) {
  return static_cast<std::uint8_t>((first + second + 1) / 2);
}

}  // namespace nightglass::ops
// NOLINTEND(modernize-avoid-c-arrays)
