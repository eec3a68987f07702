#include "train/canvas.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "media/frame.h"
#include "media/raster.h"
#include "train/canvas_rows.h"

namespace nightglass {
namespace {

std::uint8_t to_byte(float value) {
  return static_cast<std::uint8_t>(std::clamp(value, 0.F, 255.F) + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
}

/// The two of `extent` pixels that lie round a position. The outermost reach half a pixel further.
ops::Tap tap_at(float position, int extent) {
  if (!(position >= -0.5F && position <= static_cast<float>(extent) - 0.5F)) return {};
  const int first = std::min(static_cast<int>(position), extent - 1);
  return {first, std::min(first + 1, extent - 1), std::max(position - static_cast<float>(first), 0.F)};
}

bool is_outside(const ops::Tap& tap) {
  return tap.first == ops::Tap::kOutside;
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
  if (across.y == 0 && down.x == 0) return paint_upright(area, source, projection);
  for (int y = area.top; y < area.bottom; ++y) {
    for (int x = area.left; x < area.right; ++x) {
      const auto [u, v] = Projection::Point{static_cast<float>(x), static_cast<float>(y)};
      const ops::Tap column = tap_at(origin.x + u * across.x + v * down.x, source.size.width);
      const ops::Tap line = tap_at(origin.y + u * across.y + v * down.y, source.size.height);
      for (int c = 0; c < channels_; ++c) {
        const auto along = [&](int at) {
          const std::uint8_t* bytes = source.row(at) + c;
          return ops::blend(bytes[column.first * channels_], bytes[column.second * channels_], column.weight);
        };
        row(c, y)[x] = is_outside(column) || is_outside(line)
                           ? source.mean[c]
                           : ops::blend(along(line.first), along(line.second), line.weight);
      }
    }
  }
}

/// Without a turn, a row is a blend of two of the source's, and all rows take the same columns of theirs.
void TrainingCanvas::paint_upright(const Rectangle& area, const SourceImage& source, const Projection& projection) {
  // The mean colour is one more pixel after the row's last.
  const int beyond = source.size.width * channels_;
  std::vector<float> blended(beyond);
  blended.insert(blended.end(), source.mean.begin(), source.mean.end());
  std::vector<std::int32_t> firsts;
  std::vector<std::int32_t> seconds;
  std::vector<float> weights;
  int begin = beyond;
  int end = 0;
  for (int x = area.left; x < area.right; ++x) {
    const ops::Tap tap = tap_at(projection.origin.x + static_cast<float>(x) * projection.across.x, source.size.width);
    firsts.push_back(is_outside(tap) ? beyond : tap.first * channels_);
    seconds.push_back(is_outside(tap) ? beyond : tap.second * channels_);
    weights.push_back(tap.weight);
    if (is_outside(tap)) continue;
    begin = std::min(begin, firsts.back());
    end = std::max(end, seconds.back() + channels_);
  }

  const canvas_rows::Routines& routines = canvas_rows::routines();
  for (int y = area.top; y < area.bottom; ++y) {
    const ops::Tap line = tap_at(projection.origin.y + static_cast<float>(y) * projection.down.y, source.size.height);
    if (is_outside(line) || begin >= end) {
      for (int c = 0; c < channels_; ++c) std::fill(row(c, y) + area.left, row(c, y) + area.right, source.mean[c]);
      continue;
    }
    routines.blend(end - begin, source.row(line.first) + begin, source.row(line.second) + begin, line.weight,
                   &blended[begin]);
    for (int c = 0; c < channels_; ++c)
      routines.resample(weights.size(), &blended[c], firsts.data(), seconds.data(), weights.data(),
                        row(c, y) + area.left);
  }
}

void TrainingCanvas::recolour(const Rectangle& area, const ColourChange& change) {
  if (change.hue == 0 && change.saturation == 1 && change.exposure == 1) return;
  const ColourChange within_a_turn{change.hue - std::floor(change.hue), change.saturation, change.exposure};
  const int count = area.right - area.left;
  for (int y = area.top; y < area.bottom; ++y) {
    float* const first = row(0, y) + area.left;
    if (channels_ >= 3) {
      canvas_rows::routines().recolour(count, first, plane(), within_a_turn);
    } else {
      for (float& value : std::span(first, count)) value = std::min(value * change.exposure, 255.F);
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
        for (int c = 0; c < channels_; ++c) {
          float sum = 0;
          for (int i = 0, offset = -taps / 2; i < taps; ++i, ++offset) {
            const float* line = from.row(c, std::clamp(y + offset * down, area.top, area.bottom - 1));
            sum += weights[i] * line[std::clamp(x + offset * across, area.left, area.right - 1)];
          }
          to.row(c, y)[x] = sum;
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
  for (int c = 0; c < channels_; ++c) {
    for (int y = area.top; y < area.bottom; ++y) {
      for (float& value : std::span(row(c, y) + area.left, area.right - area.left))
        value = std::clamp(value + deviation * static_cast<float>(random.normal(position++)), 0.F, 255.F);
    }
  }
}

void TrainingCanvas::average_with(const TrainingCanvas& other) {
  std::ranges::transform(values_, other.values_, values_.begin(), [](float a, float b) { return (a + b) / 2; });
}

Image TrainingCanvas::finish() const {
  Raster raster(size_, channels_);
  std::uint8_t* bytes = raster.row(0);
  if (channels_ == 3) {
    canvas_rows::routines().to_rgb(plane(), values_.data(), plane(), bytes);
  } else {
    for (std::size_t i = 0; i < plane(); ++i) {
      for (int c = 0; c < channels_; ++c) *bytes++ = to_byte(values_[c * plane() + i]);
    }
  }
  return std::move(raster).finish();
}

}  // namespace nightglass
