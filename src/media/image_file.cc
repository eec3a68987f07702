// Chooses the codec: by content for reading, and by extension for writing.

#include "media/image_file.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/strings.h"
#include "media/codecs.h"
#include "nightglass/image.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

struct Readable {
  std::size_t offset;
  std::string_view signature;
  std::string_view format;
  DecodedImage (*decode)(const EncodedImage&);
};

constexpr std::array kReadable{
    Readable{0, "\xff\xd8", "JPEG", decode_jpeg}, Readable{0, "\x89PNG", "PNG", decode_png},
    Readable{0, "II*\0"sv, "TIFF", decode_tiff},  Readable{0, "MM\0*"sv, "TIFF", decode_tiff},
    Readable{0, "II+\0"sv, "TIFF", decode_tiff},  Readable{0, "MM\0+"sv, "TIFF", decode_tiff},
    Readable{8, "WEBP", "WebP", decode_webp},     Readable{0, "BM", "BMP", decode_bmp},
    Readable{0, "P2", "PGM", decode_pnm},         Readable{0, "P5", "PGM", decode_pnm},
    Readable{0, "P3", "PPM", decode_pnm},         Readable{0, "P6", "PPM", decode_pnm},
};

struct Unreadable {
  std::size_t offset;
  std::string_view signature;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::string_view kConvert = "Convert it to JPEG or PNG, for example with ImageMagick";
constexpr std::string_view kStream = "Open it as a video: with `nightglass detect`, `Model.stream` or `VideoStream`";
constexpr std::string_view kSound = "a sound recording";
constexpr std::string_view kLeaveOut = "Leave it out";
// The first match counts.
constexpr std::array kUnreadable{
    Unreadable{4, "ftypavi", "an AVIF image", kConvert},
    Unreadable{4, "ftyphe", "a HEIC image", kConvert},
    Unreadable{4, "ftypmif1", "a HEIC or AVIF image", kConvert},
    Unreadable{4, "ftypmsf1", "a HEIC or AVIF image", kConvert},
    Unreadable{4, "ftypcrx", "a camera's raw image", kConvert},
    Unreadable{4, "ftypM4A", kSound, kLeaveOut},
    Unreadable{0, "ID3", kSound, kLeaveOut},
    Unreadable{0, "\xff\xfb", kSound, kLeaveOut},
    Unreadable{0, "\xff\xf3", kSound, kLeaveOut},
    Unreadable{0, "\xff\xf1", kSound, kLeaveOut},
    Unreadable{8, "WAVE", kSound, kLeaveOut},
    Unreadable{0, "fLaC", kSound, kLeaveOut},
    Unreadable{0, "OggS", kSound, kLeaveOut},
    Unreadable{0, "v=0", "a stream's SDP description", "Give the stream's address"},
    Unreadable{4, "ftyp", "an MP4 or QuickTime video", kStream},
    Unreadable{4, "moov", "a QuickTime video", kStream},
    Unreadable{8, "AVI ", "an AVI video", kStream},
    Unreadable{0, "\x1a\x45\xdf\xa3", "a Matroska or WebM video", kStream},
    Unreadable{0, "\0\0\x01\xba"sv, "an MPEG video", kStream},
    Unreadable{0, "\x30\x26\xb2\x75", "a Windows Media video", kStream},
    Unreadable{0, "FLV\x01", "a Flash video", kStream},
    Unreadable{0, "YUV4MPEG2", "a YUV4MPEG video", kStream},
    Unreadable{0, "GIF8", "a GIF image", kConvert},
    Unreadable{0, "\xff\x0a", "a JPEG XL image", kConvert},
    Unreadable{4, "JXL ", "a JPEG XL image", kConvert},
    Unreadable{4, "jP  ", "a JPEG 2000 image", kConvert},
    Unreadable{0, "8BPS", "a Photoshop document", kConvert},
    Unreadable{0, "<svg", "an SVG drawing", kConvert},
    Unreadable{0, "P1\n", "a PBM bitmap", kConvert},
    Unreadable{0, "P4\n", "a PBM bitmap", kConvert},
    Unreadable{0, "P7\n", "a PAM image", kConvert},
    Unreadable{128, "DICM", "a DICOM image", kConvert},
    Unreadable{0, "\0\x05\x16\x07"sv, "a macOS metadata file", "Delete it, or leave it out"},
};

/// The start alone is looked at, so that a large video is never read.
constexpr std::uint64_t kHeadBytes = 256;

/// The row of either table that a file's first bytes match, or null.
const auto* find_signature(const auto& table, std::string_view head) {
  const auto* found = std::ranges::find_if(table, [&](const auto& known) {
    return known.offset < head.size() && head.substr(known.offset).starts_with(known.signature);
  });
  return found == table.end() ? nullptr : found;
}

const Readable& identify(const InputFile& file) {
  const std::string head = file.head(kHeadBytes);
  if (const Readable* known = find_signature(kReadable, head)) return *known;
  file.reject_wrong_file_type("an image");
  if (const Unreadable* known = find_signature(kUnreadable, head)) {
    fail<InputError>("{}: is {}, which cannot be read{}. {}", file.name(), known->what,
                     known->remedy == kStream ? " as an image" : "", known->remedy);
  }
  fail<InputError>("{}: is not an image: its {} bytes are not JPEG, PNG, TIFF, WebP, BMP, PPM or PGM", file.name(),
                   file.size());
}

EncodedImage encoded(const InputFile& file, const Readable& kind, std::span<const std::byte> bytes,
                     const ReadOptions& options, PixelLease* lease) {
  const std::int64_t max_pixels = std::min(options.max_pixels.value_or(limits::kImagePixels), limits::kImagePixels);
  if (max_pixels < 1) fail<ArgumentError>("max_pixels is {}; expected at least 1", max_pixels);
  return {file, kind.format, {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()}, max_pixels, lease};
}

/// Tries the start of a large file alone, so that too many pixels are refused before the rest is read.
void check_pixels(const InputFile& file, const Readable& kind, const ReadOptions& options) {
  constexpr std::uint64_t kStartBytes = 1 << 20;
  if (file.size() < 64 * kStartBytes || file.size() > limits::kImageFileBytes) return;
  const std::string start = file.head(kStartBytes);
  try {
    kind.decode(encoded(file, kind, std::as_bytes(std::span(start)), options, nullptr));
  } catch (const TooManyPixels&) {
    throw;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the start is cut short, of course
  }
}

Image decode_as(const InputFile& file, const Readable& kind, std::span<const std::byte> bytes,
                const ReadOptions& options, PixelLease* lease) {
  const auto [image, orientation] = kind.decode(encoded(file, kind, bytes, options, lease));
  require_unit_range<InputError>(image, file.name() + ":");
  return turn_upright(image, options.ignore_exif ? kUpright : orientation);
}

bool may_defer(const InputFile& file, const Readable& kind, const PixelDemand& demand) {
  return demand && !*demand && kind.decode == decode_jpeg && file.size() <= kMostCodedBytes;
}

Image defer_or_decode(const InputFile& file, const Readable& kind, std::string contents, const ReadOptions& options,
                      PixelLease* lease, const PixelDemand& demand) {
  const auto kept = std::make_shared<const std::string>(std::move(contents));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(*kept));
  std::optional<CodedPicture> coded = read_coded_jpeg(encoded(file, kind, bytes, options, lease));
  if (!coded) return decode_as(file, kind, bytes, options, lease);
  if (options.ignore_exif) coded->orientation = kUpright;
  const auto decode = [kept, bytes, options, name = file.name()] {
    return decode_image(bytes, options, name, nullptr);
  };
  return DeferredPixels::image(std::move(*coded), decode, demand);
}

