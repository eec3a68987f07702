#pragma once

// All the standard headers that FFmpeg's include come first, so that they stay out of the namespace below.
#include <math.h>    // NOLINT(modernize-deprecated-headers)
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers)

#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdarg>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "media/video/ffmpeg_versions.h"

// FFmpeg's functions, found at run time, and owners for its objects.
namespace nightglass::video::NIGHTGLASS_FFMPEG {

// In the namespace, or the linker would take one version's std::span<AVPacketSideData> for another's.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

decltype(video::open_source) open_source;
decltype(video::probe) probe;
decltype(video::common_decoders) common_decoders;
decltype(video::open_encoder) open_encoder;

// clang-format off
#define NIGHTGLASS_FFMPEG_FUNCTIONS(X) \
  X(avutil, av_dict_free) X(avutil, av_dict_set) X(avutil, av_dict_parse_string) X(avutil, av_d2q) X(avutil, av_frame_alloc) \
  X(avutil, av_frame_free) X(avutil, av_frame_get_buffer) X(avutil, av_frame_get_side_data) \
  X(avutil, av_log_default_callback) X(avutil, av_log_set_callback) X(avutil, av_pix_fmt_desc_get) \
  X(avutil, av_strerror) X(avutil, av_version_info) X(avutil, av_dict_copy) X(avutil, av_free) \
  X(avutil, av_opt_get) X(avutil, av_opt_set) \
  X(avcodec, av_packet_alloc) X(avcodec, av_packet_free) X(avcodec, av_packet_ref) \
  X(avcodec, av_packet_rescale_ts) X(avcodec, av_packet_unref) \
  X(avcodec, avcodec_alloc_context3) X(avcodec, avcodec_find_decoder) X(avcodec, avcodec_find_encoder_by_name) \
  X(avcodec, avcodec_free_context) X(avcodec, avcodec_get_name) X(avcodec, avcodec_open2) \
  X(avcodec, avcodec_parameters_alloc) X(avcodec, avcodec_parameters_copy) X(avcodec, avcodec_parameters_free) \
  X(avcodec, avcodec_parameters_from_context) X(avcodec, avcodec_parameters_to_context) \
  X(avcodec, avcodec_receive_frame) X(avcodec, avcodec_receive_packet) X(avcodec, avcodec_send_frame) \
  X(avcodec, avcodec_send_packet) \
  X(avformat, av_find_best_stream) X(avformat, av_find_input_format) X(avformat, av_read_frame) \
  X(avformat, av_write_frame) X(avformat, av_write_trailer) X(avformat, avformat_alloc_context) \
  X(avformat, avformat_alloc_output_context2) X(avformat, avformat_close_input) X(avformat, avformat_find_stream_info) \
  X(avformat, avformat_free_context) X(avformat, avformat_network_init) X(avformat, avformat_new_stream) \
  X(avformat, avformat_open_input) X(avformat, avformat_write_header) X(avformat, avio_closep) X(avformat, avio_open) \
  X(avformat, avio_size) X(avformat, av_probe_input_format3) X(avformat, av_url_split) \
  X(avformat, avformat_configuration) X(avformat, av_guess_format) X(avformat, av_probe_input_buffer2) \
  X(swscale, sws_freeContext) X(swscale, sws_getCoefficients) X(swscale, sws_getContext) X(swscale, sws_scale) \
  X(swscale, sws_setColorspaceDetails)
// clang-format on

// FFmpeg 6.1 moved a stream's side data into the codec's parameters.
#define NIGHTGLASS_STREAM_HAS_SIDE_DATA (LIBAVFORMAT_VERSION_INT < AV_VERSION_INT(60, 15, 100))

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define NIGHTGLASS_DECLARE(library, name) decltype(NIGHTGLASS_FFMPEG::name)* name;
  NIGHTGLASS_FFMPEG_FUNCTIONS(NIGHTGLASS_DECLARE)
#undef NIGHTGLASS_DECLARE
};

/// It became a pointer to const in FFmpeg 5.
using InputFormat = decltype(av_find_input_format(""));

/// Loads the libraries on first use. Throws std::runtime_error if they are absent or too old.
const Functions& ffmpeg();
/// Also loads the library for cameras, which brings in many others.
void enable_cameras();

/// One of FFmpeg's error codes in words. Throws std::bad_alloc if that is what it says.
std::string error_text(int code);

/// FFmpeg tells of some failures only in its log.
class LogListener {
 public:
  /// `format` is that of printf.
  virtual void on_log(void* object, int level, std::string_view format, va_list arguments) = 0;

 protected:
  ~LogListener() = default;
};

/// Keeps what FFmpeg logs on this thread off standard error while it lives: the text may hold passwords.
/// What others in the process ask of FFmpeg is logged as before.
class LogCapture {
 public:
  explicit LogCapture(LogListener* listener = nullptr) : outer_(std::exchange(innermost, this)), listener_(listener) {}
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture() { innermost = outer_; }

  /// That of this thread's innermost capture.
  static LogListener* listener() { return innermost->listener_; }
  static void log(void* object, int level, const char* format, va_list arguments);

 private:
  static inline thread_local const LogCapture* innermost = nullptr;
  const LogCapture* outer_;
  LogListener* listener_;
};

struct Deleter {
  void operator()(AVCodecContext* codec) const { ffmpeg().avcodec_free_context(&codec); }
  void operator()(AVCodecParameters* parameters) const { ffmpeg().avcodec_parameters_free(&parameters); }
  void operator()(AVFormatContext* format) const;
  void operator()(AVFrame* frame) const { ffmpeg().av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { ffmpeg().av_packet_free(&packet); }
  void operator()(SwsContext* scaler) const { ffmpeg().sws_freeContext(scaler); }
};

template <class T>
using Owned = std::unique_ptr<T, Deleter>;

/// Takes what an allocating function returned.
template <class T>
Owned<T> own(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return Owned<T>(object);
}

/// A codec that logs nothing from its own threads either. Those set `concealed` when they patch up a frame.
Owned<AVCodecContext> make_codec_context(const AVCodec* codec, std::atomic<bool>* concealed = nullptr);

/// Options for FFmpeg, from text such as "preset=fast,crf=20".
class Dictionary {
 public:
  explicit Dictionary(const char* text) { av_.av_dict_parse_string(&dictionary_, text, "=", ",", 0); }
  explicit Dictionary(const AVDictionary* other) { av_.av_dict_copy(&dictionary_, other, 0); }
  Dictionary(const Dictionary&) = delete;
  Dictionary& operator=(const Dictionary&) = delete;
  ~Dictionary() { av_.av_dict_free(&dictionary_); }

  void set(const char* name, const std::string& value) {
    if (av_.av_dict_set(&dictionary_, name, value.c_str(), 0) < 0) throw std::bad_alloc();
  }
  AVDictionary** get() { return &dictionary_; }

 private:
  const Functions& av_ = ffmpeg();
  AVDictionary* dictionary_ = nullptr;
};

}  // namespace nightglass::video::NIGHTGLASS_FFMPEG
