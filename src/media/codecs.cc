#include "media/codecs.h"

#include <cstring>

#include "base/errors.h"
#include "base/limits.h"

namespace nightglass {

void EncodedImage::fail_cut_short() const {
  fail<InputError>(
      "{}: is cut short: the {} data ends after {} bytes, before the picture is complete. "
      "Copy or download it again",
      source.name(), format, source.size());
}

void EncodedImage::fail_damaged(std::string_view reason) const {
  fail<InputError>("{}: is a damaged {} image: {}. Copy or download it again", source.name(), format, reason);
}

void EncodedImage::fail_unsupported(std::string_view feature) const {
  fail<InputError>("{}: is a {} image with {}, which is not supported. Convert it to a plain PNG or JPEG",
                   source.name(), format, feature);
}

Size EncodedImage::checked_size(std::int64_t width, std::int64_t height, int channels) const {
  if (width < 1 || height < 1) fail_damaged(fmt::format("its size is {}x{}", width, height));
  // A pixel of many channels counts as several.
  static_assert(4 * limits::kImagePixels <= limits::kTensorElements);
  const std::int64_t most = 4 * max_pixels / greater(channels, 4);
  if (width > most / height) {
    fail<TooManyPixels>("{}: has {}x{} pixels, and the limit is {}. Scale it down, or split it into tiles",
                        source.name(), width, height, most);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void EncodedImage::reserve(Size size, std::size_t pixel_bytes) const {
  if (lease != nullptr) lease->reserve(pixel_bytes * size.width * size.height);
}

std::uint32_t EncodedImage::little_endian(std::uint64_t offset, int length) const {
  if (offset + length > bytes.size()) fail_cut_short();
  std::uint32_t value = 0;
  for (int i = length - 1; i >= 0; --i) value = value << 8 | bytes[offset + i];
  return value;
}

bool has_text(std::span<const std::uint8_t> bytes, std::uint64_t offset, std::string_view text) {
  return offset + text.size() <= bytes.size() && std::memcmp(bytes.data() + offset, text.data(), text.size()) == 0;
}

}  // namespace nightglass
