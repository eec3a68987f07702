#include "media/video/ffmpeg.h"

#include <libavdevice/version.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

#include "base/errors.h"
#include "base/os.h"

namespace nightglass::video::NIGHTGLASS_FFMPEG {
namespace {

/// Added to the levels of our codecs' log lines. It keeps those of their threads from being printed, and marks them.
constexpr int kLevelOffset = 151;

/// Before FFmpeg 6.1, a frame loses its `decode_error_flags` if another thread gives it out than decoded it.
void note_concealment(void* object, int level, std::string_view format) {
  if (level != AV_LOG_INFO + kLevelOffset || !format.starts_with("concealing ")) return;
  if (auto* noted = static_cast<std::atomic<bool>*>(static_cast<AVCodecContext*>(object)->opaque)) *noted = true;
}

/// The layout of FFmpeg's structures is fixed within a major version, and grows with the minor one.
os::SharedLibrary open_library(const std::string& name, unsigned built_for) {
  const os::SharedLibrary library(name, static_cast<int>(AV_VERSION_MAJOR(built_for)));
  const unsigned found = library.function<unsigned()>((name + "_version").c_str())();
  if (AV_VERSION_MAJOR(found) != AV_VERSION_MAJOR(built_for) || AV_VERSION_MINOR(found) < AV_VERSION_MINOR(built_for)) {
    fail<std::runtime_error>("lib{} is version {}.{}; expected {}.{} or a later minor version", name,
                             AV_VERSION_MAJOR(found), AV_VERSION_MINOR(found), AV_VERSION_MAJOR(built_for),
                             AV_VERSION_MINOR(built_for));
  }
  return library;
}

Functions load() {
  const os::SharedLibrary avutil = open_library("avutil", LIBAVUTIL_VERSION_INT);
  const os::SharedLibrary avcodec = open_library("avcodec", LIBAVCODEC_VERSION_INT);
  const os::SharedLibrary avformat = open_library("avformat", LIBAVFORMAT_VERSION_INT);
  const os::SharedLibrary swscale = open_library("swscale", LIBSWSCALE_VERSION_INT);
#define NIGHTGLASS_FIND(library, name) (library).function<decltype(name)>(#name),
  const Functions functions{NIGHTGLASS_FFMPEG_FUNCTIONS(NIGHTGLASS_FIND)};
#undef NIGHTGLASS_FIND
  functions.av_log_set_callback(LogCapture::log);
  functions.avformat_network_init();
  return functions;
}

}  // namespace

const Functions& ffmpeg() {
  static const Functions kFunctions = load();
  return kFunctions;
}

void enable_cameras() try {
  [[maybe_unused]] static const bool kEnabled = [] {
    open_library("avdevice", LIBAVDEVICE_VERSION_INT).function<void()>("avdevice_register_all")();
    return true;
  }();
} catch (const std::runtime_error& reason) {
  fail<Error>(
      "a camera needs FFmpeg's libavdevice, which cannot be loaded: {}. Install it (on Debian or Ubuntu: apt install "
      "ffmpeg)",
      reason.what());
}

std::string error_text(int code) {
  if (code == AVERROR(ENOMEM)) throw std::bad_alloc();
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  ffmpeg().av_strerror(code, text.data(), text.size());
  return text.data();
}

void LogCapture::log(void* object, int level, const char* format, va_list arguments) try {
  if (innermost == nullptr) {
    note_concealment(object, level, format);
    return ffmpeg().av_log_default_callback(object, level, format, arguments);
  }
  if (listener() != nullptr) listener()->on_log(object, level, format, arguments);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it cannot pass through FFmpeg
}

void Deleter::operator()(AVFormatContext* format) const {
  const LogCapture log;
  if (format->oformat == nullptr) return ffmpeg().avformat_close_input(&format);
  ffmpeg().avio_closep(&format->pb);
  ffmpeg().avformat_free_context(format);
}

Owned<AVCodecContext> make_codec_context(const AVCodec* codec, std::atomic<bool>* concealed) {
  Owned<AVCodecContext> context = own(ffmpeg().avcodec_alloc_context3(codec));
  context->log_level_offset = kLevelOffset;
  context->opaque = concealed;
  // One more than the cores, since threads wait for each other's frames. Each holds some, so they stay few.
  context->thread_count = std::min(os::usable_cores() + 1, 8);
  return context;
}

FfmpegVersion version() {
  constexpr int kMajor = LIBAVCODEC_VERSION_MAJOR - 54;
  return {kMajor, [] { return ffmpeg().av_version_info(); }, open_source, probe, common_decoders, open_encoder};
}

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
