// Stands in for the OpenCL back end in a build without its headers.

#include "backend/registry.h"

namespace nightglass::opencl {
namespace {

constexpr const char* kProblem = "this build has no OpenCL back end. Install opencl-c-headers and build again";

}  // namespace

std::vector<DeviceInfo> devices() {
  return {{.id = "opencl", .problem = kProblem}};
}

int preferred_devices() {
  return 0;
}

std::shared_ptr<const Device> open(const DeviceOptions& /*options*/) {
  throw DeviceError(kProblem);
}

}  // namespace nightglass::opencl
