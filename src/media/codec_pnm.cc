// PGM and PPM, in their text and binary forms.

#include <cstring>
#include <limits>

#include "base/errors.h"
#include "base/strings.h"
#include "media/codecs.h"

namespace nightglass {
namespace {

class Scanner {
 public:
  explicit Scanner(const EncodedImage& file) : file_(file) {}

  std::span<const std::uint8_t> rest() const { return file_.bytes.subspan(position_); }

  /// Skips the blanks and comments before it.
  int decimal() {
    for (bool comment = false; comment || peek() == '#' || is_space(peek()); ++position_) {
      comment = (comment || peek() == '#') && peek() != '\n' && peek() != '\r';
    }
    if (!is_digit(peek())) file_.fail_damaged(fmt::format("expected a number at byte {}", position_));
    std::int64_t value = 0;
    while (!rest().empty() && is_digit(peek())) {
      value = value * 10 + (byte() - '0');
      if (value > std::numeric_limits<int>::max()) {
        file_.fail_damaged(fmt::format("the number at byte {} is too large", position_));
      }
    }
    return static_cast<int>(value);
  }

  int byte() {
    const int value = peek();
    ++position_;
    return value;
  }

 private:
  int peek() const {
    if (rest().empty()) file_.fail_cut_short();
    return rest().front();
  }

  const EncodedImage& file_;
  std::size_t position_ = 2;  // past the signature
};

}  // namespace

DecodedImage decode_pnm(const EncodedImage& file) {
  const bool binary = file.bytes[1] >= '5';
  const int channels = file.bytes[1] == '3' || file.bytes[1] == '6' ? 3 : 1;
  Scanner scanner(file);
  const int width = scanner.decimal();
  const Size size = file.checked_size(width, scanner.decimal());
  const std::uint32_t white = scanner.decimal();
  if (white < 1 || white > 65535) file.fail_damaged(fmt::format("its white level is {}; expected 1 to 65535", white));
  const std::size_t count = std::size_t{1} * size.width * size.height * channels;
  // One blank ends the header. A program that writes it in text mode on Windows makes that two.
  const std::size_t data_bytes = white > 255 ? 2 * count : count;
  if (scanner.byte() == '\r' && scanner.rest().size() == data_bytes + 1 && scanner.rest()[0] == '\n') scanner.byte();
  if (scanner.rest().size() < data_bytes) file.fail_cut_short();

  file.reserve(size, white == 255 ? channels : 2 * channels);
  // Other white levels are scaled to 16 bits, which loses nothing.
  Raster raster(size, channels, white == 255 ? Sample::uint8 : Sample::uint16);
  std::uint8_t* out = raster.row(0);
  if (binary && white == 255) {
    std::memcpy(out, scanner.rest().data(), count);
    return {std::move(raster).finish()};
  }
  for (std::size_t i = 0; i < count; ++i) {
    std::uint32_t value = binary ? scanner.byte() : scanner.decimal();
    if (binary && white > 255) value = value << 8 | scanner.byte();
    if (value > white) file.fail_damaged(fmt::format("it has the value {}, above its white level of {}", value, white));
    if (white == 255) {
      out[i] = static_cast<std::uint8_t>(value);
    } else {
      const auto scaled = static_cast<std::uint16_t>((value * 65535 + white / 2) / white);
      std::memcpy(out + 2 * i, &scaled, sizeof scaled);
    }
  }
  return {std::move(raster).finish()};
}

std::vector<std::uint8_t> encode_ppm(Raster& rgb) {
  const std::string header = fmt::format("P6\n{} {}\n255\n", rgb.size().width, rgb.size().height);
  std::vector<std::uint8_t> bytes(header.size() + rgb.bytes());
  std::memcpy(bytes.data(), header.data(), header.size());
  std::memcpy(bytes.data() + header.size(), rgb.row(0), rgb.bytes());
  return bytes;
}

}  // namespace nightglass
