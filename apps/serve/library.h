#pragma once

#include <fmt/core.h>
#include <microhttpd.h>

#include <stdexcept>

#include "nightglass/error.h"
#include "os.h"

namespace nightglass::serve {

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a name
#define NIGHTGLASS_FUNCTION(name) \
  decltype(::MHD_##name)* name = reinterpret_cast<decltype(::MHD_##name)*>(microhttpd_function("MHD_" #name))
// NOLINTEND(bugprone-macro-parentheses)

/// The functions of libmicrohttpd that we call, without their prefix.
struct Microhttpd {
  NIGHTGLASS_FUNCTION(add_response_header);
  NIGHTGLASS_FUNCTION(create_response_from_buffer);
  NIGHTGLASS_FUNCTION(destroy_response);
  NIGHTGLASS_FUNCTION(get_connection_info);
  NIGHTGLASS_FUNCTION(get_connection_values);
  NIGHTGLASS_FUNCTION(get_daemon_info);
  NIGHTGLASS_FUNCTION(get_timeout);
  NIGHTGLASS_FUNCTION(get_version);
  NIGHTGLASS_FUNCTION(is_feature_supported);
  NIGHTGLASS_FUNCTION(queue_response);
  NIGHTGLASS_FUNCTION(quiesce_daemon);
  NIGHTGLASS_FUNCTION(resume_connection);
  NIGHTGLASS_FUNCTION(run);
  NIGHTGLASS_FUNCTION(set_connection_option);
  NIGHTGLASS_FUNCTION(start_daemon);
  NIGHTGLASS_FUNCTION(stop_daemon);
  NIGHTGLASS_FUNCTION(suspend_connection);
};

#undef NIGHTGLASS_FUNCTION

/// Loads the library on first use. Throws Error.
inline const Microhttpd& mhd() try {
  static const Microhttpd kLibrary;
  return kLibrary;
} catch (const std::runtime_error& reason) {
  throw Error(
      fmt::format("serving needs libmicrohttpd, which cannot be loaded: {}. Install it (on Debian: apt "
                  "install libmicrohttpd12)",
                  reason.what()));
}

}  // namespace nightglass::serve
