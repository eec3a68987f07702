#include "media/video/decoder.h"

#include <cmath>

#include "base/errors.h"
#include "base/limits.h"
#include "media/codecs.h"
#include "media/video/colours.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

Decoder::Decoder(const std::string& name, std::shared_ptr<const StreamParameters> track, bool low_delay,
                 bool ignore_rotation)
    : name_(name), track_(std::move(track)), ignore_rotation_(ignore_rotation), orientation_(track_->orientation) {
  const Functions& av = ffmpeg();
  const LogCapture log;
  const AVCodecID id = track_->parameters->codec_id;
  const AVCodec* codec = av.avcodec_find_decoder(id);
  if (codec == nullptr) {
    fail<InputError>("{}: is coded as {}, for which this FFmpeg has no decoder", name, av.avcodec_get_name(id));
  }
  codec_ = make_codec_context(codec, &concealed_);
  int code = av.avcodec_parameters_to_context(codec_.get(), track_->parameters.get());
  codec_->pkt_timebase = track_->time_base;
  codec_->max_pixels = limits::kImagePixels;
  // Threads that take a frame each would hold back as many frames.
  if (low_delay) codec_->thread_type = FF_THREAD_SLICE;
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
  std::shared_ptr<AVFrame> frame = own(ffmpeg().av_frame_alloc());
  while (const int code = ffmpeg().avcodec_receive_frame(codec_.get(), frame.get())) {
    if (code == AVERROR(EAGAIN) || code == AVERROR_EOF) return std::nullopt;
    if (code == AVERROR(ENOMEM)) throw std::bad_alloc();
    saw_damage_ = true;
  }
  saw_damage_ |= frame->decode_error_flags != 0 || concealed_;
  // H.264 and JPEG can say it themselves, and it holds until they say otherwise.
  if (const AVFrameSideData* matrix = ffmpeg().av_frame_get_side_data(frame.get(), AV_FRAME_DATA_DISPLAYMATRIX)) {
    orientation_ = orientation_of(matrix->data);
  }
  const int orientation = ignore_rotation_ ? kUpright : orientation_;
  const std::int64_t stamp = frame->best_effort_timestamp;
  const Size size{frame->width, frame->height};
  auto convert = [name = name_, given = HostFrame{std::move(frame), pool_}, orientation](const PixelDemand& demand) {
    return to_image(name, given, orientation, demand);
  };
  return DecodedFrame{.size = Turn::of(orientation).upright(size),
                      .to_rgb = std::move(convert),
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
