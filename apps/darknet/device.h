#pragma once

#include <string>
#include <vector>

#include "base/os.h"
#include "nightglass/error.h"
#include "nightglass/system.h"

// Darknet's callers can only name a GPU by its number, so the rest of the choice comes from the environment.
namespace nightglass::compat {

inline std::string setting(const char* variable) {
  return os::environment(variable).value_or("auto");
}

inline std::vector<DeviceInfo> cuda_devices() {
  std::vector<DeviceInfo> cards = devices();
  std::erase_if(cards, [](const DeviceInfo& card) { return !card.id.starts_with("cuda:"); });
  return cards;
}

/// Returns `use(device, precision)`. `gpu` picks among cards where NIGHTGLASS_DEVICE leaves that open. As in Darknet, a
/// negative one means the CPU, and on a machine without cards the number has no effect.
template <class Use>
auto on_chosen_device(int gpu, const Use& use) {
  const std::string device = setting("NIGHTGLASS_DEVICE");
  const std::string precision = setting("NIGHTGLASS_PRECISION");
  if (gpu < 0) return use("cpu", precision);
  if (gpu > 0 && (device == "cuda" || device == "opencl")) return use(device + ":" + std::to_string(gpu), precision);
  if (gpu == 0 || device != "auto") return use(device, precision);
  try {
    return use("cuda:" + std::to_string(gpu), precision);
  } catch (const DeviceError&) {
    // Asked only now, because listing the cards takes memory on each.
    if (!cuda_devices().empty()) throw;
  }
  return use(device, precision);
}

}  // namespace nightglass::compat
