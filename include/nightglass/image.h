#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"

namespace nightglass {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

/// The type of one channel of one pixel. White is 255, 65535 and 1.0.
enum class Sample { uint8, uint16, float32 };

/// Distances in bytes. Any may be negative or zero.
struct Strides {
  std::ptrdiff_t row = 0;
  std::ptrdiff_t pixel = 0;
  std::ptrdiff_t channel = 0;
};

/// Marks pixels that are in the memory of a CUDA GPU. Only a model on that GPU can read them.
struct CudaMemory {
  /// The `cudaStream_t` whose work writes them. A call waits for that work. Null is the legacy default stream.
  void* stream = nullptr;
};

/// Pixels that the caller owns, and keeps alive for the call.
struct ImageView {
  const void* data = nullptr;  ///< The first channel of the top left pixel.
  int width = 0;
  int height = 0;
  int channels = 3;  ///< Grey, grey and alpha, RGB, or RGBA. Alpha is ignored.
  Sample sample = Sample::uint8;
  bool bgr = false;                  ///< Blue comes first, as in OpenCV.
  std::optional<Strides> strides{};  ///< Without them, rows of interleaved pixels follow each other with no gaps.
  std::optional<CudaMemory> cuda{};  ///< Without it, they are in host memory.
};

/// How an image is brought to a network's size.
enum class Resize {
  darknet,  ///< Corners aligned, in floats: Darknet's still images.
  opencv,   ///< Centres aligned, rounded to bytes: Darknet's video, and OpenCV's importer.
};

struct ReadOptions {
  bool ignore_exif = false;  ///< Keep the pixels as stored, whichever way up the camera was.
  /// Refuse a picture whose header claims more, before anything is decoded. There is always a limit of 2^28.
  std::optional<std::int64_t> max_pixels{};
};

/// An immutable picture. Copies share the pixels.
class NIGHTGLASS_API Image {
 public:
  /// Reads JPEG, PNG, TIFF, WebP, BMP, PPM or PGM, going by the content and not by the name.
  static Image read(const std::filesystem::path& path, const ReadOptions& options = {});
  /// The same for a file's bytes. Errors call them `name`.
  static Image decode(std::span<const std::byte> bytes, const ReadOptions& options = {},
                      const std::string& name = "image bytes");

  /// Copies the pixels, interleaved and in RGB order.
  explicit Image(const ImageView& view);
  /// Shares pixels that `owner` keeps alive.
  Image(const ImageView& view, std::shared_ptr<const void> owner);

  /// Writes JPEG, PNG, WebP or PPM, going by the extension. The file appears whole or not at all.
  void write(const std::filesystem::path& path) const;

  int width() const { return view_.width; }
  int height() const { return view_.height; }
  /// A pipeline may leave decoding to its model's GPU. The host then decodes when the pixels are first asked for.
  const ImageView& view() const { return deferred_ ? decoded_view() : view_; }
  operator const ImageView&() const { return view(); }  // NOLINT(google-explicit-constructor): as string to string_view

 private:
  friend class DeferredPixels;
  Image() = default;
  const ImageView& decoded_view() const;

  ImageView view_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<class DeferredPixels> deferred_;
};

/// The bytes of a JPEG file. `quality` is 1 to 100.
NIGHTGLASS_API std::vector<std::byte> to_jpeg(const ImageView& image, int quality = 80);

/// One of Darknet's boxes, in the pixels of an image of this size.
inline Box to_pixels(const CenterBox& box, Size image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  return {(box.x - box.width / 2) * width, (box.y - box.height / 2) * height, box.width * width, box.height * height};
}

inline CenterBox to_fractions(const Box& box, Size image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  return {(box.left + box.width / 2) / width, (box.top + box.height / 2) / height, box.width / width,
          box.height / height};
}

/// The part of the box that lies in an image of this size. None if that is less than a pixel wide or high.
NIGHTGLASS_API std::optional<Box> clip(const Box& box, Size image);

/// An 8-bit RGB copy of the pixels in the box. Of a box outside the image, the nearest pixels.
NIGHTGLASS_API Image crop(const ImageView& image, const Box& box);

/// An 8-bit RGB copy of the image with labelled boxes.
NIGHTGLASS_API Image draw(const ImageView& image, std::span<const Detection> detections);

}  // namespace nightglass
