#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "media/pixel_budget.h"
#include "media/raster.h"
#include "nightglass/error.h"
#include "nightglass/image.h"
#include "ops/coded_picture.h"

// Each file format has a source file of its own. None keeps any state, so any thread may call them.
namespace nightglass {

class TooManyPixels : public InputError {
 public:
  using InputError::InputError;
};

/// An image file, and the errors that all decoders share.
struct EncodedImage {
  const InputFile& source;
  std::string_view format;
  std::span<const std::uint8_t> bytes;  ///< Empty for TIFF, which reads the parts that it needs.
  std::int64_t max_pixels;
  PixelLease* lease = nullptr;

  [[noreturn]] void fail_cut_short() const;
  [[noreturn]] void fail_damaged(std::string_view reason) const;
  /// `feature` completes "is a PNG image with ...".
  [[noreturn]] void fail_unsupported(std::string_view feature) const;
  /// Checks what a header claims against the limits, before anything is allocated for it.
  Size checked_size(std::int64_t width, std::int64_t height, int channels = 4) const;
  /// Waits for room in the budget, if there is a lease. `pixel_bytes` is the most that decoding holds for each pixel.
  void reserve(Size size, std::size_t pixel_bytes) const;

  /// An unsigned number of up to four bytes. Throws if the file ends first.
  std::uint32_t little_endian(std::uint64_t offset, int length) const;
};

/// Orientations are EXIF's numbers from 1 to 8.
inline constexpr int kUpright = 1;

/// Pixels as the file stores them.
struct DecodedImage {
  Image image;
  int orientation = kUpright;
};

DecodedImage decode_bmp(const EncodedImage& file);
DecodedImage decode_jpeg(const EncodedImage& file);
DecodedImage decode_png(const EncodedImage& file);
DecodedImage decode_pnm(const EncodedImage& file);
DecodedImage decode_tiff(const EncodedImage& file);
DecodedImage decode_webp(const EncodedImage& file);

// The library behind each decoder, with its version. One that cannot be loaded throws Error.
std::string jpeg_library();
std::string png_library();
std::string tiff_library();
std::string webp_library();

/// For `read_coded_jpeg`, so that 32 bits count a file's bits.
inline constexpr std::size_t kMostCodedBytes = 64 << 20;
/// A JPEG in the form that a device decodes, which points into the file.
/// None for other kinds, and for those with faults that show at once.
std::optional<CodedPicture> read_coded_jpeg(const EncodedImage& file);

// These take 8-bit RGB, and throw an OutputError that gives the reason alone.
std::vector<std::uint8_t> encode_jpeg(Raster& rgb, int quality);
std::vector<std::uint8_t> encode_png(Raster& rgb);
std::vector<std::uint8_t> encode_ppm(Raster& rgb);
std::vector<std::uint8_t> encode_webp(Raster& rgb);

inline constexpr int kLossyQuality = 92;
inline constexpr std::string_view kExifSignature{"Exif\0\0", 6};

/// Whether a file's first bytes are those of a container that holds video.
bool starts_as_video(std::string_view head);

bool has_text(std::span<const std::uint8_t> bytes, std::uint64_t offset, std::string_view text);

/// The orientation in a block of EXIF data. A block that is damaged or silent about it leaves the picture upright.
int exif_orientation(std::span<const std::uint8_t> exif);

/// The picture as it is meant to be seen. Numbers out of range mean upright, as they do to every viewer.
Image turn_upright(const Image& stored, int orientation);

}  // namespace nightglass