using Encoder = std::vector<std::uint8_t> (*)(Raster&);

Encoder encoder_for(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".jpg" || extension == ".jpeg") return [](Raster& rgb) { return encode_jpeg(rgb, kLossyQuality); };
  if (extension == ".png") return encode_png;
  if (extension == ".webp") return encode_webp;
  if (extension == ".ppm") return encode_ppm;
  fail<ArgumentError>("{}: the extension does not say what to write; expected .jpg, .png, .webp or .ppm",
                      path.string());
}

}  // namespace

bool starts_as_video(std::string_view head) {
  const Unreadable* known = find_signature(kUnreadable, head);
  return known != nullptr && known->remedy == kStream;
}

bool starts_as_image(const std::filesystem::path& path) try {
  const std::string head = InputFile::open(path).head(kHeadBytes);
  const Readable* kind = find_signature(kReadable, head);
  if (kind == nullptr) return false;
  // Their signatures are two letters, with which any text may start.
  if (kind->decode == decode_bmp) return head.find("\0\0\0"sv, 15) == 15;
  const auto in_header = [](char c) { return " \t\r\n0123456789"sv.find(c) != std::string_view::npos; };
  return kind->decode != decode_pnm || head.compare(2, 2, "\n#") == 0 ||
         (head.size() > 7 && std::all_of(&head[2], &head[7], in_header));
} catch (const InputError&) {
  return false;
}

