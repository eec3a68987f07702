#include "media/video/connection.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "base/address.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/strings.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

constexpr std::string_view kUncheckable =
    "this FFmpeg cannot check the certificate of such a source. To trust any server, give --no-verify-tls "
    "(verify_tls)";

struct Url {
  std::string scheme;
  std::string host;
  bool has_login = false;
};

Url split_url(const char* url) {
  std::array<char, 256> scheme{};
  std::array<char, 256> login{};
  std::array<char, 256> host{};
  ffmpeg().av_url_split(scheme.data(), scheme.size(), login.data(), login.size(), host.data(), host.size(), nullptr,
                        nullptr, 0, url);
  return {scheme.data(), host.data(), login[0] != 0};
}

/// With OpenSSL, FFmpeg 5 takes a certificate for any name. That is taken to hold before version 8.
bool checks_host_names() {
  return LIBAVFORMAT_VERSION_MAJOR >= 62 ||
         std::string_view(ffmpeg().avformat_configuration()).find("--enable-openssl") == std::string_view::npos;
}

void check_certificates(const std::filesystem::path& path) {
  constexpr std::uint64_t kMaxBytes = 16 << 20;
  if (InputFile::open(path).read_all(kMaxBytes).find("-----BEGIN CERTIFICATE") != std::string::npos) return;
  fail<InputError>("{}: has no certificate in PEM form. Convert it with `openssl x509 -inform der`", path.string());
}

std::string text_option(void* object, const char* name) {
  std::uint8_t* value = nullptr;
  ffmpeg().av_opt_get(object, name, AV_OPT_SEARCH_CHILDREN, &value);
  const std::unique_ptr<void, void (*)(void*)> owner(value, ffmpeg().av_free);
  return value == nullptr ? "" : reinterpret_cast<const char*>(value);
}

}  // namespace

Connection::Connection(const std::string& source, VideoOptions options, std::stop_token stop)
    : name_(without_passwords(source)),
      kind_(is_camera(source)                                    ? InputKind::camera
            : is_address(source) && !source.starts_with("file:") ? InputKind::address
                                                                 : InputKind::video_file),
      options_(std::move(options)),
      stop_(std::move(stop)) {
  const Functions& av = ffmpeg();
  const LogCapture log(this);
  InputFormat driver = nullptr;
  location_ = locate(source, driver);

  // RTSP: over UDP a busy machine loses packets, and the picture smears until the next key frame.
  // HLS: it is for us to give up on a playlist, and a segment that is fetched ahead may fail without being lost.
  // A single picture: its name is no pattern.
  Dictionary settings(
      "rtsp_flags=prefer_tcp,allowed_media_types=video,"
      "max_reload=2147483647,m3u8_hold_counters=2147483647,http_multiple=0,pattern_type=none");
  // Or an unfinished playlist would be read only from its last three segments on.
  if (kind_ == InputKind::video_file || options_.live == false) settings.set("live_start_index", "0");
  if (kind_ == InputKind::address && options_.verify_tls) {
    if (options_.tls_ca.empty())
      options_.tls_ca = os::environment("SSL_CERT_FILE").value_or("");
    else
      check_certificates(options_.tls_ca);
    // FFmpeg does not pass the TLS options on to every connection that it makes, as for DASH's segments. So TLS is
    // banned, except where `open_url` or `on_tls_log` sets them.
    if (!source.starts_with("rtsp") || !checks_host_names()) settings.set("protocol_blacklist", "tls");
    // RTMP's tunnel through HTTPS does not even pass the ban on.
    if (source.starts_with("rtmpts")) settings.set("protocol_blacklist", "ffrtmphttp");
  }

  AVFormatContext* format = opening_ = own(av.avformat_alloc_context()).release();
  format->opaque = this;
  format->interrupt_callback = {[](void* self) { return static_cast<Connection*>(self)->interrupted() ? 1 : 0; }, this};
  default_open_ = std::exchange(format->io_open, open_url);
  // A camera's driver does not ask the interrupt callback, so it must not wait.
  if (kind_ == InputKind::camera) format->flags |= AVFMT_FLAG_NONBLOCK;
  restart_timer();
  const int code = av.avformat_open_input(&format, location_.c_str(), driver, settings.get());
  opening_ = nullptr;
  format_.reset(format);
  const bool is_doubtful = code < 0 || format->probe_score <= AVPROBE_SCORE_EXTENSION;
  if (std::error_code ignored;
      is_doubtful && location_ == "file:" + source && !is_other(std::filesystem::status(source, ignored))) {
    InputFile::open(source).reject_wrong_file_type("a video");
  }
  if (code < 0) fail_to_open(code);
  // The wait for the next segment is as long as a segment.
  if (segmented()) options_.stall *= 4;
}

