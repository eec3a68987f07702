#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/errors.h"
#include "base/strings.h"
#include "media/raster.h"
#include "media/video/ffmpeg.h"
#include "media/video/video.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

struct Codec {
  const char* name;
  const char* settings;
};

// Each is set for speed, and for thin lines and small text to stay sharp.
constexpr Codec kX264{"libx264", "preset=superfast,crf=23,bf=0"};
constexpr Codec kOpenH264{"libopenh264", "b=8M"};
constexpr Codec kMpeg4{"mpeg4", "qmin=3,qmax=3"};
constexpr Codec kVp8{"libvpx", "deadline=realtime,cpu-used=8,qmin=4,qmax=24,b=8M"};
constexpr std::array kH264OrMpeg4{kX264, kOpenH264, kMpeg4};

struct Container {
  std::string_view extension;
  const char* muxer;
  std::span<const Codec> codecs;  // best first
  bool fixed_rate = false;
  bool plays_unfinished = false;
};

constexpr std::array kContainers{
    Container{".mp4", "mp4", kH264OrMpeg4},
    Container{".mov", "mov", kH264OrMpeg4},
    Container{".mkv", "matroska", kH264OrMpeg4, false, true},
    Container{".webm", "webm", {&kVp8, 1}, false, true},
    Container{".avi", "avi", {&kMpeg4, 1}, true},
};

/// The finest clock that MPEG-4 allows in which the usual rates have whole frames.
constexpr int kTicksPerSecond = 60000;

const Container& container_for(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  const auto* found = std::ranges::find(kContainers, extension, &Container::extension);
  if (found == kContainers.end()) {
    fail<ArgumentError>("{}: the extension does not say what to write; expected .mp4, .mov, .mkv, .webm or .avi",
                        path.string());
  }
  return *found;
}

/// Players take colour at half the resolution, so an odd row or column is cut off.
Size even(Size size) {
  return {size.width > 1 ? size.width & ~1 : 1, size.height > 1 ? size.height & ~1 : 1};
}

/// Whether the name is ours to write to in place: it was free, or it is the empty file that `os::claim_name` leaves.
bool claim_for_recording(const std::filesystem::path& path) try {
  require_not_input(path);
  return os::claim_name(path) || (std::filesystem::is_regular_file(path) && std::filesystem::is_empty(path));
} catch (const std::system_error&) {
  return false;  // OutputFile reports it
}

class FfmpegEncoder final : public Encoder {
 public:
  FfmpegEncoder(const std::filesystem::path& path, Size size, double frame_rate, const std::string& comment)
      : name_(path.string()) {
    const Container& container = container_for(path);
    const Functions& av = ffmpeg();
    const LogCapture log;
    AVFormatContext* format = nullptr;
    check(av.avformat_alloc_output_context2(&format, nullptr, container.muxer, nullptr));
    format_.reset(format);
    if (!comment.empty()) check(av.av_dict_set(&format->metadata, "comment", comment.c_str(), 0));
    format_->flags |= AVFMT_FLAG_FLUSH_PACKETS;
    open_codec(container, even({std::max(size.width, 2), std::max(size.height, 2)}), frame_rate);
    frame_ticks_ = std::max(1LL, std::llround(1 / frame_rate / av_q2d(codec_->time_base)));

    stream_ = av.avformat_new_stream(format, nullptr);
    if (stream_ == nullptr) throw std::bad_alloc();
    check(av.avcodec_parameters_from_context(stream_->codecpar, codec_.get()));
    stream_->time_base = codec_->time_base;
    stream_->avg_frame_rate = codec_->framerate;
    if (!container.plays_unfinished || !claim_for_recording(path)) file_.emplace(path);
    check(av.avio_open(&format->pb, ("file:" + (file_ ? file_->temporary_path() : path).string()).c_str(),
                       AVIO_FLAG_WRITE));
    check(av.avformat_write_header(format, nullptr));
  }

  void write(const ImageView& image, std::optional<double> time) override {
    const LogCapture log;
    const bool was_incomplete = std::exchange(is_incomplete_, true);  // in case this throws
    const Owned<AVFrame> frame = convert(image);
    if (time) {
      const double tick = av_q2d(codec_->time_base);
      if (!origin_) origin_ = *time - (last_tick_ ? static_cast<double>(*last_tick_ + frame_ticks_) * tick : 0);
      // Matroska counts in milliseconds, and two frames cannot share one.
      const std::int64_t earliest = last_tick_ ? *last_tick_ + std::max(1LL, std::llround(0.001 / tick)) : 0;
      frame->pts = std::max<std::int64_t>(std::llround((*time - *origin_) / tick), earliest);
    } else {
      frame->pts = last_tick_ ? *last_tick_ + frame_ticks_ : 0;
    }
    last_tick_ = frame->pts;
    encode(frame.get());
    is_incomplete_ = was_incomplete;
  }

