// Stands in for NCCL in a build without its header.

#include "backend/cuda/communicator.h"

namespace nightglass::cuda {
namespace {

constexpr const char* kProblem = "this build has no NCCL. Install its header (libnccl-dev) and build again";

}  // namespace

std::string communicator_name() {
  throw DeviceError(kProblem);
}

std::unique_ptr<Communicator> make_communicator(const Gpu& /*gpu*/) {
  throw DeviceError(kProblem);
}

}  // namespace nightglass::cuda
