#include <array>
#include <csetjmp>
#include <cstdio>
#include <new>

// libjpeg's headers are not self-contained: this one needs <cstdio>, and the next needs this one.
#include <jpeglib.h>

#include <jerror.h>

#include "base/errors.h"
#include "base/limits.h"
#include "media/codecs.h"
#include "media/jpeg_scan.h"

namespace nightglass {
namespace {

/// Owns a decoder or an encoder, catches its errors, which leave by longjmp, and keeps it from printing.
template <class Codec>
class JpegSession {
 public:
  Codec codec{};

  JpegSession() {
    codec.err = jpeg_std_error(&manager_);
    codec.client_data = this;
    manager_.error_exit = leave;
    manager_.emit_message = [](j_common_ptr common, int level) {
      auto& self = *static_cast<JpegSession*>(common->client_data);
      const bool is_end = common->err->msg_code == JWRN_JPEG_EOF;
      self.met_end_ |= is_end;
      if (level < 0 && loses_pixels(common->err->msg_code) && !(is_end && self.excuses_end_)) leave(common);
    };
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;
  ~JpegSession() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&codec)); }

  /// Returns whether `calls` came to its end. It must hold nothing that has a destructor.
  template <class Calls>
  bool attempt(const Calls& calls) {
    if (setjmp(landing_) != 0) {
      if (code() == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
      return false;
    }
    calls();
    return true;
  }

  /// From now on the file may end without its closing marker, as long as no pixel is missing.
  void excuse_end() { excuses_end_ = true; }
  bool met_end() const { return met_end_; }
  int code() const { return manager_.msg_code; }
  std::string_view message() const { return message_.data(); }

 private:
  /// libjpeg only warns of these, and makes up the rest of the picture.
  static bool loses_pixels(int code) {
    return code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
           code == JWRN_ARITH_BAD_CODE || code == JWRN_BOGUS_PROGRESSION;
  }

  [[noreturn]] static void leave(j_common_ptr common) {
    auto& self = *static_cast<JpegSession*>(common->client_data);
    common->err->format_message(common, self.message_.data());
    std::longjmp(self.landing_, 1);
  }

  jpeg_error_mgr manager_{};
  std::jmp_buf landing_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  bool excuses_end_ = false;
  bool met_end_ = false;
};

void limit_scans(j_common_ptr common) {
  if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > limits::kJpegScans) {
    ERREXIT1(common, JERR_BAD_SCAN_SCRIPT, limits::kJpegScans);
  }
}

/// Webcams and scrapers often leave the closing marker off. A lack of pixels shows without it, unless further scans
/// could follow, or unless zeros, which decode as anything else does, stand in for the rest.
bool can_do_without_end(jpeg_decompress_struct& codec, std::span<const std::uint8_t> bytes) {
  constexpr std::string_view kZeros{"\0\0\0\0", 4};
  return jpeg_has_multiple_scans(&codec) == 0 && codec.arith_code == 0 &&
         !has_text(bytes, bytes.size() - kZeros.size(), kZeros);
}

int orientation_of(const jpeg_decompress_struct& codec) {
  for (const jpeg_marker_struct* marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    const std::span<const std::uint8_t> data(marker->data, marker->data_length);
    if (has_text(data, 0, kExifSignature)) return exif_orientation(data);
  }
  return kUpright;
}

/// Adobe's files, which are nearly all, store 255 for no ink.
void cmyk_to_rgb(std::span<const std::uint8_t> cmyk, bool adobe, std::uint8_t* rgb) {
  const auto light = [&](std::size_t i) { return adobe ? cmyk[i] : 255 - cmyk[i]; };
  for (std::size_t pixel = 0; pixel < cmyk.size(); pixel += 4) {
    for (std::size_t ink = 0; ink < 3; ++ink) {
      *rgb++ = static_cast<std::uint8_t>((light(pixel + ink) * light(pixel + 3) + 127) / 255);
    }
  }
}

/// Collects libjpeg's output. Its own memory destination loses track of the buffer on an error.
struct Destination : jpeg_destination_mgr {
  std::vector<std::uint8_t> bytes;

  Destination() : jpeg_destination_mgr{nullptr, 0, [](j_compress_ptr codec) { grow(codec); }, grow, trim} {}

  static boolean grow(j_compress_ptr codec) {
    auto& self = *static_cast<Destination*>(codec->dest);
    const std::size_t used = self.bytes.size();
    try {
      self.bytes.resize(greater<std::size_t>(2 * used, 1 << 16));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a longjmp must not leave a handler
    }
    if (self.bytes.size() == used) ERREXIT1(codec, JERR_OUT_OF_MEMORY, 0);
    self.next_output_byte = self.bytes.data() + used;
    self.free_in_buffer = self.bytes.size() - used;
    return TRUE;
  }

