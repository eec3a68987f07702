#include "media/drawn_mark.h"

#include <zlib.h>

#include <algorithm>
#include <bit>

#include "base/checksum.h"
#include "base/errors.h"
#include "base/strings.h"
#include "media/codecs.h"

namespace nightglass {
namespace {

constexpr std::string_view kMarkStart = "nightglass-drawn-1:";
constexpr std::size_t kMarkBytes = kMarkStart.size() + 16;

std::string integer_bytes(std::size_t value, int length, std::endian order = std::endian::big) {
  std::string bytes;
  for (int i = 0; i < length; ++i) bytes += static_cast<char>(value >> (8 * i));
  if (order == std::endian::big) std::ranges::reverse(bytes);
  return bytes;
}

std::string png_chunk(const std::string& type_and_data) {
  const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(type_and_data.data()), type_and_data.size());
  return integer_bytes(type_and_data.size() - 4, 4) + type_and_data + integer_bytes(crc, 4);
}

/// In `count` bytes from `offset`, as far as the file goes.
std::string find_mark(const InputFile& file, std::uint64_t offset, std::uint64_t count) {
  const std::string text = file.slice(offset, count);
  const std::size_t at = text.find(kMarkStart);
  return at == text.npos ? "" : text.substr(at, kMarkBytes);
}

}  // namespace

std::string drawn_mark(const std::filesystem::path& source, const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::string way = proximate(absolute(source, ignored), absolute(folder, ignored), ignored).generic_string();
  return fmt::format("{}{:016x}", kMarkStart, checksum(std::as_bytes(std::span(way))));
}

void add_mark(std::vector<std::uint8_t>& encoded, const std::string& mark) {
  const auto insert = [&](auto place, const std::string& bytes) { encoded.insert(place, bytes.begin(), bytes.end()); };
  if (has_text(encoded, 0, "\xff\xd8")) {
    insert(encoded.end() - 2, "\xff\xfe" + integer_bytes(mark.size() + 2, 2) + mark);  // before EOI
  } else if (has_text(encoded, 1, "PNG")) {
    insert(encoded.end() - 12, png_chunk(std::string("tEXtComment") + '\0' + mark));  // before IEND
  } else if (has_text(encoded, 0, "RIFF")) {
    const std::string padded = mark + std::string(mark.size() % 2, ' ');
    insert(encoded.end(), "NGLS" + integer_bytes(padded.size(), 4, std::endian::little) + padded);
    std::ranges::copy(integer_bytes(encoded.size() - 8, 4, std::endian::little), encoded.begin() + 4);
  } else {
    insert(encoded.begin() + 3, "#" + mark + "\n");  // after "P6\n"
  }
}

std::string read_mark(const std::filesystem::path& path) try {
  const std::string extension = lower_case(path.extension().string());
  const bool at_end = extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".webp";
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return {};
  const InputFile file = InputFile::open(path);
  // A video's metadata is near either end, depending on the container.
  const std::uint64_t window = at_end ? kMarkBytes + 16 : 16 << 10;
  const std::string last = find_mark(file, file.size() - std::min(window, file.size()), window);
  return at_end || !last.empty() ? last : find_mark(file, 0, window);
} catch (const InputError&) {
  return {};
}

}  // namespace nightglass
