#include <png.h>

#include <array>
#include <bit>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/errors.h"
#include "media/codecs.h"

namespace nightglass {
namespace {

/// Owns libpng's state for one file, and turns its errors, which leave by longjmp, into exceptions.
class PngReader {
 public:
  explicit PngReader(const EncodedImage& file)
      : file_(file),
        unread_(file.bytes),
        png_(png_create_read_struct_2(PNG_LIBPNG_VER_STRING, this, leave, ignore, this, allocate, nullptr)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) {
      png_destroy_read_struct(&png_, nullptr, nullptr);
      throw std::bad_alloc();
    }
    png_set_read_fn(png_, this, supply);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  DecodedImage decode() {
    run([&] {
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // ours are checked below
      // Text and colour profiles are compressed, can be huge, and are of no use here.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    const Size size = file_.checked_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));

    int passes = 0;
    run([&] {
      png_set_expand(png_);
      if constexpr (std::endian::native == std::endian::little) png_set_swap(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const Sample sample = png_get_bit_depth(png_, info_) == 16 ? Sample::uint16 : Sample::uint8;
    file_.reserve(size, png_get_channels(png_, info_) * ops::sample_bytes(sample));
    Raster raster(size, png_get_channels(png_, info_), sample);
    run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < size.height; ++y) png_read_row(png_, raster.row(y), nullptr);
      }
      png_read_end(png_, info_);  // the orientation may follow the pixels
    });

    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {std::move(raster).finish(), exif_orientation({exif, exif_bytes})};
  }

 private:
  /// `calls` must hold nothing that has a destructor.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (out_of_memory_) throw std::bad_alloc();
      if (cut_short_) file_.fail_cut_short();
      file_.fail_damaged(message_.data());
    }
    calls();
  }

  static void supply(png_structp png, png_bytep out, std::size_t bytes) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    self.cut_short_ = bytes > self.unread_.size();
    if (self.cut_short_) png_error(png, "cut short");
    std::memcpy(out, self.unread_.data(), bytes);
    self.unread_ = self.unread_.subspan(bytes);
  }

  static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
    void* memory = std::malloc(bytes);
    if (memory == nullptr) static_cast<PngReader*>(png_get_mem_ptr(png))->out_of_memory_ = true;
    return memory;
  }

  [[noreturn]] static void leave(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::string_view(message).copy(kept.data(), kept.size() - 1);
    png_longjmp(png, 1);
  }

  static void ignore(png_structp /*png*/, png_const_charp /*warning*/) {}

  const EncodedImage& file_;
  std::span<const std::uint8_t> unread_;
  std::array<char, 200> message_{};
  bool cut_short_ = false;
  bool out_of_memory_ = false;
  png_structp png_;
  png_infop info_;
};

}  // namespace

DecodedImage decode_png(const EncodedImage& file) {
  return PngReader(file).decode();
}

std::vector<std::uint8_t> encode_png(Raster& rgb) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = rgb.size().width;
  image.height = rgb.size().height;
  image.format = PNG_FORMAT_RGB;
  image.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<std::uint8_t> bytes(length);
  if (png_image_write_to_memory(&image, bytes.data(), &length, 0, rgb.row(0), 0, nullptr) == 0) {
    fail<OutputError>("{}", static_cast<const char*>(image.message));
  }
  bytes.resize(length);
  return bytes;
}

std::string png_library() {
  return fmt::format("libpng {}", png_get_libpng_ver(nullptr));
}

}  // namespace nightglass
