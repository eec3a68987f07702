// NumPy's .npy format: a magic string, a version, the length of a header that is a Python dictionary, and the values.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/errors.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/output.h"
#include "formats/file_kind.h"
#include "formats/text.h"
#include "nightglass/tensor.h"

namespace nightglass {
namespace {

static_assert(std::endian::native == std::endian::little);

using Extents = std::vector<std::int64_t>;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMostAxes = 64;  // NumPy's own limit

/// None if an extent is negative or the product is absurd.
std::optional<std::size_t> element_count(const Extents& shape) {
  double count = 1;
  for (const std::int64_t extent : shape) {
    count *= static_cast<double>(extent);
    if (extent < 0 || count > 0x1p52) return std::nullopt;
  }
  return static_cast<std::size_t>(count);
}

std::string as_tuple(const Extents& shape) {
  return fmt::format("({}{})", join(shape, ", "), shape.size() == 1 ? "," : "");
}

struct NpyHeader {
  std::uint64_t bytes = 0;
  std::size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Extents shape{};
};

std::string read_dictionary(const InputFile& file, std::uint64_t& end) {
  const std::string start = file.head(kMagic.size() + 2);
  if (start.size() < kMagic.size() + 2 || !start.starts_with(kMagic)) {
    reject_other_kinds(file, FileKind::array);
    fail<InputError>("{}: is not a NumPy .npy file. Write it with numpy.save", file.name());
  }
  const int version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3) fail<InputError>("{}: has .npy version {}; expected 1 to 3", file.name(), version);
  std::uint32_t length = 0;
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  file.read(start.size(), std::as_writable_bytes(std::span(&length, 1)).first(length_bytes));
  end = start.size() + length_bytes + length;
  if (end > file.size()) fail<InputError>("{}: is cut short: it ends in its header", file.name());
  if (length > limits::kLineBytes) {
    fail<InputError>("{}: has a header of {} bytes, and the limit is {}", file.name(), length, limits::kLineBytes);
  }
  std::string text = file.slice(end - length, length);
  std::erase_if(text, [](unsigned char c) { return c <= ' ' || c > '~'; });
  std::ranges::replace(text, '"', '\'');
  return text;
}

NpyHeader read_npy_header(const InputFile& file) {
  NpyHeader header;
  const std::string dictionary = read_dictionary(file, header.bytes);
  const auto fail_damaged = [&] {
    fail<InputError>("{}: has the header {}; expected the type, order and shape of a plain array", file.name(),
                     excerpt(dictionary));
  };
  const auto field = [&](std::string_view opening, std::string_view closers) {
    const std::size_t at = dictionary.find(opening);
    if (at == std::string::npos) fail_damaged();
    const std::string_view rest = std::string_view(dictionary).substr(at + opening.size());
    return rest.substr(0, rest.find_first_of(closers));
  };

  const std::string_view type = field("'descr':'", "'");
  if (type.size() != 3 || type.find_first_of("<>=") != 0 || type[1] != 'f' || type.find_first_of("248") != 2) {
    fail<InputError>(
        "{}: holds values of type {}; expected float32, float64 or float16. Convert them with "
        "astype(numpy.float32)",
        file.name(), excerpt(type));
  }
  header.big_endian = type[0] == '>';
  header.item_bytes = type[2] - '0';
  header.fortran_order = field("'fortran_order':", ",}") == "True";
  for (const std::string_view item : split(field("'shape':(", ")"), ',')) {
    if (item.empty()) continue;
    std::int64_t& extent = header.shape.emplace_back();
    if (std::from_chars(item.data(), item.data() + item.size(), extent).ec != std::errc()) fail_damaged();
  }
  if (header.shape.size() > kMostAxes || !element_count(header.shape)) fail_damaged();
  return header;
}

float from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

float to_float(std::span<std::byte> item, bool big_endian) {
  if (big_endian) std::ranges::reverse(item);
  std::uint64_t bits = 0;
  std::memcpy(&bits, item.data(), item.size());
  if (item.size() == 2) return from_half(bits);
  if (item.size() == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return static_cast<float>(std::bit_cast<double>(bits));
}

/// Where the value with this index in C order lies in Fortran order.
std::size_t fortran_index(std::size_t index, const Extents& shape) {
  std::size_t result = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const auto extent = static_cast<std::size_t>(shape[axis]);
    result = result * extent + index % extent;
    index /= extent;
  }
  return result;
}

Tensor read_npy(const InputFile& file) {
  const NpyHeader header = read_npy_header(file);
  const std::size_t count = *element_count(header.shape);
  if (const std::uint64_t needed = header.bytes + count * header.item_bytes; file.size() != needed) {
    fail<InputError>("{}: has {} bytes, and its shape {} needs {}. It {}", file.name(), file.size(),
                     as_tuple(header.shape), needed,
                     file.size() < needed ? "is cut short" : "is damaged, or holds more than one array");
  }
  if (count > limits::kArrayElements) {
    fail<InputError>("{}: has {} values, and the limit is {}. Split the batch", file.name(), count,
                     limits::kArrayElements);
  }
  Tensor tensor{header.shape, std::vector<float>(count)};
  if (header.item_bytes == sizeof(float) && !header.big_endian && !header.fortran_order) {
    file.read(header.bytes, std::as_writable_bytes(std::span(tensor.values)));
    return tensor;
  }
  std::vector<std::byte> bytes(count * header.item_bytes);
  file.read(header.bytes, bytes);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t at = header.fortran_order ? fortran_index(i, header.shape) : i;
    tensor.values[i] = to_float(std::span(bytes).subspan(at * header.item_bytes, header.item_bytes), header.big_endian);
  }
  return tensor;
}

void check_length(const Tensor& tensor) {
  if (tensor.shape.size() > kMostAxes || element_count(tensor.shape) != tensor.values.size()) {
    fail<ArgumentError>("a tensor of shape {} cannot have {} values", as_tuple(tensor.shape), tensor.values.size());
  }
}

}  // namespace

Tensor Tensor::read(const std::filesystem::path& path) {
  return at_boundary([&] { return read_npy(InputFile::open(path)); });
}

void Tensor::write(const std::filesystem::path& path) const {
  at_boundary([&] {
    check_length(*this);
    std::string dictionary = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': {}, }}", as_tuple(shape));
    // Blanks and a newline bring the values to a multiple of 64 bytes.
    constexpr std::size_t kPrefix = kMagic.size() + 4;
    dictionary.resize(round_up(kPrefix + dictionary.size() + 1, 64) - kPrefix, ' ');
    dictionary.back() = '\n';
    std::string bytes(kMagic);
    bytes += {1, 0, static_cast<char>(dictionary.size() & 255), static_cast<char>(dictionary.size() >> 8)};
    bytes += dictionary;
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    write_file(path, bytes);
  });
}

Tensor::operator TensorView() const {
  return at_boundary([&] {
    check_length(*this);
    return TensorView{values.data(), shape};
  });
}

}  // namespace nightglass
