#include "backend/host.h"
#include "backend/registry.h"

namespace nightglass::cpu {

std::vector<DeviceInfo> devices() {
  return {host_device_info("cpu", "plain loops")};
}

std::shared_ptr<const Device> open(const DeviceOptions& options) {
  return reference::open(options);
}

}  // namespace nightglass::cpu
