#include <webp/decode.h>
#include <webp/encode.h>

#include <memory>
#include <new>

#include "base/errors.h"
#include "media/codecs.h"

namespace nightglass {
namespace {

void check(VP8StatusCode status, const EncodedImage& file) {
  if (status == VP8_STATUS_OK) return;
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status == VP8_STATUS_NOT_ENOUGH_DATA || status == VP8_STATUS_SUSPENDED) file.fail_cut_short();
  file.fail_damaged("its compressed data is invalid");
}

/// After the header come chunks of a name, a length and data padded to an even length.
int orientation_of(const EncodedImage& file, std::uint64_t end) {
  for (std::uint64_t chunk = 12; chunk + 8 <= end;) {
    const std::uint64_t length = file.little_endian(chunk + 4, 4);
    if (has_text(file.bytes, chunk, "EXIF")) {
      return exif_orientation(file.bytes.subspan(chunk + 8, lesser(length, end - chunk - 8)));
    }
    chunk += 8 + round_up(length, 2);
  }
  return kUpright;
}

}  // namespace

DecodedImage decode_webp(const EncodedImage& file) {
  const std::uint64_t end = std::uint64_t{file.little_endian(4, 4)} + 8;
  if (end > file.bytes.size()) file.fail_cut_short();

  WebPDecoderConfig config{};
  if (WebPInitDecoderConfig(&config) == 0) fail<Error>("libwebp is not the version that nightglass was built with");
  check(WebPGetFeatures(file.bytes.data(), file.bytes.size(), &config.input), file);
  if (config.input.has_animation != 0) file.fail_unsupported("an animation");

  const bool alpha = config.input.has_alpha != 0;
  const Size size = file.checked_size(config.input.width, config.input.height);
  file.reserve(size, 8);  // libwebp holds a lossless picture once more
  Raster raster(size, alpha ? 4 : 3);
  config.output.colorspace = alpha ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {raster.row(0), static_cast<int>(raster.row_bytes()), raster.bytes()};
  check(WebPDecode(file.bytes.data(), file.bytes.size(), &config), file);
  return {std::move(raster).finish(), orientation_of(file, end)};
}

std::vector<std::uint8_t> encode_webp(Raster& rgb) {
  const auto [width, height] = rgb.size();
  if (greater(width, height) > WEBP_MAX_DIMENSION) {
    fail<OutputError>("the picture is {}x{}, and WebP ends at {} a side. Use PNG", width, height, WEBP_MAX_DIMENSION);
  }
  std::uint8_t* bytes = nullptr;
  const std::size_t length = WebPEncodeRGB(rgb.row(0), width, height, width * 3, kLossyQuality, &bytes);
  const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(bytes, WebPFree);
  if (length == 0) fail<OutputError>("the picture is too large for the WebP encoder or for the memory. Use PNG");
  return {bytes, bytes + length};
}

std::string webp_library() {
  const int number = WebPGetDecoderVersion();
  return fmt::format("libwebp {}.{}.{}", number >> 16, number >> 8 & 0xFF, number & 0xFF);
}

}  // namespace nightglass
