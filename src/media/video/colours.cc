#include "media/video/colours.h"

#include <array>

#include "base/errors.h"
#include "base/numeric.h"
#include "base/per_thread.h"
#include "media/codecs.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

/// All that decides how a frame's numbers become RGB.
struct PixelFormat {
  Size size;
  int format = AV_PIX_FMT_NONE;
  AVColorSpace matrix = AVCOL_SPC_UNSPECIFIED;
  AVColorRange range = AVCOL_RANGE_UNSPECIFIED;

  bool operator==(const PixelFormat&) const = default;
};

/// Without tags it is BT.601, and in the narrow range unless it is JPEG's or grey, as FFmpeg and OpenCV have it.
bool has_full_range(AVPixelFormat format, AVColorRange range) {
  if (range != AVCOL_RANGE_UNSPECIFIED) return range == AVCOL_RANGE_JPEG;
  const AVPixFmtDescriptor& layout = *ffmpeg().av_pix_fmt_desc_get(format);
  return std::string_view(layout.name).starts_with("yuvj") || layout.nb_components < 3;
}

Owned<SwsContext> make_scaler(const PixelFormat& colours) {
  const Functions& av = ffmpeg();
  const auto format = static_cast<AVPixelFormat>(colours.format);
  const auto [width, height] = colours.size;
  Owned<SwsContext> scaler(av.sws_getContext(width, height, format, width, height, AV_PIX_FMT_RGB24, SWS_BICUBIC,
                                             nullptr, nullptr, nullptr));
  if (!scaler) return nullptr;
  const bool is_full = has_full_range(format, colours.range);
  const int* matrix = av.sws_getCoefficients(colours.matrix);
  constexpr int kUnchanged = 1 << 16;
  av.sws_setColorspaceDetails(scaler.get(), matrix, is_full ? 1 : 0, matrix, 1, 0, kUnchanged, kUnchanged);
  return scaler;
}

Image to_rgb(const std::string& name, const HostFrame& given, int orientation) {
  const AVFrame& frame = *given.frame;
  const LogCapture log;
  auto& [colours, scaler] = per_thread<std::pair<PixelFormat, Owned<SwsContext>>>();
  const PixelFormat wanted{{frame.width, frame.height}, frame.format, frame.colorspace, frame.color_range};
  if (!scaler || colours != wanted) scaler = make_scaler(colours = wanted);
  if (!scaler) fail<InputError>("{}: FFmpeg cannot turn its kind of pixels into RGB", name);

  // FFmpeg's vector loops need whole vectors in each row, and write a little past the last.
  constexpr int kVectorPixels = 16;
  const int row_bytes = 3 * round_up(frame.width, kVectorPixels);
  const std::size_t rows = frame.height + ceil_div(kVectorPixels * 2, frame.width);
  std::shared_ptr<BufferPool::Bytes> rgb = given.pool->take(rows * row_bytes);
  const std::array<std::uint8_t*, 4> planes{rgb->data()};
  const std::array<int, 4> strides{row_bytes};
  ffmpeg().sws_scale(scaler.get(), frame.data, frame.linesize, 0, frame.height, planes.data(), strides.data());

  const bool has_gaps = row_bytes != 3 * frame.width;
  const ImageView view{
      .data = planes[0], .width = frame.width, .height = frame.height, .strides = Strides{strides[0], 3, 1}};
  const Image stored(view, std::move(rgb));
  return has_gaps && orientation == kUpright ? Image(view) : turn_upright(stored, orientation);
}

/// Only for what libswscale converts with the nearest chroma, so that a device gives the same colours.
std::optional<YuvPlanes> planes_of(const AVFrame& frame) {
  const auto is = [&](auto... formats) { return ((frame.format == formats) || ...); };
  const bool halves_rows = is(AV_PIX_FMT_YUV420P, AV_PIX_FMT_YUVJ420P);
  if (!(halves_rows || is(AV_PIX_FMT_YUV422P, AV_PIX_FMT_YUVJ422P)) || frame.height % 2 != 0 || frame.width % 2 != 0)
    return std::nullopt;

  // FFmpeg's factors are for the narrow range, in units of 2^-16.
  const bool is_full = has_full_range(static_cast<AVPixelFormat>(frame.format), frame.color_range);
  const auto rounded = [](int factor) { return (factor + 4) >> 3; };
  const auto chroma = [&](int factor) { return rounded(is_full ? factor * 224 / 255 : factor); };
  const int* factors = ffmpeg().sws_getCoefficients(frame.colorspace);
  return YuvPlanes{.planes = {frame.data[0], frame.data[1], frame.data[2]},
                   .strides = {frame.linesize[0], frame.linesize[1], frame.linesize[2]},
                   .halves_rows = halves_rows,
                   .matrix = {.black = is_full ? 0 : 16,
                              .luma = rounded((255 << 16) / (is_full ? 255 : 219)),
                              .red_from_v = chroma(factors[0]),
                              .green_from_u = chroma(-factors[2]),
                              .green_from_v = chroma(-factors[3]),
                              .blue_from_u = chroma(factors[1])}};
}

}  // namespace

Image to_image(const std::string& name, const HostFrame& given, int orientation, const PixelDemand& demand) {
  const std::optional<YuvPlanes> planes = demand ? planes_of(*given.frame) : std::nullopt;
  if (!planes) return to_rgb(name, given, orientation);
  const auto convert = [name, given, orientation] { return to_rgb(name, given, orientation); };
  return DeferredPixels::image({{given.frame->width, given.frame->height}, orientation, *planes}, convert, demand);
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
