// Stands in for the CUDA back end in a build without the toolkit.

#include "backend/communicator.h"
#include "backend/registry.h"

namespace nightglass::cuda {
namespace {

constexpr const char* kProblem = "this build has no CUDA back end. Install the CUDA toolkit and build again";

}  // namespace

std::vector<DeviceInfo> devices() {
  return {{.id = "cuda", .problem = kProblem}};
}

std::shared_ptr<const Device> open(const DeviceOptions& /*options*/) {
  throw DeviceError(kProblem);
}

std::string communicator_name() {
  throw DeviceError(kProblem);
}

}  // namespace nightglass::cuda
