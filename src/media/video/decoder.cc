#include "media/video/decoder.h"

#include <cmath>

#include "base/errors.h"
#include "base/limits.h"
#include "media/codecs.h"
#include "media/video/colours.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

/// Returns what `call` does, which may use the engine's GPU.
int call_with(const VideoEngine& engine, FunctionRef<int()> call) {
  if (!engine.use) return call();
  int code = 0;
  engine.use([&](void* /*context*/) { code = call(); });
  return code;
}

/// A copy in host memory. The engine has few frames, and gets this one back.
std::shared_ptr<const AVFrame> download(const std::string& name, const VideoEngine& engine, const AVFrame& frame) {
  const Functions& av = ffmpeg();
  const LogCapture log;
  const std::shared_ptr<AVFrame> copy = own(av.av_frame_alloc());
  int code = call_with(engine, [&] { return av.av_hwframe_transfer_data(copy.get(), &frame, 0); });
  if (code >= 0) code = av.av_frame_copy_props(copy.get(), &frame);
  if (code >= 0) code = av.av_frame_apply_cropping(copy.get(), AV_FRAME_CROP_UNALIGNED);
  if (code < 0) fail<DeviceError>("{}: a frame cannot be copied from the GPU: {}", name, error_text(code));
  return copy;
}

}  // namespace

bool suits_video_engine(const AVCodecParameters& video, std::optional<std::int64_t> frames) {
  // The host is as fast with small frames, and takes about as long over this many pixels as the engine takes to start.
  constexpr std::int64_t kLeastPixels = 500'000;
  constexpr std::int64_t kLeastPixelsInAll = 50'000'000;
  const std::int64_t pixels = std::int64_t{video.width} * video.height;
  return (video.codec_id == AV_CODEC_ID_H264 || video.codec_id == AV_CODEC_ID_HEVC) &&
         (video.format == AV_PIX_FMT_YUV420P || video.format == AV_PIX_FMT_YUVJ420P) && pixels >= kLeastPixels &&
         (!frames || *frames >= kLeastPixelsInAll / pixels);
}

Decoder::Decoder(const std::string& name, std::shared_ptr<const StreamParameters> track, bool live,
                 bool ignore_rotation, VideoEngine engine)
    : name_(name),
      track_(std::move(track)),
      engine_(std::move(engine)),
      ignore_rotation_(ignore_rotation),
      orientation_(track_->orientation) {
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
  if (engine_.use) attach_engine();
  if (code >= 0) code = av.avcodec_open2(codec_.get(), codec, nullptr);
  if (code < 0) fail<InputError>("{}: its {} video cannot be decoded: {}", name, codec->name, error_text(code));
}

/// FFmpeg goes back to its own decoder where it was built without NVDEC, or where the driver or the GPU refuses.
void Decoder::attach_engine() {
  const Functions& av = ffmpeg();
  AVBufferRef* device = av.av_hwdevice_ctx_alloc(AV_HWDEVICE_TYPE_CUDA);
  if (device == nullptr) return;
  engine_.use([&](void* context) {
    // The model's context, as the first member of an AVCUDADeviceContext. FFmpeg's own would take hundreds of
    // megabytes.
    *static_cast<void**>(reinterpret_cast<AVHWDeviceContext*>(device->data)->hwctx) = context;
    if (av.av_hwdevice_ctx_init(device) < 0) av.av_buffer_unref(&device);
  });
  codec_->hw_device_ctx = device;
  codec_->extra_hw_frames = engine_.frames_held;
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
  const int code = call_with(engine_, [&] { return ffmpeg().avcodec_send_packet(codec_.get(), packet); });
  if (code == AVERROR(ENOMEM)) throw std::bad_alloc();
  saw_damage_ |= code < 0 && code != AVERROR_EOF;
}

std::optional<DecodedFrame> Decoder::receive() {
  const LogCapture log;
  std::shared_ptr<AVFrame> frame = own(ffmpeg().av_frame_alloc());
  while (const int code =
             call_with(engine_, [&] { return ffmpeg().avcodec_receive_frame(codec_.get(), frame.get()); })) {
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
  const std::int64_t stamp = frame->best_effort_timestamp;
  // FFmpeg has cropped all but the left and the top of a frame on the GPU.
  const Size size{frame->width - static_cast<int>(frame->crop_left), frame->height - static_cast<int>(frame->crop_top)};
  auto convert = [name = name_, engine = engine_, given = HostFrame{std::move(frame), pool_},
                  orientation](const PixelDemand& demand) {
    if (given.frame->format != AV_PIX_FMT_CUDA) return to_image(name, given, orientation, demand);
    const std::shared_ptr<const AVFrame> copy = download(name, engine, *given.frame);
    return to_image(name, {copy, given.pool, copy->format == AV_PIX_FMT_NV12}, orientation, demand);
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
