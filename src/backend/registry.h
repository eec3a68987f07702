#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "nightglass/error.h"

namespace nightglass {

struct DeviceOptions {
  int index = 0;
  std::optional<Precision> precision{};  ///< The device's own choice unless set.
  int threads = 1;
  Use use = Use::inference;
};

/// Opening a device showed that it cannot run our kernels, as when the build has no code for it.
class UnusableDevice : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// `name` and `precision` are as in LoadOptions. Throws ArgumentError or DeviceError. If "auto" passes over a card that
/// cannot be used, it says why in `warnings`.
std::shared_ptr<const Device> open_device(const std::string& name, const std::string& precision, int threads,
                                          Use use = Use::inference, std::vector<std::string>* warnings = nullptr);

/// For the ranks of one machine: the device for the one in `place`, where `name` leaves a choice. They take the usable
/// ones of one kind in turn. It opens no other.
std::string device_in_turn(const std::string& name, int place);

std::string precision_name(Precision precision);

// Each back end has these two. `devices` never throws a DeviceError: it has at least one entry, with the problem if
// there is one. `open` is called only for a listed device without a problem, and for one of its precisions.

namespace reference {
std::vector<DeviceInfo> devices();
std::shared_ptr<const Device> open(const DeviceOptions& options);
}  // namespace reference

namespace cpu {
std::vector<DeviceInfo> devices();
std::shared_ptr<const Device> open(const DeviceOptions& options);
}  // namespace cpu

namespace cuda {
/// Leaves `free_bytes` at 0, since finding it would make a context on every GPU.
std::vector<DeviceInfo> devices();
std::shared_ptr<const Device> open(const DeviceOptions& options);
}  // namespace cuda

namespace opencl {
/// Leaves `free_bytes` at 0 too.
std::vector<DeviceInfo> devices();
/// How many of the first are GPUs. The rest are never better than our own CPU back end.
int preferred_devices();
std::shared_ptr<const Device> open(const DeviceOptions& options);
}  // namespace opencl

}  // namespace nightglass