  static void trim(j_compress_ptr codec) {
    auto& self = *static_cast<Destination*>(codec->dest);
    self.bytes.resize(self.bytes.size() - self.free_in_buffer);
  }
};

void read_header(jpeg_decompress_struct& codec, std::span<const std::uint8_t> bytes) {
  jpeg_create_decompress(&codec);
  jpeg_mem_src(&codec, bytes.data(), bytes.size());
  jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&codec, TRUE);
}

/// Several scans need two bytes for each coefficient, and turning the picture needs a copy.
int bytes_of_pixel(jpeg_decompress_struct& codec, int orientation) {
  return codec.num_components * (jpeg_has_multiple_scans(&codec) != 0 ? 3 : (orientation != kUpright ? 2 : 1));
}

}  // namespace

std::optional<CodedPicture> read_coded_jpeg(const EncodedImage& file) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& codec = session.codec;
  if (!session.attempt([&] { read_header(codec, file.bytes); })) return std::nullopt;
  const Size size = file.checked_size(codec.image_width, codec.image_height);
  std::optional<JpegScan> scan = extract_scan(codec);
  if (!scan) return std::nullopt;
  const int orientation = orientation_of(codec);
  // The host may have to decode it after all, so the file is kept.
  const std::size_t pixel_bytes = std::size_t{1} * size.width * size.height * bytes_of_pixel(codec, orientation);
  if (file.lease != nullptr) file.lease->reserve(pixel_bytes + file.bytes.size());
  return CodedPicture{size, orientation, std::move(*scan)};
}

DecodedImage decode_jpeg(const EncodedImage& file) {
  JpegSession<jpeg_decompress_struct> session;
  jpeg_decompress_struct& codec = session.codec;
  const auto run = [&](const auto& calls) {
    if (session.attempt(calls)) return;
    const int code = session.code();
    if (session.met_end()) file.fail_cut_short();
    if (code == JERR_BAD_PRECISION) file.fail_unsupported(fmt::format("{} bits a sample", codec.data_precision));
    if (code == JERR_BAD_SCAN_SCRIPT) {
      fail<InputError>("{}: has more than {} scans, which is the limit. Save it again", file.source.name(),
                       limits::kJpegScans);
    }
    if (code == JERR_IMAGE_TOO_BIG) file.checked_size(codec.image_width, codec.image_height);
    if (code == JERR_SOF_UNSUPPORTED) file.fail_unsupported("lossless or hierarchical coding");
    file.fail_damaged(session.message());
  };

  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  run([&] {
    read_header(codec, file.bytes);
    codec.progress = &progress;
    if (can_do_without_end(codec, file.bytes)) session.excuse_end();
  });
  if (codec.out_color_space == JCS_UNKNOWN) file.fail_unsupported(fmt::format("{} channels", codec.num_components));
  const int orientation = orientation_of(codec);
  const bool inks = codec.out_color_space == JCS_CMYK;
  const Size size = file.checked_size(codec.image_width, codec.image_height);
  file.reserve(size, bytes_of_pixel(codec, orientation));
  Raster raster(size, inks ? 3 : codec.num_components);
  std::vector<std::uint8_t> ink_row(inks ? codec.image_width * 4 : 0);
  run([&] {
    jpeg_start_decompress(&codec);
    for (int y = 0; y < raster.size().height; ++y) {
      JSAMPROW row = inks ? ink_row.data() : raster.row(y);
      jpeg_read_scanlines(&codec, &row, 1);
      if (inks) cmyk_to_rgb(ink_row, codec.saw_Adobe_marker != 0, raster.row(y));
    }
    jpeg_finish_decompress(&codec);
  });
  return {std::move(raster).finish(), orientation};
}

std::vector<std::uint8_t> encode_jpeg(Raster& rgb, int quality) {
  Destination destination;
  JpegSession<jpeg_compress_struct> session;
  jpeg_compress_struct& codec = session.codec;
  const bool done = session.attempt([&] {
    jpeg_create_compress(&codec);
    codec.dest = &destination;
    codec.image_width = rgb.size().width;
    codec.image_height = rgb.size().height;
    codec.input_components = 3;
    codec.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, quality, TRUE);
    // Colour at full resolution keeps thin lines and small text sharp.
    codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&codec, TRUE);
    for (int y = 0; y < rgb.size().height; ++y) {
      JSAMPROW row = rgb.row(y);
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  if (!done) fail<OutputError>("{}", session.message());
  return std::move(destination.bytes);
}

/// The library cannot be asked, so this is its header's version.
std::string jpeg_library() {
  constexpr int kVersion = LIBJPEG_TURBO_VERSION_NUMBER;
  return fmt::format("libjpeg-turbo {}.{}.{}", kVersion / 1'000'000, kVersion / 1000 % 1000, kVersion % 1000);
}

}  // namespace nightglass
