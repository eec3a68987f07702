#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <exception>
#include <stdexcept>

#include "base/errors.h"
#include "media/codecs.h"
#include "media/libtiff.h"

namespace nightglass {
namespace {

constexpr std::string_view kLibtiffRemedy = "Install it (on Debian: apt install libtiff6; on Ubuntu 22.04: libtiff5)";

const Libtiff& load_libtiff(const EncodedImage& file) try {
  return Libtiff::get();
} catch (const std::runtime_error& reason) {
  fail<InputError>("{}: is a TIFF image, and libtiff cannot be loaded: {}. {}", file.source.name(), reason.what(),
                   kLibtiffRemedy);
}

/// libtiff's view of a file, and what went wrong with it.
struct Stream final : TiffClient {
  const InputFile& file;
  std::uint64_t position = 0;
  bool cut_short = false;
  bool lost_pixels = false;
  std::array<char, 200> first_error{};
  std::exception_ptr read_failure;  // it must not pass through libtiff

  explicit Stream(const InputFile& source) : file(source) {}

  tmsize_t read(void* out, tmsize_t wanted) override {
    const std::uint64_t start = lesser(position, file.size());
    const tmsize_t count = lesser(wanted, static_cast<tmsize_t>(file.size() - start));
    try {
      file.read(start, {static_cast<std::byte*>(out), static_cast<std::size_t>(count)});
    } catch (...) {
      read_failure = std::current_exception();
      return -1;
    }
    position += count;
    cut_short |= count < wanted;
    return count;
  }

  toff_t seek(toff_t offset, int whence) override {
    if (whence == SEEK_CUR) offset += position;
    if (whence == SEEK_END) offset += file.size();
    return position = offset;
  }

  toff_t size() const override { return file.size(); }

  void on_error(const char* format, va_list arguments) override {
    if (first_error[0] == '\0') std::vsnprintf(first_error.data(), first_error.size(), format, arguments);
  }

  /// Most warnings are about unknown tags. Those of the JPEG and fax decoders can mean that pixels were made up.
  void on_warning(const char* format, va_list arguments) override {
    decltype(first_error) message{};
    std::vsnprintf(message.data(), message.size(), format, arguments);
    for (const char* sign : {"remature", "bad Huffman code"}) {
      if (std::strstr(message.data(), sign) == nullptr) continue;
      lost_pixels = true;
      first_error = message;
    }
  }
};

/// Reads the first page.
class TiffReader {
 public:
  explicit TiffReader(const EncodedImage& file)
      : libtiff_(load_libtiff(file)), file_(file), stream_(file.source), tiff_(libtiff_.open(stream_)) {
    require(tiff_ != nullptr);
  }

  DecodedImage decode() {
    // Cameras' raw formats, such as NEF and DNG, are TIFF files that start with a thumbnail.
    if ((field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0) {
      file_.fail_unsupported("only a thumbnail on its first page, as a camera's raw file has");
    }
    const int channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const Size size = file_.checked_size(field<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
                                         field<std::uint32_t>(TIFFTAG_IMAGELENGTH), channels);
    const Size block = block_size(size, channels);
    const int orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    const int photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool negative = photometric == PHOTOMETRIC_MINISWHITE;
    const std::optional<Sample> sample = sample_type();
    const bool plain = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_RGB ||
                       (negative && sample != Sample::float32);
    // One strip may be the whole picture, and the renderer has four bytes for each pixel.
    file_.reserve(size, sample && plain ? 2 * channels * ops::sample_bytes(*sample) : 4 + 3 + channels);
    if (!sample || !plain) return {read_rendered(size, photometric <= PHOTOMETRIC_MINISBLACK), orientation};

    Raster raster(size, channels, *sample);
    read_samples(raster, block, ops::sample_bytes(*sample));
    if (negative) {
      for (std::uint8_t& byte : std::span(raster.row(0), raster.bytes())) byte ^= 0xff;
    }
    return {std::move(raster).finish(), orientation};
  }

 private:
  template <class T>
  T field(std::uint32_t tag) const {
    T value = 0;
    libtiff_.TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  void require(bool succeeded) const {
    if (stream_.read_failure) std::rethrow_exception(stream_.read_failure);
    // libtiff goes on without a tag that it cannot reach, even if that is the palette.
    if (stream_.cut_short) file_.fail_cut_short();
    if (succeeded && !stream_.lost_pixels) return;
    file_.fail_damaged(stream_.first_error[0] != '\0' ? stream_.first_error.data() : "its parts do not fit together");
  }

  /// None for samples that only libtiff's renderer reads, such as single bits.
  std::optional<Sample> sample_type() const {
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int format = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format == SAMPLEFORMAT_IEEEFP && bits == 32) return Sample::float32;
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) {
      file_.fail_unsupported(fmt::format("signed or floating samples of {} bits", bits));
    }
    if (bits == 8) return Sample::uint8;
    if (bits == 16) return Sample::uint16;
    return std::nullopt;
  }

