#include "media/video/demuxer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>

#include "base/address.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/os_camera.h"
#include "media/orientation.h"

namespace nightglass::video {
namespace {

bool is_video(const AVStream& stream) {
  const bool is_cover = (stream.disposition & AV_DISPOSITION_ATTACHED_PIC) != 0;
  // FFmpeg would gladly show a text file as a film.
  return stream.codecpar->codec_type == AVMEDIA_TYPE_VIDEO && !is_cover &&
         stream.codecpar->codec_id != AV_CODEC_ID_ANSI;
}

int stream_orientation(const AVStream& stream) {
#if NIGHTGLASS_STREAM_HAS_SIDE_DATA
  const std::span<const AVPacketSideData> all(stream.side_data, stream.nb_side_data);
#else
  const std::span<const AVPacketSideData> all(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data);
#endif
  const auto found = std::ranges::find(all, AV_PKT_DATA_DISPLAYMATRIX, &AVPacketSideData::type);
  return found == all.end() ? kUpright : orientation_of(found->data);
}

double stated_rate(const AVStream& stream) {
  for (const AVRational rate : {stream.avg_frame_rate, stream.r_frame_rate}) {
    if (rate.num > 0 && rate.den > 0) return av_q2d(rate);
  }
  return 0;
}

std::shared_ptr<const Track> describe(const AVStream& stream) {
  Owned<AVCodecParameters> parameters = own(ffmpeg().avcodec_parameters_alloc());
  if (ffmpeg().avcodec_parameters_copy(parameters.get(), stream.codecpar) < 0) throw std::bad_alloc();
  return std::make_shared<const Track>(
      Track{std::move(parameters), stream.time_base, stated_rate(stream), stream_orientation(stream)});
}

/// A camera's packets lie in its driver's memory, which goes when the camera is closed or unplugged.
Owned<AVPacket> with_own_bytes(const AVPacket& packet) {
  AVPacket borrowed = packet;
  borrowed.buf = nullptr;
  Owned<AVPacket> copy = own(ffmpeg().av_packet_alloc());
  if (ffmpeg().av_packet_ref(copy.get(), &borrowed) < 0) throw std::bad_alloc();
  return copy;
}

/// Or every variant of an HLS playlist would be downloaded.
void discard_all_but(const AVStream& wanted, AVFormatContext& format) {
  for (AVStream* stream : std::span(format.streams, format.nb_streams)) {
    if (stream != &wanted) stream->discard = AVDISCARD_ALL;
  }
}

}  // namespace

void sleep_for(Seconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
}

int orientation_of(const std::uint8_t* display_matrix) {
  // The stored point (x, y) is shown at (ax + cy, bx + dy).
  std::array<std::int32_t, 5> matrix{};
  std::memcpy(matrix.data(), display_matrix, sizeof matrix);
  const auto [a, b, perspective, c, d] = matrix;
  if (std::llabs(a) >= std::llabs(b)) return a >= 0 ? (d >= 0 ? 1 : 4) : (d >= 0 ? 2 : 3);
  return b > 0 ? (c > 0 ? 5 : 6) : (c > 0 ? 8 : 7);
}

Demuxer::Demuxer(const std::string& source, const VideoOptions& options, std::stop_token stop)
    : name_(without_passwords(source)), kind_(input_kind(source)), stop_(std::move(stop)), stall_(options.stall) {
  if (kind_ == InputKind::other || source.starts_with("file:")) kind_ = InputKind::video_file;
  open(source);
  live_ = kind_ != InputKind::video_file && options.live.value_or(!has_length());
  // Studying a live source would take seconds, so its first packet of video has to do.
  if (!live_) choose_stream();
}

void Demuxer::open(const std::string& source) {
  const Functions& av = ffmpeg();
  const LogCapture log;
  std::string location = source;
  decltype(av.av_find_input_format("")) driver = nullptr;
  if (kind_ == InputKind::camera) {
    enable_cameras();
    const os::Camera camera = os::find_camera(source);
    location = camera.device;
    driver = av.av_find_input_format(camera.driver.c_str());
    if (driver == nullptr) fail<InputError>("{}: this FFmpeg has no {} driver for cameras", name_, camera.driver);
  } else if (!is_address(source)) {
    if (std::error_code ignored; !std::filesystem::is_fifo(source, ignored)) {
      InputFile::open(source).reject_wrong_file_type("a video");
    }
    location = "file:" + source;  // or a name with a colon in it would be taken for an address
  }

  AVFormatContext* format = own(av.avformat_alloc_context()).release();
  format->interrupt_callback = {[](void* self) {
                                  const auto& demuxer = *static_cast<const Demuxer*>(self);
                                  return demuxer.stop_.stop_requested() || demuxer.stalled() ? 1 : 0;
                                },
                                this};
  // A camera's driver does not ask that callback, so it must not wait.
  if (kind_ == InputKind::camera) format->flags |= AVFMT_FLAG_NONBLOCK;
  // Over UDP a busy machine loses packets, and the picture smears until the next key frame.
  Dictionary settings("rtsp_flags=prefer_tcp,allowed_media_types=video");
  waiting_since_ = Clock::now();
  const int code = av.avformat_open_input(&format, location.c_str(), driver, settings.get());
  if (code < 0) log.check_pixels(name_);
  if (code == AVERROR_INVALIDDATA || code == AVERROR_EOF) {
    fail<InputError>(
        "{}: is not a video that FFmpeg can open. If it is a recording that was cut short or never finished, its index "
        "is missing: copy it again",
        name_);
  }
  if (code < 0) {
    const bool is_alias = kind_ == InputKind::camera && location != source;
    fail<InputError>("{}: {}cannot be opened: {}", name_, is_alias ? "the camera " + location + " " : "",
                     explain(code));
  }
  format_.reset(format);
  // The wait for the next segment is as long as a segment.
  if (segmented()) stall_ *= 4;
}

bool Demuxer::segmented() const {
  const std::string_view format = format_->iformat->name;
  return format == "hls" || format == "dash";
}

bool Demuxer::has_length() const {
  const auto counts_frames = [](const AVStream* stream) { return stream->nb_frames > 0; };
  return format_->duration > 0 ||
         std::ranges::any_of(std::span(format_->streams, format_->nb_streams), counts_frames) ||
         (format_->pb != nullptr && !segmented() && ffmpeg().avio_size(format_->pb) > 0);
}

void Demuxer::choose_stream() {
  const LogCapture log(format_.get());
  waiting_since_ = Clock::now();
  ffmpeg().avformat_find_stream_info(format_.get(), nullptr);  // if it fails, there may be frames all the same
  heard_of_cut_ = log.heard_of_cut();
  const std::span streams(format_->streams, format_->nb_streams);
  const int best = ffmpeg().av_find_best_stream(format_.get(), AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
  for (const AVStream* stream : streams) {
    if (is_video(*stream) && (stream_ == nullptr || stream->index == best)) stream_ = stream;
  }
  if (stream_ == nullptr) fail<InputError>("{}: has no video in it", name_);
  if (stream_->codecpar->format < 0) log.check_pixels(name_);  // no frame has decoded
  discard_all_but(*stream_, *format_);
}

std::optional<std::int64_t> Demuxer::frames() const {
  if (live_) return std::nullopt;
  if (stream_->nb_frames > 0) return stream_->nb_frames;
  const double estimate = stated_rate(*stream_) * static_cast<double>(format_->duration) / AV_TIME_BASE;
  if (!(estimate >= 1 && estimate < 1e15)) return std::nullopt;
  return std::llround(estimate);
}

bool Demuxer::is_ours(const AVPacket& packet) {
  const AVStream* stream = format_->streams[packet.stream_index];
  if (stream_ == nullptr && is_video(*stream)) {
    stream_ = stream;
    discard_all_but(*stream_, *format_);
  }
  return stream == stream_ && packet.size > 0;
}

Owned<AVPacket> Demuxer::read() {
  Owned<AVPacket> packet = own(ffmpeg().av_packet_alloc());
  waiting_since_ = Clock::now();
  for (;;) {
    const LogCapture log(format_.get());
    const bool is_over = stop_.stop_requested() || stalled();
    const int code = is_over ? AVERROR_EXIT : ffmpeg().av_read_frame(format_.get(), packet.get());
    heard_of_cut_ |= log.heard_of_cut();
    if (code == AVERROR(EAGAIN)) {
      sleep_for(std::chrono::milliseconds(2), stop_);
    } else if (code < 0) {
      if (code != AVERROR_EOF || stalled()) fault_ = explain(code);
      const bool is_cut = code == AVERROR_INVALIDDATA || code == AVERROR_EOF;
      if (is_cut && !live_ && (last_is_partial_ || heard_of_cut_ || lacks_stated_frames())) {
        fault_ = "its data ends too soon";
      }
      return nullptr;
    } else if (is_ours(*packet)) {
      break;
    }
    ffmpeg().av_packet_unref(packet.get());
  }
  if (!track_) track_ = describe(*stream_);
  ++packets_;
  last_is_partial_ = (packet->flags & AV_PKT_FLAG_CORRUPT) != 0;
  const std::int64_t time = std::max(packet->pts, packet->dts);
  reached_ = std::max(reached_, av_sat_add64(time, std::max<std::int64_t>(packet->duration, 1)));
  if (kind_ == InputKind::camera) return with_own_bytes(*packet);
  return packet;
}

/// Fewer packets than the header counts are no proof, since it counts those too that an editor has trimmed off.
bool Demuxer::lacks_stated_frames() const {
  if (packets_ >= stream_->nb_frames) return false;
  // FFmpeg shortens the duration of an AVI file that is smaller than it claims. Both are in the same units there.
  if (std::string_view(format_->iformat->name) == "avi") return stream_->duration < stream_->nb_frames;
  const auto start = static_cast<double>(std::max<std::int64_t>(stream_->start_time, 0));
  const double rate = stated_rate(*stream_);
  const double half_a_frame = rate > 0 ? 0.5 / rate / av_q2d(stream_->time_base) : 0;
  return static_cast<double>(reached_) + half_a_frame < start + static_cast<double>(stream_->duration);
}

bool Demuxer::stalled() const {
  return kind_ != InputKind::video_file && Clock::now() - waiting_since_ > stall_;
}

std::string Demuxer::explain(int code) const {
  if (stalled() || code == AVERROR_EXIT) return fmt::format("no video came for {:g} s", stall_.count());
  const bool was_open = format_ != nullptr;
  return was_open && kind_ == InputKind::address && code == AVERROR(EIO) ? "the connection broke" : error_text(code);
}

}  // namespace nightglass::video