/// The source in FFmpeg's terms.
std::string Connection::locate(const std::string& source, InputFormat& driver) {
  if (kind_ == InputKind::camera) {
    enable_cameras();
    const os::Camera camera = os::find_camera(source);
    driver = ffmpeg().av_find_input_format(camera.driver.c_str());
    if (driver == nullptr) fail<InputError>("{}: this FFmpeg has no {} driver for cameras", name_, camera.driver);
    return camera.device;
  }
  if (is_address(source)) return source;
  // FFmpeg's own reading of a pipe blocks, so a silent one could not be stopped.
  if (pipe_.emplace(source).descriptor() >= 0) {
    while (!pipe_->wait(-1)) continue;
    return fmt::format("pipe:{}", pipe_->descriptor());
  }
  return "file:" + source;  // or a name with a colon in it would be taken for an address
}

void Connection::fail_to_open(int code) const {
  check_pixels();
  if (!trust_error_.empty()) fail<UntrustedServer>("{}: cannot be opened: {}", name_, trust_error_);
  if (content_type_.starts_with("text/html")) fail<InputError>("{}: is {}", name_, kWebPage);
  if ((code == AVERROR_INVALIDDATA || code == AVERROR_EOF) && fatal_error_.empty() && segment_error_.empty()) {
    if (content_type_.find("mpegurl") != std::string::npos || location_.ends_with(".m3u")) {
      fail<InputError>("{}: is a playlist, but not of HLS segments. Give the files or addresses in it", name_);
    }
    if (content_type_.find("json") != std::string::npos || content_type_.find("xml") != std::string::npos) {
      fail<InputError>("{}: is not a video: the server answers with {}. Check the address", name_, content_type_);
    }
    fail<InputError>(
        "{}: is not a video that FFmpeg can open. If it is a recording that was cut short or never finished, its index "
        "is missing: copy it again. {}",
        name_, kRecorderHint);
  }
  const bool is_alias = kind_ == InputKind::camera && location_ != name_;
  fail<InputError>("{}: {}cannot be opened: {}", name_, is_alias ? "the camera " + location_ + " " : "", explain(code));
}

bool Connection::segmented() const {
  const std::string_view format = format_->iformat->name;
  return format == "hls" || format == "dash";
}

void Connection::find_stream_info() {
  const LogCapture log(this);
  restart_timer();
  ffmpeg().avformat_find_stream_info(format_.get(), nullptr);  // if it fails, there may be frames all the same
}

int Connection::read(AVPacket& packet) {
  const LogCapture log(this);
  const int code = stop_.stop_requested() ? AVERROR_EXIT : ffmpeg().av_read_frame(format_.get(), &packet);
  report_gaps();
  return code == AVERROR_EOF && !(fatal_error_.empty() && segment_error_.empty()) ? AVERROR(EIO) : code;
}

void Connection::report_gaps() {
  for (const std::string& cause : std::exchange(gaps_, {})) {
    if (options_.notice && !stop_.stop_requested()) options_.notice(fmt::format("{}: has a gap: {}", name_, cause));
  }
}

bool Connection::interrupted() {
  if (opening_ != nullptr) check_redirect();
  const bool can_stall = kind_ != InputKind::video_file || (format_ && segmented());
  if (fatal_error_.empty() && can_stall && Clock::now() - waiting_since_ > options_.stall) {
    fatal_error_ = fmt::format("no video came for {:g} s", options_.stall.count());
  }
  return stop_.stop_requested() || !fatal_error_.empty();
}