  bool tiled() const { return libtiff_.TIFFIsTiled(tiff_.get()) != 0; }

  /// Of a tile, or of a strip of whole rows.
  Size block_size(Size image, int channels) const {
    if (tiled()) {
      return file_.checked_size(field<std::uint32_t>(TIFFTAG_TILEWIDTH), field<std::uint32_t>(TIFFTAG_TILELENGTH),
                                channels);
    }
    const std::int64_t rows = field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP);
    return file_.checked_size(image.width, lesser<std::int64_t>(rows, image.height), channels);
  }

  /// Takes the samples as they are, which keeps 16 bits, and keeps alpha from being multiplied in.
  void read_samples(Raster& raster, Size block_size, int sample_bytes) {
    const bool planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const std::size_t planes = planar ? raster.channels() : 1;
    const std::size_t pixel_bytes = raster.channels() * sample_bytes;
    const std::size_t part_bytes = pixel_bytes / planes;
    Raster block(block_size, static_cast<int>(part_bytes));
    const auto read_block = tiled() ? libtiff_.TIFFReadEncodedTile : libtiff_.TIFFReadEncodedStrip;

    std::uint32_t index = 0;
    for (std::size_t plane = 0; plane < planes; ++plane) {
      for (int top = 0; top < raster.size().height; top += block_size.height) {
        for (int left = 0; left < raster.size().width; left += block_size.width) {
          const int rows = lesser(block_size.height, raster.size().height - top);
          const int columns = lesser(block_size.width, raster.size().width - left);
          const tmsize_t got = read_block(tiff_.get(), index++, block.row(0), static_cast<tmsize_t>(block.bytes()));
          require(got >= static_cast<tmsize_t>(rows * block.row_bytes()));
          for (int y = 0; y < rows; ++y) {
            std::uint8_t* out = raster.row(top + y) + left * pixel_bytes + plane * part_bytes;
            spread({block.row(y), columns * part_bytes}, part_bytes, out, pixel_bytes);
          }
        }
      }
    }
  }

  /// Copies `parts`, of `part_bytes` each, to places `stride` apart.
  static void spread(std::span<const std::uint8_t> parts, std::size_t part_bytes, std::uint8_t* out,
                     std::size_t stride) {
    if (part_bytes == stride) part_bytes = parts.size();
    for (std::size_t i = 0; i * part_bytes < parts.size(); ++i) {
      std::memcpy(out + i * stride, &parts[i * part_bytes], part_bytes);
    }
  }

  /// Lets libtiff turn palettes, YCbCr, CMYK, Lab and bitmaps into 8-bit RGB.
  Image read_rendered(Size size, bool grey) {
    std::array<char, 1024> reason{};
    if (libtiff_.TIFFRGBAImageOK(tiff_.get(), reason.data()) == 0) {
      file_.fail_unsupported(fmt::format("an unusual kind of pixel ({})", reason.data()));
    }
    std::vector<std::uint32_t> packed(std::size_t{1} * size.width * size.height);
    // Asking for the file's own orientation leaves the pixels as stored.
    require(libtiff_.TIFFReadRGBAImageOriented(tiff_.get(), size.width, size.height, packed.data(),
                                               field<std::uint16_t>(TIFFTAG_ORIENTATION), /*stop_on_error=*/1) != 0);
    Raster raster(size, grey ? 1 : 3);
    std::uint8_t* out = raster.row(0);
    for (const std::uint32_t abgr : packed) {
      for (int channel = 0; channel < raster.channels(); ++channel) *out++ = abgr >> (8 * channel) & 0xff;
    }
    return std::move(raster).finish();
  }

  const Libtiff& libtiff_;
  const EncodedImage& file_;
  Stream stream_;
  Libtiff::File tiff_;
};

}  // namespace

DecodedImage decode_tiff(const EncodedImage& file) {
  return TiffReader(file).decode();
}

std::string tiff_library() try {
  const std::string_view text = Libtiff::get().TIFFGetVersion();  // "LIBTIFF, Version 4.5.0\nCopyright ..."
  const std::string_view line = text.substr(0, text.find('\n'));
  return fmt::format("libtiff {}", line.substr(line.rfind(' ') + 1));
} catch (const std::runtime_error& reason) {
  fail<Error>("libtiff cannot be loaded: {}. {}", reason.what(), kLibtiffRemedy);
}

}  // namespace nightglass
