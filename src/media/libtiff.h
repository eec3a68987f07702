#pragma once

#include <tiffio.h>

#include <cstdarg>
#include <memory>

#include "base/os.h"

namespace nightglass {

/// What libtiff reads a file through, and where its messages about that file go. While one lives, libtiff prints
/// nothing on the thread that made it.
class TiffClient {
 public:
  TiffClient();
  TiffClient(const TiffClient&) = delete;
  TiffClient& operator=(const TiffClient&) = delete;

  virtual tmsize_t read(void* out, tmsize_t wanted) = 0;
  virtual toff_t seek(toff_t offset, int whence) = 0;
  virtual toff_t size() const = 0;
  virtual void on_error(const char* format, va_list arguments) = 0;
  virtual void on_warning(const char* format, va_list arguments) = 0;

 protected:
  ~TiffClient();

 private:
  TiffClient* outer_;
};

/// Loaded for the first TIFF. Distributions link it with many codecs, some of which a wheel could not carry.
struct Libtiff {
  using File = std::unique_ptr<TIFF, void (*)(TIFF*)>;

  /// Throws std::runtime_error if it cannot be loaded.
  static const Libtiff& get();
  /// Null if the file is refused.
  File open(TiffClient& client) const;

  os::SharedLibrary library;
  bool has_open_options;  ///< They came with 4.5.
  NIGHTGLASS_FUNCTION(TIFFClose);
  NIGHTGLASS_FUNCTION(TIFFGetFieldDefaulted);
  NIGHTGLASS_FUNCTION(TIFFGetVersion);
  NIGHTGLASS_FUNCTION(TIFFIsTiled);
  NIGHTGLASS_FUNCTION(TIFFRGBAImageOK);
  NIGHTGLASS_FUNCTION(TIFFReadEncodedStrip);
  NIGHTGLASS_FUNCTION(TIFFReadEncodedTile);
  NIGHTGLASS_FUNCTION(TIFFReadRGBAImageOriented);
};

}  // namespace nightglass