  void finish() override {
    const LogCapture log;
    encode(nullptr);
    check(ffmpeg().av_write_trailer(format_.get()));
    check(ffmpeg().avio_closep(&format_->pb));
    if (file_ && is_incomplete_) fail<OutputError>("{}: was not written, since a frame failed", name_);
    std::error_code ignored;
    if (file_ && (last_tick_ || !std::filesystem::exists(name_, ignored))) file_->commit();
  }

 private:
  void check(int code) const {
    if (code < 0) fail<OutputError>("{}: cannot be written: {}", name_, error_text(code));
  }

  void open_codec(const Container& container, Size size, double frame_rate) {
    const Functions& av = ffmpeg();
    for (const auto& [name, settings] : container.codecs) {
      const AVCodec* codec = av.avcodec_find_encoder_by_name(name);
      if (codec == nullptr) continue;
      codec_ = make_codec_context(codec);
      codec_->width = size.width;
      codec_->height = size.height;
      codec_->pix_fmt = AV_PIX_FMT_YUV420P;
      // What readers assume that look at no tags.
      codec_->colorspace = AVCOL_SPC_SMPTE170M;
      codec_->color_range = AVCOL_RANGE_MPEG;
      codec_->framerate = av.av_d2q(frame_rate, kTicksPerSecond);
      codec_->time_base = container.fixed_rate ? av_inv_q(codec_->framerate) : AVRational{1, kTicksPerSecond};
      codec_->gop_size = std::clamp(static_cast<int>(2 * frame_rate), 1, 250);
      if ((format_->oformat->flags & AVFMT_GLOBALHEADER) != 0) codec_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
      const int code = av.avcodec_open2(codec_.get(), codec, Dictionary(settings).get());
      if (code >= 0) return;
      if (std::string_view(name) == kOpenH264.name) continue;  // some systems have only a stub of it
      fail<OutputError>("{}: cannot be written: {} refuses {}x{} at {:g} frames a second: {}", name_, name, size.width,
                        size.height, frame_rate, error_text(code));
    }
    fail<OutputError>("{}: cannot be written: this FFmpeg lacks the encoder {}. Choose another extension", name_,
                      container.codecs.back().name);
  }

  Owned<AVFrame> convert(const ImageView& image) {
    const Functions& av = ffmpeg();
    Raster rgb = to_rgb8(image);
    const Size size = even(rgb.size());
    if (!scaler_ || size != scaled_from_) {
      scaler_ = own(av.sws_getContext(size.width, size.height, AV_PIX_FMT_RGB24, codec_->width, codec_->height,
                                      codec_->pix_fmt, SWS_BILINEAR, nullptr, nullptr, nullptr));
      scaled_from_ = size;
    }
    // FFmpeg reads a little past the end of a picture, which its own buffers allow for.
    const Owned<AVFrame> padded = make_frame(size, AV_PIX_FMT_RGB24);
    for (int y = 0; y < size.height; ++y) {
      std::memcpy(padded->data[0] + std::ptrdiff_t{y} * padded->linesize[0], rgb.row(y), std::size_t{3} * size.width);
    }
    Owned<AVFrame> frame = make_frame({codec_->width, codec_->height}, codec_->pix_fmt);
    av.sws_scale(scaler_.get(), padded->data, padded->linesize, 0, size.height, frame->data, frame->linesize);
    return frame;
  }

  Owned<AVFrame> make_frame(Size size, AVPixelFormat format) const {
    Owned<AVFrame> frame = own(ffmpeg().av_frame_alloc());
    frame->width = size.width;
    frame->height = size.height;
    frame->format = format;
    check(ffmpeg().av_frame_get_buffer(frame.get(), 0));
    return frame;
  }

  /// Null lets out what the codec still holds.
  void encode(const AVFrame* frame) {
    const Functions& av = ffmpeg();
    check(av.avcodec_send_frame(codec_.get(), frame));
    for (;;) {
      const Owned<AVPacket> packet = own(av.av_packet_alloc());
      const int code = av.avcodec_receive_packet(codec_.get(), packet.get());
      if (code == AVERROR(EAGAIN) || code == AVERROR_EOF) return;
      check(code);
      packet->duration = frame_ticks_;  // or the last frame would have none, and be left out
      av.av_packet_rescale_ts(packet.get(), codec_->time_base, stream_->time_base);
      check(av.av_write_frame(format_.get(), packet.get()));
    }
  }

  std::string name_;
  std::optional<OutputFile> file_;  // none for a recording that is written in place
  bool is_incomplete_ = false;
  Owned<AVFormatContext> format_;
  Owned<AVCodecContext> codec_;
  AVStream* stream_ = nullptr;
  Owned<SwsContext> scaler_;
  Size scaled_from_;
  std::int64_t frame_ticks_ = 1;
  std::optional<double> origin_;
  std::optional<std::int64_t> last_tick_;
};

}  // namespace

std::unique_ptr<Encoder> open_encoder(const std::filesystem::path& path, Size size, double frame_rate,
                                      const std::string& comment) {
  return std::make_unique<FfmpegEncoder>(path, size, frame_rate, comment);
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
