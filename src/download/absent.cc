// Stands in for libcurl and OpenSSL in a build without their headers. Models that are in the cache still load.

#include "base/errors.h"
#include "download/transfer.h"
#include "nightglass/pull.h"

namespace nightglass {
namespace {

[[noreturn]] void fail_left_out() {
  throw Error(
      "this build cannot download. Install the headers of libcurl and OpenSSL (on Debian: libcurl4-openssl-dev and "
      "libssl-dev) and build again, with NIGHTGLASS_DOWNLOAD on");
}

}  // namespace

std::string download_library() {
  fail_left_out();
}

download::Outcome download::transfer(const std::string& /*address*/, std::uint64_t /*offset*/, Receiver& /*receiver*/) {
  fail_left_out();
}

std::string download::checksum_of(const InputFile& /*file*/, const std::string& /*algorithm*/) {
  fail_left_out();
}

}  // namespace nightglass