/// RTSP follows a redirect with the login in hand. FFmpeg asks `interrupted` before it connects and before it writes.
void Connection::check_redirect() {
  if (!location_.starts_with("rtsp") || !trust_error_.empty()) return;
  const Url given = split_url(location_.c_str());
  const Url target = split_url(opening_->url);
  const bool drops_tls = options_.verify_tls && given.scheme == "rtsps" && target.scheme != "rtsps";
  if (drops_tls || (given.has_login && target.host != given.host)) {
    trust_error_ = fmt::format("it redirects to {}, which is {}. If you trust that address, give it instead",
                               without_passwords(opening_->url),
                               drops_tls ? "not encrypted" : "another host and would get the password");
  } else if (options_.verify_tls && target.scheme == "rtsps" && !configured_tls_) {
    trust_error_ = kUncheckable;
  }
  if (!trust_error_.empty()) fatal_error_ = trust_error_;
}

std::string Connection::explain(int code) const {
  if (!fatal_error_.empty()) return fatal_error_;
  if (!segment_error_.empty()) return segment_error_;
  if (!trust_error_.empty()) return trust_error_;
  return format_ && kind_ == InputKind::address && code == AVERROR(EIO) ? "the connection broke" : error_text(code);
}

void Connection::check_pixels() const {
  const auto [width, height] = refused_size_;
  if (width < 1 || height < 1) return;
  fail<InputError>("{}: has frames of {}x{} pixels, and the limit is a little under {}. Scale it down", name_, width,
                   height, limits::kImagePixels);
}

/// FFmpeg opens the source through this, and HLS's playlists, keys and segments.
int Connection::open_url(AVFormatContext* format, AVIOContext** io, const char* url, int flags,
                         AVDictionary** options) try {
  Connection& self = *static_cast<Connection*>(format->opaque);
  const bool is_source = io == &format->pb;
  Dictionary settings(options == nullptr ? nullptr : *options);
  settings.set("tls_verify", self.options_.verify_tls ? "1" : "0");
  if (!self.options_.tls_ca.empty()) settings.set("ca_file", self.options_.tls_ca.string());

  const std::string scheme = split_url(url).scheme;
  constexpr std::array kTakeTlsOptions{"http", "https", "crypto+http", "crypto+https", "rtmps", "tls"};
  char* const banned = format->protocol_blacklist;
  self.trust_error_.clear();
  if (std::ranges::count(kTakeTlsOptions, scheme) > 0 && checks_host_names()) format->protocol_blacklist = nullptr;
  const int code = self.default_open_(format, io, url, flags, settings.get());
  format->protocol_blacklist = banned;

  if (!is_source) {
    self.segment_error_.clear();
    if (code < 0)
      self.segment_error_ = fmt::format("{} cannot be opened: {}", without_passwords(url), self.explain(code));
  } else if (code >= 0 && scheme.starts_with("http")) {
    self.content_type_ = lower_case(text_option(*io, "mime_type"));
    self.default_read_ = std::exchange((*io)->read_packet, read_http);
    // By its name, a snapshot would get the demuxer for files, which needs the length. So the content alone decides.
    const AVOutputFormat* named = ffmpeg().av_guess_format(nullptr, url, nullptr);
    if (named != nullptr && named->name == std::string_view("image2")) {
      ffmpeg().av_probe_input_buffer2(*io, &format->iformat, "", nullptr, 0, 0);
    }
  }
  return code;
} catch (const std::bad_alloc&) {
  return AVERROR(ENOMEM);
}

/// Corrects how FFmpeg ends a body of unknown length. To it, a server that ends the body by closing has failed, and
/// one that hangs up between two chunks has not.
int Connection::read_http(void* http, std::uint8_t* buffer, int size) {
  Connection& self = *static_cast<Connection*>(LogCapture::listener());
  const int code = self.default_read_(http, buffer, size);
  if (code >= 0 || !(code == AVERROR_EOF || self.closed_by_server_)) return code;
  return self.awaits_chunk_ ? AVERROR(EIO) : AVERROR_EOF;
}

