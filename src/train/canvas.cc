#include "train/canvas.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "media/pixels.h"
#include "media/raster.h"

namespace nightglass {
namespace {

std::uint8_t to_byte(float value) {
  return static_cast<std::uint8_t>(std::clamp(value, 0.F, 255.F) + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
}

void recolour_pixel(float* rgb, const ColourChange& change) {
  const auto [r, g, b] = std::array{rgb[0], rgb[1], rgb[2]};
  const float high = std::max({r, g, b});
  const float range = high - std::min({r, g, b});
  const float value = std::min(high * change.exposure, 255.F);
  if (range <= 0) return void(std::fill_n(rgb, 3, value));

  // In sixths of a turn, kept above zero.
  const float sector = high == r ? 6 + (g - b) / range : (high == g ? 2 + (b - r) / range : 4 + (r - g) / range);
  const float hue = sector + 6 * change.hue;
  const float chroma = value * std::min(range / high * change.saturation, 1.F);
  for (int c = 0; c < 3; ++c) {
    float k = static_cast<float>(5 - 2 * c) + hue;
    k -= static_cast<float>(6 * static_cast<int>(k / 6));
    rgb[c] = value - chroma * std::clamp(std::min(k, 4 - k), 0.F, 1.F);
  }
}

/// With the deviation that OpenCV derives from the length.
std::vector<float> gaussian(int taps) {
  const int half = taps / 2;
  const float deviation = 0.3F * static_cast<float>(half - 1) + 0.8F;
  std::vector<float> weights;
  for (int i = -half; i <= half; ++i)
    weights.push_back(std::exp(-static_cast<float>(i * i) / (2 * deviation * deviation)));
  const float sum = std::accumulate(weights.begin(), weights.end(), 0.F);
  for (float& weight : weights) weight /= sum;
  return weights;
}

}  // namespace

SourceImage::SourceImage(const ImageView& image, int network_channels)
    : size{image.width, image.height},
      channels(network_channels),
      bytes(std::size_t{1} * image.width * image.height * channels) {
  const NetworkPixels view = pixels_for_network(image, channels);
  const float scale = 255 / ops::white_level(view.pixels.sample);
  for (int c = 0; c < channels; ++c) {
    std::uint64_t sum = 0;
    std::size_t at = c;
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x, at += channels)
        sum += bytes[at] = to_byte(scale * ops::read_sample(view.pixels, c, y, x));
    }
    mean.at(c) = static_cast<float>(static_cast<double>(sum) / size.width / size.height);
  }
}

TrainingCanvas::TrainingCanvas(Size size, int channels)
    : size_(size), channels_(channels), values_(std::size_t{1} * size.width * size.height * channels) {}

void TrainingCanvas::paint(const Rectangle& area, const SourceImage& source, const Projection& projection) {
  const auto [origin, across, down] = projection;
  const auto last_x = static_cast<float>(source.size.width - 1);
  const auto last_y = static_cast<float>(source.size.height - 1);
  const std::size_t row = std::size_t{1} * source.size.width * channels_;
  for (int y = area.top; y < area.bottom; ++y) {
    for (int x = area.left; x < area.right; ++x) {
      const float u = origin.x + static_cast<float>(x) * across.x + static_cast<float>(y) * down.x;
      const float v = origin.y + static_cast<float>(x) * across.y + static_cast<float>(y) * down.y;
      float* const out = at(x, y);
      if (!(u >= -0.5F && v >= -0.5F && u <= last_x + 0.5F && v <= last_y + 0.5F)) {
        std::copy_n(source.mean.begin(), channels_, out);
        continue;
      }
      const int column = std::min(static_cast<int>(u), source.size.width - 1);
      const int line = std::min(static_cast<int>(v), source.size.height - 1);
      const float right = std::max(u - static_cast<float>(column), 0.F);
      const float lower = std::max(v - static_cast<float>(line), 0.F);
      const std::uint8_t* top = &source.bytes[line * row + static_cast<std::size_t>(column) * channels_];
      const std::uint8_t* bottom = top + (line + 1 < source.size.height ? row : 0);
      const int next = column + 1 < source.size.width ? channels_ : 0;
      for (int c = 0; c < channels_; ++c) {
        out[c] =
            ops::blend(ops::blend(top[c], top[c + next], right), ops::blend(bottom[c], bottom[c + next], right), lower);
      }
    }
  }
}

void TrainingCanvas::recolour(const Rectangle& area, const ColourChange& change) {
  if (change.hue == 0 && change.saturation == 1 && change.exposure == 1) return;
  const ColourChange within_a_turn{change.hue - std::floor(change.hue), change.saturation, change.exposure};
  for (int y = area.top; y < area.bottom; ++y) {
    for (int x = area.left; x < area.right; ++x) {
      if (channels_ >= 3) {
        recolour_pixel(at(x, y), within_a_turn);
      } else {
        *at(x, y) = std::min(*at(x, y) * change.exposure, 255.F);
      }
    }
  }
}

void TrainingCanvas::blur(const Rectangle& area, int taps, std::span<const Rectangle> sharp) {
  const std::vector<float> weights = gaussian(taps);
  const auto pass = [&](TrainingCanvas& from, TrainingCanvas& to, int across, int down,
                        std::span<const Rectangle> spared) {
    for (int y = area.top; y < area.bottom; ++y) {
      for (int x = area.left; x < area.right; ++x) {
        const auto holds_it = [&](const Rectangle& r) {
          return x >= r.left && x < r.right && y >= r.top && y < r.bottom;
        };
        if (std::ranges::any_of(spared, holds_it)) continue;
        std::fill_n(to.at(x, y), channels_, 0.F);
        int offset = -taps / 2;
        for (const float weight : weights) {
          const float* pixel = from.at(std::clamp(x + offset * across, area.left, area.right - 1),
                                       std::clamp(y + offset * down, area.top, area.bottom - 1));
          for (int c = 0; c < channels_; ++c) to.at(x, y)[c] += weight * pixel[c];
          ++offset;
        }
      }
    }
  };
  TrainingCanvas sideways(size_, channels_);
  pass(*this, sideways, 1, 0, {});
  pass(sideways, *this, 0, 1, sharp);
}

void TrainingCanvas::add_noise(const Rectangle& area, float deviation, const RandomStream& random) {
  std::uint64_t position = 0;
  for (int y = area.top; y < area.bottom && area.left < area.right; ++y) {
    for (float& value : std::span(at(area.left, y), static_cast<std::size_t>(area.right - area.left) * channels_)) {
      value = std::clamp(value + deviation * static_cast<float>(random.normal(position++)), 0.F, 255.F);
    }
  }
}

void TrainingCanvas::average_with(const TrainingCanvas& other) {
  std::ranges::transform(values_, other.values_, values_.begin(), [](float a, float b) { return (a + b) / 2; });
}

Image TrainingCanvas::finish() const {
  Raster raster(size_, channels_);
  std::ranges::transform(values_, raster.row(0), to_byte);
  return std::move(raster).finish();
}

}  // namespace nightglass
