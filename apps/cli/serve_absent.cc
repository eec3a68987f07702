// Stands in for the server in a build without libmicrohttpd's header.

#include "subcommands.h"

namespace nightglass::cli {
namespace {

[[noreturn]] void fail_left_out() {
  throw Error(
      "this build cannot serve. Install the header of libmicrohttpd (on Debian: libmicrohttpd-dev) and build again, "
      "with NIGHTGLASS_SERVE on");
}

}  // namespace

std::string server_library() {
  fail_left_out();
}

Status execute(const ServeRequest& /*request*/, Format /*format*/) {
  fail_left_out();
}

}  // namespace nightglass::cli