void Connection::on_log(void* object, int level, std::string_view format, va_list arguments) {
  if (format.starts_with("Picture size %ux%u ")) {
    refused_size_.width = static_cast<int>(va_arg(arguments, unsigned));
    refused_size_.height = static_cast<int>(va_arg(arguments, unsigned));
  } else if (format.starts_with("Protocol '%s' not on whitelist") && kind_ == InputKind::video_file) {
    fatal_error_ = "it is a playlist that points to the network, which a file may not. Give the stream's own address";
  } else if (format.starts_with("Chunked encoding data size")) {
    awaits_chunk_ = va_arg(arguments, std::uint64_t) > 0;
  } else if (format.starts_with("Stream ends prematurely")) {
    const std::uint64_t received = va_arg(arguments, std::uint64_t);
    const std::uint64_t expected = va_arg(arguments, std::uint64_t);
    closed_by_server_ = expected == UINT64_MAX;
    if (!closed_by_server_ && format_ && segmented()) {
      gaps_.push_back(fmt::format("a segment broke off after {} of {} bytes", received, expected));
    }
  } else if (object != nullptr && level <= AV_LOG_DEBUG) {
    const bool is_complaint = level <= AV_LOG_ERROR && object == format_.get();
    logged_cut_ |= is_complaint && format_->pb != nullptr && format_->pb->eof_reached != 0 && !segmented();
    logged_damage_ |= is_complaint || format.starts_with("Continuity check failed");
    on_tls_log(object, format, arguments);
    on_gap_log(format);
  }
}

void Connection::on_tls_log(void* object, std::string_view format, va_list arguments) {
  if (format.starts_with("Protocol '%s' on blacklist")) trust_error_ = kUncheckable;
  // The FFmpeg of Ubuntu 22.04 and 24.04 may open DASH's segments without our ban on TLS. It then logs this first.
  if (options_.verify_tls && format.starts_with("Setting default whitelist")) {
    const AVFormatContext* source = opening_ != nullptr ? opening_ : format_.get();
    if (source != nullptr && source->iformat != nullptr && source->iformat->name == std::string_view("dash")) {
      ffmpeg().av_opt_set(object, "protocol_blacklist", "tls", 0);
    }
  }
  if (!options_.verify_tls || (*static_cast<const AVClass**>(object))->item_name == nullptr ||
      (*static_cast<const AVClass**>(object))->item_name(object) != std::string_view("tls")) {
    return;
  }
  const Functions& av = ffmpeg();
  if (format.starts_with("No default whitelist set")) {
    // RTSP gives its TLS connection no options. This line, which comes just before the handshake, is the only way to
    // reach it. Without the line, `check_redirect` refuses to go on.
    const std::string trusted = options_.tls_ca.string();
    configured_tls_ =
        av.av_opt_set(object, "tls_verify", "1", AV_OPT_SEARCH_CHILDREN) >= 0 &&
        (trusted.empty() || av.av_opt_set(object, "ca_file", trusted.c_str(), AV_OPT_SEARCH_CHILDREN) >= 0);
  } else if (format.find("certificate") != format.npos) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), std::string(format).c_str(), arguments);
    const std::string_view cause(text.data());
    trust_error_ = fmt::format(
        "its TLS certificate is not trusted ({}). If it is a camera's own, give it with --tls-ca (tls_ca) and use the "
        "host name that it is for, or trust any server with --no-verify-tls (verify_tls)",
        cause.substr(0, cause.find('\n')));
  }
}

void Connection::on_gap_log(std::string_view format) {
  constexpr std::size_t kMaxGaps = 16;
  if (!fatal_error_.empty() || gaps_.size() >= kMaxGaps) return;
  if (format.starts_with("Failed to open segment")) {
    gaps_.push_back(segment_error_.empty() ? "a segment cannot be opened" : segment_error_);
  } else if (format.starts_with("skipping ") && format.find("segments ahead") != format.npos) {
    gaps_.emplace_back("segments left the playlist before they were read");
  } else if (format.starts_with("RTP: missed") && !std::exchange(lost_packets_, true)) {
    gaps_.emplace_back("packets are lost on the way, so frames may be missing or smeared");
  } else if (format.starts_with("Failed to reload playlist")) {
    fatal_error_ = segment_error_.empty() ? "its playlist cannot be read" : segment_error_;
  } else if (format.starts_with("Media sequence changed unexpectedly")) {
    fatal_error_ = "its playlist has started again";
  }
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
