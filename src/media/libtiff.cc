#include "media/libtiff.h"

#include <atomic>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/limits.h"

namespace nightglass {
namespace {

using TiffListener = void (TiffClient::*)(const char* format, va_list arguments);

thread_local TiffClient* innermost_tiff_client = nullptr;

TiffClient& tiff_client(thandle_t handle) {
  return *static_cast<TiffClient*>(handle);
}

/// Before 4.5 the whole process shares its handlers. What others ask of libtiff goes to those that were there before.
template <TiffListener kListener>
struct SharedTiffHandlers {
  static inline std::atomic<TIFFErrorHandler> earlier_printer;
  static inline std::atomic<TIFFErrorHandlerExt> earlier_listener;

  static void print(const char* module, const char* format, va_list arguments) {
    const TIFFErrorHandler earlier = earlier_printer;
    if (innermost_tiff_client == nullptr && earlier != nullptr) earlier(module, format, arguments);
  }

  static void listen(thandle_t handle, const char* module, const char* format, va_list arguments) {
    if (innermost_tiff_client != nullptr) return (innermost_tiff_client->*kListener)(format, arguments);
    if (const TIFFErrorHandlerExt earlier = earlier_listener) earlier(handle, module, format, arguments);
  }

  /// libtiff calls both. Libraries such as Pillow replace the first to keep it quiet, so the second does the listening.
  static void install(const os::SharedLibrary& library, const std::string& setter) {
    earlier_printer = library.function<decltype(TIFFSetErrorHandler)>(setter.c_str())(print);
    earlier_listener = library.function<decltype(TIFFSetErrorHandlerExt)>((setter + "Ext").c_str())(listen);
  }
};

template <TiffListener kListener>
int handle_for_one_tiff(TIFF* /*tiff*/, void* client, const char* /*module*/, const char* format, va_list arguments) {
  (tiff_client(client).*kListener)(format, arguments);
  return 1;  // handled, so that libtiff prints nothing
}

Libtiff load_libtiff_version(bool has_open_options) {
  const Libtiff loaded{{"tiff", has_open_options ? 6 : 5}, has_open_options};
  if (!has_open_options) {
    SharedTiffHandlers<&TiffClient::on_error>::install(loaded.library, "TIFFSetErrorHandler");
    SharedTiffHandlers<&TiffClient::on_warning>::install(loaded.library, "TIFFSetWarningHandler");
  }
  return loaded;
}

/// That of the headers comes first. The program may be linked with it, and the two would then call into each other.
Libtiff load_either_libtiff() {
  constexpr bool kHeadersHaveOpenOptions = TIFFLIB_VERSION >= 20221213;
  try {
    return load_libtiff_version(kHeadersHaveOpenOptions);
  } catch (const std::runtime_error& first_reason) {
    try {
      return load_libtiff_version(!kHeadersHaveOpenOptions);
    } catch (const std::runtime_error&) {
      throw std::runtime_error(first_reason.what());
    }
  }
}

}  // namespace

TiffClient::TiffClient() : outer_(std::exchange(innermost_tiff_client, this)) {}

TiffClient::~TiffClient() {
  innermost_tiff_client = outer_;
}

const Libtiff& Libtiff::get() {
  static const Libtiff kLibrary = load_either_libtiff();
  return kLibrary;
}

Libtiff::File Libtiff::open(TiffClient& client) const {
  const auto open_by = [&]<class... Options>(const char* name, Options... options) {
    using Open = TIFF*(const char*, const char*, thandle_t, TIFFReadWriteProc, TIFFReadWriteProc, TIFFSeekProc,
                       TIFFCloseProc, TIFFSizeProc, TIFFMapFileProc, TIFFUnmapFileProc, Options...);
    const auto read = [](thandle_t self, void* out, tmsize_t wanted) { return tiff_client(self).read(out, wanted); };
    const auto write = [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; };
    const auto seek = [](thandle_t self, toff_t offset, int whence) { return tiff_client(self).seek(offset, whence); };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t self) { return tiff_client(self).size(); };
    return File(library.function<Open>(name)("the file", "rm", &client, read, write, seek, close, size, nullptr,
                                             nullptr, options...),
                TIFFClose);
  };
  if (!has_open_options) return open_by("TIFFClientOpen");

  // The headers of this build may be too old to declare these.
  using SetHandler = void(void*, decltype(&handle_for_one_tiff<&TiffClient::on_error>), void*);
  const auto release = library.function<void(void*)>("TIFFOpenOptionsFree");
  const std::unique_ptr<void, void (*)(void*)> options(library.function<void*()>("TIFFOpenOptionsAlloc")(), release);
  if (!options) throw std::bad_alloc();
  library.function<SetHandler>("TIFFOpenOptionsSetErrorHandlerExtR")(
      options.get(), handle_for_one_tiff<&TiffClient::on_error>, &client);
  library.function<SetHandler>("TIFFOpenOptionsSetWarningHandlerExtR")(
      options.get(), handle_for_one_tiff<&TiffClient::on_warning>, &client);
  library.function<void(void*, tmsize_t)>("TIFFOpenOptionsSetMaxSingleMemAlloc")(options.get(),
                                                                                 2 * limits::kImageFileBytes);
  return open_by("TIFFClientOpenExt", options.get());
}

}  // namespace nightglass
