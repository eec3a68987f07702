#include "nightglass/doctor.h"

#include <stdexcept>
#include <utility>

#include "backend/communicator.h"
#include "backend/cpu/instruction_sets.h"
#include "base/errors.h"
#include "base/os.h"
#include "base/os_version.h"
#include "base/strings.h"
#include "distributed/launcher.h"
#include "media/codecs.h"
#include "media/video/video.h"
#include "nightglass/pull.h"

namespace nightglass {
namespace {

BuildInfo build_info() {
  BuildInfo build{NIGHTGLASS_BUILD_TYPE, NIGHTGLASS_COMPILER, NIGHTGLASS_TARGET};
  for (const std::string_view name : split(NIGHTGLASS_ARCHITECTURES, ',')) {
    if (!name.empty()) build.cuda_architectures.emplace_back(name);
  }
  build.cuda += NIGHTGLASS_TOOLKIT;
  return build;
}

HostInfo host_info() {
  HostInfo host{os::system_version(), os::usable_cores(), cpu::instruction_sets(), cpu::multipliers(ElementType::uint8),
                cpu::multipliers(ElementType::bfloat16)};
  // People publish the report, so these are only variables that hold no path and no secret.
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "NIGHTGLASS_DEVICE", "NIGHTGLASS_PRECISION", "NIGHTGLASS_MPI",
                           "NIGHTGLASS_NCCL", "NIGHTGLASS_CUDA_AS", "NIGHTGLASS_OPENCL_GROUP"}) {
    if (const auto value = os::environment(name)) host.environment.push_back(fmt::format("{}={}", name, *value));
  }
  return host;
}

std::vector<DeviceChoice> device_choices() {
  std::vector<DeviceChoice> choices;
  std::string chosen;
  bool after_cpu = false;  // the CPU always works, so "auto" never gets past it
  for (const DeviceInfo& device : devices()) {
    DeviceChoice choice{device};
    if (!device.problem.empty()) {
      choice.reason = device.problem;
    } else if (chosen.empty()) {
      chosen = device.id;
      choice.chosen = true;
      choice.reason = "it is the first that can be used";
    } else if (device.id == "reference") {
      choice.reason = "it is slow, and is there to check the others";
    } else if (after_cpu) {
      choice.reason = "OpenCL is chosen only for a GPU that the system shows";
    } else {
      choice.reason = chosen + " comes first";
    }
    after_cpu = after_cpu || device.id == "cpu";
    choices.push_back(std::move(choice));
  }
  return choices;
}

Feature try_library(const char* name, std::string (*library)()) {
  try {
    return {name, library()};
  } catch (const std::runtime_error& error) {
    return {.name = name, .problem = error.what()};
  }
}

}  // namespace

SystemReport doctor() {
  return at_boundary([] {
    SystemReport report{version(), build_info(), host_info(), device_choices()};
    const Feature moving_pictures = try_library("video", video_library);
    if (moving_pictures.problem.empty()) report.video_decoders = video::common_decoders();
    report.features = {try_library("jpeg", jpeg_library),
                       try_library("png", png_library),
                       try_library("webp", webp_library),
                       try_library("tiff", tiff_library),
                       {"bmp", "built in"},
                       {"pnm", "built in"},
                       moving_pictures,
                       try_library("downloads", download_library),
                       try_library("open-mpi", [] { return mpi_library(MpiFamily::open_mpi); }),
                       try_library("mpich", [] { return mpi_library(MpiFamily::mpich); }),
                       try_library("nccl", cuda::communicator_name)};
    return report;
  });
}

}  // namespace nightglass
