#include "media/video/demuxer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <span>

#include "base/errors.h"
#include "media/codecs.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

std::span<AVStream*> streams_of(const AVFormatContext& format) {
  return {format.streams, format.nb_streams};
}

bool is_video(const AVStream& stream) {
  const bool is_cover = (stream.disposition & AV_DISPOSITION_ATTACHED_PIC) != 0;
  // FFmpeg would gladly show a text file as a film.
  constexpr std::array kText{AV_CODEC_ID_ANSI, AV_CODEC_ID_BINTEXT, AV_CODEC_ID_XBIN, AV_CODEC_ID_IDF};
  return stream.codecpar->codec_type == AVMEDIA_TYPE_VIDEO && !is_cover &&
         std::ranges::count(kText, stream.codecpar->codec_id) == 0;
}

bool has_sound(const AVFormatContext& format) {
  const auto is_sound = [](const AVStream* stream) { return stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO; };
  return std::ranges::any_of(streams_of(format), is_sound);
}

/// By FFmpeg's names for the demuxers of image files.
bool is_still_image(const AVInputFormat& format) {
  return format.name == std::string_view("image2") || std::string_view(format.name).ends_with("_pipe");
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

/// 0 if the header does not say.
std::int64_t stated_frames(const AVStream& stream) {
  constexpr std::int64_t kPlaceholder = 1 << 30;  // in an AVI file that was written to a pipe
  return stream.nb_frames < kPlaceholder ? stream.nb_frames : 0;
}

double stated_rate(const AVStream& stream) {
  for (const AVRational rate : {stream.avg_frame_rate, stream.r_frame_rate}) {
    if (rate.num > 0 && rate.den > 0) return av_q2d(rate);
  }
  return 0;
}

std::shared_ptr<const StreamParameters> describe(const AVStream& stream) {
  Owned<AVCodecParameters> parameters = own(ffmpeg().avcodec_parameters_alloc());
  if (ffmpeg().avcodec_parameters_copy(parameters.get(), stream.codecpar) < 0) throw std::bad_alloc();
  return std::make_shared<const StreamParameters>(
      StreamParameters{std::move(parameters), stream.time_base, stated_rate(stream), stream_orientation(stream)});
}

/// A camera's packets lie in its driver's memory, which goes when the camera is closed or unplugged.
Owned<AVPacket> with_own_bytes(const AVPacket& packet) {
  AVPacket borrowed = packet;
  borrowed.buf = nullptr;
  Owned<AVPacket> copy = own(ffmpeg().av_packet_alloc());
  if (ffmpeg().av_packet_ref(copy.get(), &borrowed) < 0) throw std::bad_alloc();
  return copy;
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
    : connection_(source, options, stop), stop_(std::move(stop)) {
  if (connection_.kind() != InputKind::video_file) {
    const bool is_download =
        source.starts_with("http") && !segmented() && std::string_view(format_.iformat->name) != "mpjpeg";
    live_ = options.live ? *options.live : !has_length() && !(is_download && arrives_as_a_file());
  }
  // Studying a live source would take seconds, so its first packet of video has to do.
  if (!live_ && stream_ == nullptr) choose_stream();
}

bool Demuxer::has_length() const {
  const auto counts_frames = [](const AVStream* stream) { return stated_frames(*stream) > 0; };
  return format_.duration > 0 || std::ranges::any_of(streams_of(format_), counts_frames) ||
         (format_.pb != nullptr && !segmented() && ffmpeg().avio_size(format_.pb) > 0);
}

bool Demuxer::may_replay() const {
  return format_.pb != nullptr && track_ && track_->parameters->codec_id != AV_CODEC_ID_MJPEG;
}

/// A file that a server sends without its length differs from a camera's stream only in coming faster than it plays.
bool Demuxer::arrives_as_a_file() {
  constexpr double kMinSpeed = 3;
  constexpr Seconds kMinTrial{1};
  constexpr Seconds kMaxBacklog{15};  // a live server may start with what it has kept
  constexpr std::size_t kMaxBytes = 64 << 20;
  if (is_still_image(*format_.iformat)) return true;
  const Clock::time_point start = Clock::now();
  Seconds played{0};
  std::size_t bytes = 0;
  while (Owned<AVPacket> packet = receive()) {
    const std::int64_t previous = read_ahead_.empty() ? AV_NOPTS_VALUE : read_ahead_.back()->dts;
    const bool has_stamps = previous != AV_NOPTS_VALUE && packet->dts != AV_NOPTS_VALUE;
    const double step = (static_cast<double>(packet->dts) - static_cast<double>(previous)) * av_q2d(stream_->time_base);
    played += Seconds(has_stamps ? std::clamp(step, 0.0, 1.0) : 1.0 / 60);
    bytes += sizeof(AVPacket) + packet->size;
    read_ahead_.push_back(std::move(packet));
    const Seconds waited = Clock::now() - start;
    if (played - waited > kMaxBacklog || bytes > kMaxBytes || has_length()) return true;
    if (waited > kMinTrial && played < kMinSpeed * waited) return false;
  }
  const Seconds waited = Clock::now() - start;
  return waited < kMinTrial / 4 || played > kMinSpeed * waited;
}

void Demuxer::choose_stream() {
  connection_.find_stream_info();
  const int best = ffmpeg().av_find_best_stream(&format_, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
  const AVStream* chosen = nullptr;
  for (const AVStream* stream : streams_of(format_)) {
    if (is_video(*stream) && (chosen == nullptr || stream->index == best)) chosen = stream;
  }
  if (chosen == nullptr && has_sound(format_)) fail<InputError>("{}: has no video in it, only sound", name());
  if (chosen == nullptr) fail<InputError>("{}: has no video in it. {}", name(), kRecorderHint);
  if (chosen->codecpar->format < 0) connection_.check_pixels();  // no frame has decoded
  select(*chosen);
}

void Demuxer::select(const AVStream& video) {
  stream_ = &video;
  if (!segmented()) return;
  // Or every variant of a playlist would be downloaded.
  for (AVStream* stream : streams_of(format_)) stream->discard = stream == stream_ ? AVDISCARD_DEFAULT : AVDISCARD_ALL;
}

std::optional<std::int64_t> Demuxer::frames() const {
  if (live_) return std::nullopt;
  if (stated_frames(*stream_) > 0) return stream_->nb_frames;
  const double estimate = stated_rate(*stream_) * static_cast<double>(format_.duration) / AV_TIME_BASE;
  if (!(estimate >= 1 && estimate < 1e15)) return std::nullopt;
  return std::llround(estimate);
}

/// Returns whether the packet is the video's. The others show how far the file goes.
bool Demuxer::accept(const AVPacket& packet) {
  const AVStream* stream = format_.streams[packet.stream_index];
  const std::int64_t end = av_sat_add64(std::max(packet.pts, packet.dts), std::max<std::int64_t>(packet.duration, 1));
  any_stream_end_ = std::max(any_stream_end_, static_cast<double>(end) * av_q2d(stream->time_base));
  if (stream_ == nullptr && is_video(*stream)) select(*stream);
  if (stream != stream_ || packet.size == 0) return false;
  ++packets_;
  video_end_ = std::max(video_end_, end);
  last_is_partial_ = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0;
  return true;
}

Owned<AVPacket> Demuxer::read() {
  if (read_ahead_.empty()) return receive();
  Owned<AVPacket> packet = std::move(read_ahead_.front());
  read_ahead_.pop_front();
  return packet;
}

Owned<AVPacket> Demuxer::receive() {
  Owned<AVPacket> packet = own(ffmpeg().av_packet_alloc());
  for (connection_.restart_timer(); !ended_; ffmpeg().av_packet_unref(packet.get())) {
    const int code = connection_.read(*packet);
    if (code >= 0 && accept(*packet)) break;
    if (code < 0 && code != AVERROR(EAGAIN)) {
      end(code);
    } else if (connection_.interrupted()) {
      end(AVERROR_EXIT);
    } else if (code < 0) {
      sleep_for(std::chrono::milliseconds(2), stop_);
    }
  }
  if (ended_) return nullptr;
  if (!track_) track_ = describe(*stream_);
  if (connection_.kind() == InputKind::camera) return with_own_bytes(*packet);
  return packet;
}

void Demuxer::end(int code) {
  ended_ = true;
  const bool is_cut = (code == AVERROR_INVALIDDATA || code == AVERROR_EOF) && !live_ && stream_ != nullptr &&
                      (last_is_partial_ || connection_.logged_cut() || ends_before_stated());
  if (is_cut) {
    end_error_ = "its data ends too soon";
  } else if (stream_ == nullptr && has_sound(format_)) {
    end_error_ = "it has only sound";
  } else if (code != AVERROR_EOF) {
    end_error_ = connection_.explain(code);
  }
}

/// Whether the header promises more than has come.
bool Demuxer::ends_before_stated() const {
  const std::string_view format = format_.iformat->name;
  if (format == "flv") {
    // It states only the length of its longest stream, and not exactly.
    constexpr double kSlack = 1;
    return format_.duration_estimation_method == AVFMT_DURATION_FROM_STREAM &&
           any_stream_end_ + kSlack < static_cast<double>(format_.duration) / AV_TIME_BASE;
  }
  // Fewer packets than the header counts are no proof, since it counts those too that an editor has trimmed off.
  if (packets_ >= stated_frames(*stream_)) return false;
  // FFmpeg shortens the duration of an AVI file that is smaller than it claims. Both are in the same units there.
  if (format == "avi") return stream_->duration < stream_->nb_frames;
  const auto start = static_cast<double>(std::max<std::int64_t>(stream_->start_time, 0));
  const double rate = stated_rate(*stream_);
  const double half_a_frame = rate > 0 ? 0.5 / rate / av_q2d(stream_->time_base) : 0;
  return static_cast<double>(video_end_) + half_a_frame < start + static_cast<double>(stream_->duration);
}

bool probe(const std::string& path, std::string_view head, bool is_pipe) {
  std::vector<std::uint8_t> padded(head.size() + AVPROBE_PADDING_SIZE);
  std::ranges::copy(head, padded.begin());
  // Without the name, since FFmpeg would take any bytes with an extension such as .h261 for video.
  AVProbeData data{"", padded.data(), static_cast<int>(head.size()), nullptr};
  const LogCapture log;
  int score = 0;
  const AVInputFormat* format = ffmpeg().av_probe_input_format3(&data, 1, &score);
  if (format == nullptr) return is_pipe;  // too little may have come yet, and any picture would be known by now
  if (is_still_image(*format)) return false;
  if (is_pipe) return true;
  // Only decoding tells a film from sound or from a chance match, and only a second frame tells it from a still GIF.
  Demuxer demuxer(path, {}, {});
  return demuxer.read() && demuxer.read() && demuxer.track()->parameters->format >= 0;
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
