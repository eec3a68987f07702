#pragma once

#include <fmt/ranges.h>

#include "base/os.h"
#include "command/messages.h"
#include "nightglass/error.h"
#include "nightglass/system.h"

// Darknet's callers can only name a GPU by its number, so the rest of the choice comes from the environment.
namespace nightglass::compat {

/// The GPUs that Darknet's numbers refer to. Listing them takes memory on each.
inline std::vector<DeviceInfo> cuda_devices() {
  std::vector<DeviceInfo> all = devices();
  std::erase_if(all, [](const DeviceInfo& device) { return !device.id.starts_with("cuda:"); });
  return all;
}

/// For NIGHTGLASS_PRECISION=int8, if the calibration is not beside the weights.
inline std::string named_calibration() {
  return os::environment("NIGHTGLASS_CALIBRATION").value_or("");
}

/// Returns `use(device, precision)`. The numbers in `gpus` apply unless NIGHTGLASS_DEVICE has its own. As in Darknet, a
/// negative one means the CPU, and on a machine without GPUs they have no effect.
template <class Use>
auto on_chosen_device(const std::vector<int>& gpus, const Use& use) {
  const std::string device = gpus.front() < 0 ? "cpu" : os::environment("NIGHTGLASS_DEVICE").value_or("auto");
  const std::string precision = os::environment("NIGHTGLASS_PRECISION").value_or("auto");
  const bool is_auto = device == "auto";
  if (gpus != std::vector{0} && (is_auto || device == "cuda" || device == "opencl")) {
    try {
      return use(fmt::format("{}:{}", is_auto ? "cuda" : device, fmt::join(gpus, ",")), precision);
    } catch (const DeviceError&) {
      if (!is_auto || !cuda_devices().empty()) throw;
    }
  }
  if (gpus.size() > 1) {
    warn(is_auto ? "-gpus has no effect without CUDA cards. For other GPUs, set NIGHTGLASS_DEVICE=opencl"
                 : "-gpus has no effect, since the device is " + device);
  }
  return use(device, precision);
}

}  // namespace nightglass::compat
