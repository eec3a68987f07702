#pragma once

#include <microhttpd.h>

#include <stdexcept>

#include "base/errors.h"
#include "base/os.h"

namespace nightglass::serve {

/// The functions of libmicrohttpd that we call.
struct Microhttpd {
  os::SharedLibrary library{"microhttpd", 12};
  NIGHTGLASS_FUNCTION(MHD_add_response_header);
  NIGHTGLASS_FUNCTION(MHD_create_response_from_buffer);
  NIGHTGLASS_FUNCTION(MHD_destroy_response);
  NIGHTGLASS_FUNCTION(MHD_get_connection_info);
  NIGHTGLASS_FUNCTION(MHD_get_connection_values);
  NIGHTGLASS_FUNCTION(MHD_get_daemon_info);
  NIGHTGLASS_FUNCTION(MHD_get_timeout);
  NIGHTGLASS_FUNCTION(MHD_get_version);
  NIGHTGLASS_FUNCTION(MHD_is_feature_supported);
  NIGHTGLASS_FUNCTION(MHD_queue_response);
  NIGHTGLASS_FUNCTION(MHD_quiesce_daemon);
  NIGHTGLASS_FUNCTION(MHD_resume_connection);
  NIGHTGLASS_FUNCTION(MHD_run);
  NIGHTGLASS_FUNCTION(MHD_set_connection_option);
  NIGHTGLASS_FUNCTION(MHD_start_daemon);
  NIGHTGLASS_FUNCTION(MHD_stop_daemon);
  NIGHTGLASS_FUNCTION(MHD_suspend_connection);
};

/// Loads the library on first use. Throws Error.
inline const Microhttpd& mhd() try {
  static const Microhttpd kLibrary;
  return kLibrary;
} catch (const std::runtime_error& reason) {
  fail<Error>(
      "serving needs libmicrohttpd, which cannot be loaded: {}. Install it (on Debian: apt install libmicrohttpd12)",
      reason.what());
}

}  // namespace nightglass::serve
