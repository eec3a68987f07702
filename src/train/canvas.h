#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "nightglass/image.h"

// The pixel work of augmentation.
namespace nightglass {

/// A decoded image as the loader keeps it: interleaved bytes with the network's channels.
struct SourceImage {
  static constexpr int kMostChannels = 4;

  Size size;
  int channels;
  std::vector<std::uint8_t> bytes;
  std::array<float, kMostChannels> mean{};

  SourceImage(const ImageView& image, int network_channels);

  const std::uint8_t* row(int y) const { return &bytes[std::size_t{1} * y * size.width * channels]; }
};

struct Rectangle {
  int left = 0;
  int top = 0;
  int right = 0;  ///< Past the last pixel.
  int bottom = 0;
};

/// Where a pixel of the canvas lies in the source: origin + x·across + y·down. Whole numbers are pixels' centres.
struct Projection {
  struct Point {
    float x = 0;
    float y = 0;
  };
  Point origin;
  Point across;
  Point down;
};

struct ColourChange {
  float hue = 0;  ///< In turns.
  float saturation = 1;
  float exposure = 1;
};

/// An augmented image in the making, in planes of floats from 0 to 255, so that its loops are vectorised.
class TrainingCanvas {
 public:
  TrainingCanvas(Size size, int channels);

  Size size() const { return size_; }

  /// Samples bilinearly. What lies outside the source gets its mean colour.
  void paint(const Rectangle& area, const SourceImage& source, const Projection& projection);
  void recolour(const Rectangle& area, const ColourChange& change);
  /// With a Gaussian of `taps` pixels, everywhere but in `sharp`.
  void blur(const Rectangle& area, int taps, std::span<const Rectangle> sharp);
  void add_noise(const Rectangle& area, float deviation, const RandomStream& random);
  void average_with(const TrainingCanvas& other);

  Image finish() const;

 private:
  std::size_t plane() const { return std::size_t{1} * size_.width * size_.height; }
  float* row(int channel, int y) { return &values_[channel * plane() + static_cast<std::size_t>(y) * size_.width]; }
  void paint_upright(const Rectangle& area, const SourceImage& source, const Projection& projection);

  Size size_;
  int channels_;
  std::vector<float> values_;
};

}  // namespace nightglass
