#include "train/canvas.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "media/frame.h"
#include "media/raster.h"
#include "train/canvas_rows.h"

namespace nightglass {
namespace {

/// Gives what ops::painted does, a row at a time. A row has a plane for each channel, so that its loops are vectorised.
class RowPainter {
 public:
  explicit RowPainter(const ops::Patch& patch)
      : patch_(patch), picture_(patch.picture), width_(patch.area.width()), blended_(picture_.mean, picture_.mean + 4) {
    if (is_upright()) find_columns();
  }

  std::size_t row_values() const { return width_ * picture_.channels; }

  void paint(int y, float* row) {
    if (!is_upright()) return paint_turned(y, row);
    sample_upright(y, row);
    if (patch_.colour.is_none()) return;
    if (picture_.channels >= 3) return routines_.recolour(width_, row, patch_.colour);
    for (float& value : std::span(row, width_)) value = ops::exposed(value, patch_.colour.exposure);
  }

 private:
  bool is_upright() const { return patch_.projection.across.y == 0 && patch_.projection.down.x == 0; }

  void paint_turned(int y, float* row) const {
    for (std::size_t i = 0; i < width_; ++i) {
      const ops::Colour colour = ops::painted(patch_, patch_.area.left + static_cast<int>(i), y);
      for (int c = 0; c < picture_.channels; ++c) row[c * width_ + i] = colour.values[c];
    }
  }

  /// Without a turn, a row is a blend of two of the picture's, and all rows take the same columns of theirs.
  void find_columns() {
    const auto place_of = [&](int column) { return column < 0 ? 0 : kFirstPixel + column * picture_.channels; };
    for (int x = patch_.area.left; x < patch_.area.right; ++x) {
      const ops::Tap tap = ops::tap_at(patch_.projection.at(x, 0).x, picture_.size.width);
      firsts_.push_back(place_of(tap.first));
      seconds_.push_back(place_of(tap.second));
      weights_.push_back(tap.weight);
      if (tap.first == ops::Tap::kOutside) continue;
      begin_ = std::min(begin_, tap.first);
      end_ = std::max(end_, tap.second + 1);
    }
    blended_.resize(place_of(end_));
  }

  void sample_upright(int y, float* row) {
    const int channels = picture_.channels;
    const ops::Tap line = ops::tap_at(patch_.projection.at(0, y).y, picture_.size.height);
    if (line.first == ops::Tap::kOutside || begin_ >= end_) {
      for (int c = 0; c < channels; ++c) std::fill_n(row + c * width_, width_, picture_.mean[c]);
      return;
    }
    routines_.blend(static_cast<std::size_t>(end_ - begin_) * channels, picture_.at(begin_, line.first),
                    picture_.at(begin_, line.second), line.weight, &blended_[kFirstPixel + begin_ * channels]);
    for (int c = 0; c < channels; ++c)
      routines_.resample(width_, &blended_[c], firsts_.data(), seconds_.data(), weights_.data(), row + c * width_);
  }

  static constexpr int kFirstPixel = ops::kMostPictureChannels;

