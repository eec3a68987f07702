#pragma once

#include <string>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/system.h"

// What `nightglass doctor` prints.
namespace nightglass {

struct BuildInfo {
  std::string type{};      ///< CMake's: "Release".
  std::string compiler{};  ///< "GNU 12.2.0"
  std::string target{};    ///< "Linux x86_64"
  std::string cuda{};      ///< The toolkit's version. Empty without the CUDA back end.
  std::vector<std::string> cuda_architectures{};
};

struct HostInfo {
  std::string system{};  ///< The operating system, with its version.
  int cores = 0;         ///< Those that this process may use.
  // What both the build and the processor have, best first.
  std::vector<std::string> instruction_sets{};  ///< The first is in use.
  std::vector<std::string> int8_instructions{};
  std::vector<std::string> bf16_instructions{};
  /// "NAME=value" for each variable that is set, of those that steer the choice and the use of devices.
  std::vector<std::string> environment{};
};

struct DeviceChoice {
  DeviceInfo device{};
  bool chosen = false;   ///< By "auto". Exactly one device is.
  std::string reason{};  ///< Why it is or is not. For a device that cannot be used, this is its problem.
};

/// Something that rests on another's library.
struct Feature {
  std::string name{};     ///< "jpeg", "video", "nccl"
  std::string library{};  ///< With its version. Empty if there is a problem.
  std::string problem{};  ///< Why it cannot be used, and the remedy. Empty if it can.
};

struct SystemReport {
  std::string version{};
  BuildInfo build{};
  HostInfo host{};
  std::vector<DeviceChoice> devices{};  ///< In the order that "auto" prefers them.
  std::vector<Feature> features{};
  /// FFmpeg's decoder for each of the common codecs that it can read. Empty without video.
  std::vector<std::string> video_decoders{};
};

/// All that a bug report needs. It opens every device and loads every optional library, but does not start MPI.
NIGHTGLASS_API SystemReport doctor();

}  // namespace nightglass
