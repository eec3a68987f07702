#include "media/video/decoder.h"

#include <array>
#include <cmath>

#include "base/errors.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/per_thread.h"
#include "media/codecs.h"
#include "media/raster.h"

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

Owned<SwsContext> make_scaler(const PixelFormat& colours) {
  const Functions& av = ffmpeg();
  const auto format = static_cast<AVPixelFormat>(colours.format);
  const auto [width, height] = colours.size;
  Owned<SwsContext> scaler(av.sws_getContext(width, height, format, width, height, AV_PIX_FMT_RGB24, SWS_BICUBIC,
                                             nullptr, nullptr, nullptr));
  if (!scaler) return nullptr;
  // Without tags it is BT.601, and in the narrow range unless it is JPEG's or grey, as FFmpeg and OpenCV have it.
  const AVPixFmtDescriptor& layout = *av.av_pix_fmt_desc_get(format);
  const bool is_full_by_default = std::string_view(layout.name).starts_with("yuvj") || layout.nb_components < 3;
  const bool is_full =
      colours.range == AVCOL_RANGE_UNSPECIFIED ? is_full_by_default : colours.range == AVCOL_RANGE_JPEG;
  const int* matrix = av.sws_getCoefficients(colours.matrix);
  constexpr int kUnchanged = 1 << 16;
  av.sws_setColorspaceDetails(scaler.get(), matrix, is_full ? 1 : 0, matrix, 1, 0, kUnchanged, kUnchanged);
  return scaler;
}

Image to_rgb(const std::string& name, const AVFrame& frame, int orientation) {
  const LogCapture log;
  auto& [colours, scaler] = per_thread<std::pair<PixelFormat, Owned<SwsContext>>>();
  const PixelFormat wanted{{frame.width, frame.height}, frame.format, frame.colorspace, frame.color_range};
  if (!scaler || colours != wanted) scaler = make_scaler(colours = wanted);
  if (!scaler) fail<InputError>("{}: FFmpeg cannot turn its kind of pixels into RGB", name);

  // FFmpeg's vector loops need whole vectors in each row, and write a little past the last.
  constexpr int kVectorPixels = 16;
  Raster rgb({round_up(frame.width, kVectorPixels), frame.height + ceil_div(kVectorPixels * 2, frame.width)}, 3);
  const std::array<std::uint8_t*, 4> planes{rgb.row(0)};
  const std::array<int, 4> strides{static_cast<int>(rgb.row_bytes())};
  ffmpeg().sws_scale(scaler.get(), frame.data, frame.linesize, 0, frame.height, planes.data(), strides.data());

  const bool has_gaps = rgb.size().width != frame.width;
  const ImageView view{
      .data = planes[0], .width = frame.width, .height = frame.height, .strides = Strides{strides[0], 3, 1}};
  const Image stored(view, std::make_shared<Raster>(std::move(rgb)));
  return has_gaps && orientation == kUpright ? Image(view) : turn_upright(stored, orientation);
}

}  // namespace

Decoder::Decoder(const std::string& name, std::shared_ptr<const StreamParameters> track, bool live,
                 bool ignore_rotation)
    : name_(name), track_(std::move(track)), ignore_rotation_(ignore_rotation), orientation_(track_->orientation) {
  const Functions& av = ffmpeg();
  const LogCapture log;
  const AVCodecID id = track_->parameters->codec_id;
  const AVCodec* codec = av.avcodec_find_decoder(id);
  if (codec == nullptr) {
    fail<InputError>("{}: is coded as {}, for which this FFmpeg has no decoder", name, av.avcodec_get_name(id));
  }
  codec_ = make_codec_context(codec);
  int code = av.avcodec_parameters_to_context(codec_.get(), track_->parameters.get());
  codec_->pkt_timebase = track_->time_base;
  codec_->max_pixels = limits::kImagePixels;
  // Threads that take a frame each would delay a live source by as many frames.
  if (live) codec_->thread_type = FF_THREAD_SLICE;
  if (code >= 0) code = av.avcodec_open2(codec_.get(), codec, nullptr);
  if (code < 0) fail<InputError>("{}: its {} video cannot be decoded: {}", name, codec->name, error_text(code));
}

double Decoder::frame_rate() const {
  constexpr double kMaxRate = 2000;  // beyond that, it is a container's clock
  const AVRational coded = codec_->framerate;
  for (const double rate : {track_->frame_rate, coded.den > 0 ? av_q2d(coded) : 0}) {
    if (rate > 0 && rate < kMaxRate) return rate;
  }
  return kDefaultFrameRate;
}

void Decoder::send(const AVPacket* packet) {
  const LogCapture log;
  const int code = ffmpeg().avcodec_send_packet(codec_.get(), packet);
  if (code == AVERROR(ENOMEM)) throw std::bad_alloc();
  saw_damage_ |= code < 0 && code != AVERROR_EOF;
}

std::optional<DecodedFrame> Decoder::receive() {
  const LogCapture log;
  const std::shared_ptr<AVFrame> frame = own(ffmpeg().av_frame_alloc());
  while (const int code = ffmpeg().avcodec_receive_frame(codec_.get(), frame.get())) {
    if (code == AVERROR(EAGAIN) || code == AVERROR_EOF) return std::nullopt;
    if (code == AVERROR(ENOMEM)) throw std::bad_alloc();
    saw_damage_ = true;
  }
  saw_damage_ |= frame->decode_error_flags != 0;
  // H.264 and JPEG can say it themselves, and it holds until they say otherwise.
  if (const AVFrameSideData* matrix = ffmpeg().av_frame_get_side_data(frame.get(), AV_FRAME_DATA_DISPLAYMATRIX)) {
    orientation_ = orientation_of(matrix->data);
  }
  const int orientation = ignore_rotation_ ? kUpright : orientation_;
  const bool is_sideways = orientation >= 5;
  const std::int64_t stamp = frame->best_effort_timestamp;
  return DecodedFrame{.size = is_sideways ? Size{frame->height, frame->width} : Size{frame->width, frame->height},
                      .to_rgb = [name = name_, frame, orientation] { return to_rgb(name, *frame, orientation); },
                      .time = stamp == AV_NOPTS_VALUE ? NAN : static_cast<double>(stamp) * av_q2d(track_->time_base)};
}

std::vector<std::string> common_decoders() {
  std::vector<std::string> names;
  for (const AVCodecID id : {AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_AV1, AV_CODEC_ID_VP8, AV_CODEC_ID_VP9,
                             AV_CODEC_ID_MPEG2VIDEO, AV_CODEC_ID_MPEG4, AV_CODEC_ID_MJPEG, AV_CODEC_ID_GIF}) {
    if (const AVCodec* codec = ffmpeg().avcodec_find_decoder(id)) names.emplace_back(codec->name);
  }
  return names;
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