  const canvas_rows::Routines& routines_ = canvas_rows::routines();
  const ops::Patch& patch_;
  const ops::Picture& picture_;
  std::size_t width_;
  std::vector<float> blended_;  // the mean colour, and from kFirstPixel on the picture's row
  std::vector<std::int32_t> firsts_;
  std::vector<std::int32_t> seconds_;
  std::vector<float> weights_;
  int begin_ = picture_.size.width;  // of the columns that are read
  int end_ = 0;
};

void add_weighted(std::span<float> sums, const float* values, float weight) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weight * values[i];
}

/// `rows` are all of the patch's.
void blur_rows(const ops::Patch& patch, std::span<float> rows) {
  const ops::Blur& blur = patch.blur;
  const ops::Rectangle& area = patch.area;
  const std::size_t width = area.width();
  const int half = blur.taps / 2;
  std::vector<float> sideways(rows.size());
  std::vector<float> padded(width + blur.taps - 1);
  for (std::size_t line = 0; line < rows.size(); line += width) {
    for (int i = 0; i < std::ssize(padded); ++i) padded[i] = rows[line + std::clamp(i - half, 0, area.width() - 1)];
    for (int i = 0; i < blur.taps; ++i) add_weighted({&sideways[line], width}, &padded[i], blur.weights[i]);
  }
  std::vector<float> sums(width * patch.picture.channels);
  for (int y = 0; y < area.height(); ++y) {
    std::ranges::fill(sums, 0);
    for (int i = 0; i < blur.taps; ++i)
      add_weighted(sums, &sideways[std::clamp(y + i - half, 0, area.height() - 1) * sums.size()], blur.weights[i]);
    for (int x = 0; x < area.width(); ++x) {
      if (blur.spares(area.left + x, area.top + y)) continue;
      for (std::size_t at = x; at < sums.size(); at += width) rows[y * sums.size() + at] = sums[at];
    }
  }
}

void finish_row(const ops::Patch& patch, int y, float* row, std::uint8_t* bytes) {
  const int channels = patch.picture.channels;
  const std::size_t width = patch.area.width();
  for (int c = 0; c < channels && patch.noise.deviation > 0; ++c) {
    for (int x = 0; x < patch.area.width(); ++x) row[c * width + x] += ops::noise_at(patch, c, patch.area.left + x, y);
  }
  if (channels == 3) return canvas_rows::routines().to_rgb(width, row, bytes);
  for (std::size_t x = 0; x < width; ++x) {
    for (int c = 0; c < channels; ++c) *bytes++ = ops::to_byte(row[c * width + x]);
  }
}

/// `corner` is where the area's first pixel goes.
void paint_patch(const ops::Patch& patch, std::uint8_t* corner, std::size_t row_bytes) {
  const ops::Rectangle& area = patch.area;
  RowPainter painter(patch);
  // Only a blur needs more than one row at a time.
  const int held = patch.blur.taps > 0 ? area.height() : 1;
  std::vector<float> rows(held * painter.row_values());
  for (int first = 0; first < area.height() && !rows.empty(); first += held) {
    for (int i = 0; i < held; ++i) painter.paint(area.top + first + i, &rows[i * painter.row_values()]);
    if (patch.blur.taps > 0) blur_rows(patch, rows);
    for (int i = 0; i < held; ++i)
      finish_row(patch, area.top + first + i, &rows[i * painter.row_values()], corner + (first + i) * row_bytes);
  }
}

void read_row(const ops::Pixels& image, int y, std::span<std::uint8_t> bytes) {
  const Strides& strides = image.strides;
  if (image.sample == Sample::uint8 && strides.pixel == image.channels && strides.channel == 1) {
    std::memcpy(bytes.data(), image.data + y * strides.row, bytes.size());
    return;
  }
  const float scale = 255 / ops::white_level(image.sample);
  auto next = bytes.begin();
  for (int x = 0; x < image.size.width; ++x) {
    for (int c = 0; c < image.channels; ++c)
      *next++ = ops::to_byte(ops::clamped(scale * ops::read_sample(image, c, y, x), 0, 255));
  }
}

}  // namespace

SourceImage::SourceImage(Size size, int channels)
    : bytes_(std::size_t{1} * size.width * size.height * channels),
      picture_{.bytes = bytes_.data(), .channels = channels, .size = size, .held = {0, 0, size.width, size.height}} {}

SourceImage::SourceImage(const ImageView& image, int network_channels)
    : SourceImage(Size{image.width, image.height}, network_channels) {
  const NetworkPixels view = pixels_for_network(image, network_channels);
  std::vector<std::uint32_t> column_sums(bytes_.size() / image.height);
  for (int y = 0; y < image.height; ++y) {
    const std::span row(&bytes_[y * column_sums.size()], column_sums.size());
    read_row(view.pixels, y, row);
    std::ranges::transform(column_sums, row, column_sums.begin(), std::plus());
  }
  for (int c = 0; c < network_channels; ++c) {
    double sum = 0;
    for (std::size_t at = c; at < column_sums.size(); at += network_channels) sum += column_sums[at];
    picture_.mean[c] = static_cast<float>(sum / image.width / image.height);
  }
}

SourceImage::SourceImage(const ops::Patch& patch)
    : SourceImage(Size{patch.area.width(), patch.area.height()}, patch.picture.channels) {
  paint_patch(patch, bytes_.data(), static_cast<std::size_t>(patch.area.width()) * picture_.channels);
}

Image paint(const ops::Collage& collage) {
  const int channels = collage.patches[0].picture.channels;
  Raster raster(collage.size, channels);
  for (const ops::Patch& patch : std::span(collage.patches, collage.mixed ? 1 : collage.count))
    paint_patch(patch, raster.row(patch.area.top) + std::ptrdiff_t{patch.area.left} * channels, raster.row_bytes());
  if (collage.mixed) {
    const SourceImage other(collage.patches[1]);
    std::ranges::transform(std::span(raster.row(0), raster.bytes()), other.bytes(), raster.row(0), ops::mean_of_bytes);
  }
  return std::move(raster).finish();
}

}  // namespace nightglass