Image read_image(const std::filesystem::path& path, const ReadOptions& options, PixelLease* lease,
                 const PixelDemand& demand) {
  const InputFile file = InputFile::open(path);
  const Readable& kind = identify(file);
  PixelLease file_lease(PixelLease::Kind::encoded);
  if (lease != nullptr) file_lease.reserve(file.size());
  // A TIFF's header is often at the end, and its further pages are not needed.
  if (kind.decode == decode_tiff) return decode_as(file, kind, {}, options, lease);
  check_pixels(file, kind, options);
  std::string bytes = file.read_all(limits::kImageFileBytes);
  if (may_defer(file, kind, demand)) return defer_or_decode(file, kind, std::move(bytes), options, lease, demand);
  return decode_as(file, kind, std::as_bytes(std::span(bytes)), options, lease);
}

Image decode_image(std::span<const std::byte> bytes, const ReadOptions& options, const std::string& name,
                   PixelLease* lease, const PixelDemand& demand) {
  const InputFile file = InputFile::from_memory(name, bytes);
  const Readable& kind = identify(file);
  if (!may_defer(file, kind, demand)) return decode_as(file, kind, bytes, options, lease);
  // A copy, since the image may outlive the caller's bytes.
  return defer_or_decode(file, kind, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, options, lease,
                         demand);
}

Image Image::read(const std::filesystem::path& path, const ReadOptions& options) {
  return at_boundary([&] { return read_image(path, options, nullptr); });
}

Image Image::decode(std::span<const std::byte> bytes, const ReadOptions& options, const std::string& name) {
  return at_boundary([&] { return decode_image(bytes, options, name, nullptr); });
}

std::vector<std::uint8_t> encode_image(const ImageView& image, const std::filesystem::path& path) try {
  const Encoder encode = encoder_for(path);
  Raster rgb = to_rgb8(image);
  return encode(rgb);
} catch (const OutputError& error) {
  fail<OutputError>("{}: cannot be written: {}", path.string(), error.what());
}

void Image::write(const std::filesystem::path& path) const {
  at_boundary([&] {
    const std::vector<std::uint8_t> bytes = encode_image(view_, path);
    write_file(path, std::as_bytes(std::span(bytes)));
  });
}

std::vector<std::byte> to_jpeg(const ImageView& image, int quality) {
  return at_boundary([&] {
    if (quality < 1 || quality > 100) fail<ArgumentError>("quality is {}; expected 1 to 100", quality);
    Raster rgb = to_rgb8(image);
    const std::vector<std::uint8_t> encoded = encode_jpeg(rgb, quality);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(encoded));
    return std::vector(bytes.begin(), bytes.end());
  });
}

}  // namespace nightglass
