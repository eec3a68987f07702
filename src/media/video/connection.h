#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/os_pipe.h"
#include "media/video/ffmpeg.h"
#include "media/video/video.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::string_view kRecorderHint =
    "If it is a recorder's export, it may be encrypted or in the maker's own format: export it as MP4";

/// The server may not be the one that the user meant.
struct UntrustedServer : InputError {
  using InputError::InputError;
};

/// FFmpeg's hold on a file, a camera or an address: TLS, time limits, and the failures that FFmpeg only logs.
class Connection final : LogListener {
 public:
  /// Throws InputError. `options.notice` hears of gaps.
  Connection(const std::string& source, VideoOptions options, std::stop_token stop);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() = default;

  /// Without passwords.
  const std::string& name() const { return name_; }
  InputKind kind() const { return kind_; }
  bool is_pipe() const { return pipe_ && pipe_->descriptor() >= 0; }
  AVFormatContext& format() const { return *format_; }
  /// It comes in files of several seconds each, as HLS does.
  bool segmented() const;

  /// Decodes the first frames, to learn what the header does not say.
  void find_stream_info();
  /// Starts the time after which the source counts as stalled.
  void restart_timer() { waiting_since_ = Clock::now(); }
  /// Returns FFmpeg's code, which is AVERROR_EOF only at a proper end.
  int read(AVPacket& packet);
  /// Whether it has been stopped, has stalled or is of no more use.
  bool interrupted();

  std::string explain(int code) const;
  /// Throws InputError if FFmpeg refused a frame for its size.
  void check_pixels() const;
  /// Whether the demuxer met the end of the file where it expected more.
  bool logged_cut() const { return logged_cut_; }
  /// Whether the demuxer met bytes that make no sense. It skips them.
  bool logged_damage() const { return logged_damage_; }

 private:
  std::string locate(const std::string& source, InputFormat& driver);
  [[noreturn]] void fail_to_open(int code) const;
  void check_redirect();
  void report_gaps();

  static int open_url(AVFormatContext* format, AVIOContext** io, const char* url, int flags, AVDictionary** options);
  static int read_http(void* http, std::uint8_t* buffer, int size);
  void on_log(void* object, int level, std::string_view format, va_list arguments) override;
  void on_tls_log(void* object, std::string_view format, va_list arguments);
  void on_gap_log(std::string_view format);

  std::string name_;
  InputKind kind_;
  VideoOptions options_;
  std::stop_token stop_;
  Clock::time_point waiting_since_ = Clock::now();
  std::optional<os::Pipe> pipe_;
  std::string location_;

  AVFormatContext* opening_ = nullptr;  // the format, while FFmpeg opens it
  decltype(AVFormatContext::io_open) default_open_ = nullptr;
  decltype(AVIOContext::read_packet) default_read_ = nullptr;
  bool configured_tls_ = false;
  std::string content_type_;
  bool awaits_chunk_ = false;
  bool closed_by_server_ = false;

  std::string fatal_error_;    // why the connection is of no more use
  std::string trust_error_;    // why the latest server was refused
  std::string segment_error_;  // why the latest segment or playlist did not open
  std::vector<std::string> gaps_;
  Size refused_size_;
  bool logged_cut_ = false;
  bool logged_damage_ = false;
  bool lost_packets_ = false;

  Owned<AVFormatContext> format_;  // last, since closing it runs the callbacks
};

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
