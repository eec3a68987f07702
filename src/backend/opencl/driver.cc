#include "backend/opencl/driver.h"

#include <CL/cl_ext.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "backend/backend.h"
#include "base/errors.h"
#include "base/fault.h"
#include "base/os.h"
#include "base/strings.h"

namespace nightglass::opencl {
namespace {

constexpr std::string_view kBackend = "opencl";
constexpr cl_int kNoPlatform = -1001;  // CL_PLATFORM_NOT_FOUND_KHR

struct Meaning {
  cl_int code;
  const char* name;
  const char* text;
  const char* remedy;
};

constexpr const char* kUpdate = "Update the OpenCL driver, or choose another device";
constexpr const char* kRestart =
    "The driver may have reset the device. Close other programs that use it, and restart this one";
constexpr const char* kFreeDevice =
    "Close other programs that use the device, or set a lower memory limit or input size";

#define NG_CODE(name) name, #name
constexpr std::array kMeanings{
    Meaning{NG_CODE(CL_DEVICE_NOT_AVAILABLE), "the device is not available",
            "Another process may hold it exclusively. Wait for that, or choose another device"},
    Meaning{NG_CODE(CL_COMPILER_NOT_AVAILABLE), "the driver has no compiler", kUpdate},
    Meaning{NG_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE), "the device is out of memory", kFreeDevice},
    Meaning{NG_CODE(CL_OUT_OF_RESOURCES), "the device is out of resources",
            "Close other programs that use the device, or set a lower memory limit. If later calls fail too, the "
            "driver has reset the device: restart this program"},
    Meaning{NG_CODE(CL_OUT_OF_HOST_MEMORY), "the driver is out of host memory",
            "Close other programs, or set a lower memory limit or input size"},
    Meaning{NG_CODE(CL_BUILD_PROGRAM_FAILURE), "the driver's compiler refused it", kUpdate},
    Meaning{NG_CODE(CL_MAP_FAILURE), "the driver could not map the memory", kFreeDevice},
    Meaning{NG_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST), "earlier work failed", kRestart},
    Meaning{NG_CODE(CL_INVALID_CONTEXT), "the device's context is lost", kRestart},
    Meaning{NG_CODE(CL_INVALID_COMMAND_QUEUE), "the queue is lost", kRestart},
    Meaning{NG_CODE(CL_INVALID_WORK_GROUP_SIZE), "the work-group is too large for this kernel",
            "Set NIGHTGLASS_OPENCL_GROUP to 64, or to less if that fails too"},
    Meaning{NG_CODE(CL_INVALID_BUFFER_SIZE), "the device does not allocate that much at once", kFreeDevice},
};
#undef NG_CODE

template <class Function, class Handle>
std::string text_of(Function* function, Handle handle, cl_uint name) {
  return ask_for_text(kBackend, "describe a device", [&](auto... places) { return function(handle, name, places...); });
}

template <class T>
T value_of(cl_device_id device, cl_device_info name) {
  T value{};
  check(kBackend, "describe a device",
        [&] { return cl().clGetDeviceInfo(device, name, sizeof value, &value, nullptr); });
  return value;
}

/// A driver may allow a kernel with many registers less than it allows others, and tells so only once that is built.
std::size_t users_group_limit() {
  const std::optional<std::string> text = os::environment("NIGHTGLASS_OPENCL_GROUP");
  if (!text) return SIZE_MAX;
  if (const std::size_t limit = parse_number<std::size_t>(*text).value_or(0)) return limit;
  fail<DeviceError>("NIGHTGLASS_OPENCL_GROUP is \"{}\"; expected the most items of a work-group, such as 64", *text);
}

void read_limits(Traits& traits) {
  // The slowest devices do about one operation in a cycle of a unit. Watchdogs allow two seconds or more.
  constexpr double kLaunchSeconds = 0.2;
  constexpr cl_uint kLeastMegahertz = 300;  // some drivers report 0 or 1
  constexpr cl_ulong kMostBankBytes = (cl_ulong{1} << 32) - Buffer::kAlignment;
  cl_device_id device = traits.device;
  const auto bytes = [](cl_ulong count) { return static_cast<std::size_t>(std::min<cl_ulong>(count, SIZE_MAX)); };

  traits.units = static_cast<int>(std::max(value_of<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1U));
  traits.most_group_items = static_cast<int>(
      std::min({value_of<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                value_of<std::array<std::size_t, 8>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0], users_group_limit()}));
  traits.local_bytes = bytes(value_of<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE));
  traits.total_bytes = bytes(value_of<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE));
  traits.bank_bytes = bytes(std::min(value_of<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), kMostBankBytes)) /
                      Buffer::kAlignment * Buffer::kAlignment;
  const cl_uint megahertz = std::max(value_of<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY), kLeastMegahertz);
  traits.launch_effort = kLaunchSeconds * traits.units * megahertz * 1e6;
}

void read_half_support(Traits& traits) {
  const std::string extensions = text_of(cl().clGetDeviceInfo, traits.device, CL_DEVICE_EXTENSIONS);
  constexpr cl_device_fp_config kNeeded = CL_FP_DENORM | CL_FP_ROUND_TO_NEAREST;
  traits.has_half = extensions.find("cl_khr_fp16") != std::string::npos;
  traits.multiplies_halves =
      traits.has_half && !traits.is_cpu &&
      (value_of<cl_device_fp_config>(traits.device, CL_DEVICE_HALF_FP_CONFIG) & kNeeded) == kNeeded;

  // Other platforms run on NVIDIA's cards too, and have compilers of their own.
  if (text_of(cl().clGetPlatformInfo, traits.platform, CL_PLATFORM_NAME) != "NVIDIA CUDA") return;
  constexpr cl_uint kTuring = 75;
  const cl_uint architecture = 10 * value_of<cl_uint>(traits.device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                               value_of<cl_uint>(traits.device, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
  if (architecture >= kTuring) traits.mma_architecture = static_cast<int>(architecture);
}

Traits describe(cl_platform_id platform, cl_device_id device) {
  const auto text = [&](cl_device_info name) { return text_of(cl().clGetDeviceInfo, device, name); };
  const auto type = value_of<cl_device_type>(device, CL_DEVICE_TYPE);
  const std::string version = text(CL_DEVICE_VERSION).substr(0, std::string_view("OpenCL 1.2").size());
  Traits traits{.platform = platform,
                .device = device,
                .is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0,
                .is_gpu = (type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU)) == CL_DEVICE_TYPE_GPU};
  traits.description =
      fmt::format("{} ({}), {} on the platform {}, driver {}", text(CL_DEVICE_NAME),
                  traits.is_gpu   ? "GPU"
                  : traits.is_cpu ? "CPU"
                                  : "accelerator",
                  version, text_of(cl().clGetPlatformInfo, platform, CL_PLATFORM_NAME), text(CL_DRIVER_VERSION));
  traits.versions = text(CL_DEVICE_VERSION) + text_of(cl().clGetPlatformInfo, platform, CL_PLATFORM_VERSION);
  if (version < "OpenCL 1.2") {
    traits.problem = fmt::format("it has {}, and 1.2 is needed. {}", version, kUpdate);
  } else if (value_of<cl_bool>(device, CL_DEVICE_AVAILABLE) == CL_FALSE) {
    traits.problem = fmt::format("its driver says that it is not available. {}", kUpdate);
  } else if (value_of<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) {
    traits.problem = fmt::format("its driver has no compiler. {}", kUpdate);
  } else {
    traits.shares_host_memory = value_of<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE;
    read_half_support(traits);
    traits.divides_exactly =
        (value_of<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    read_limits(traits);
  }
  return traits;
}

/// `list(room, handles, count)` is one of the two functions that list handles. `none` is its code for an empty list.
template <class Handle>
std::vector<Handle> handles_of(const char* action, cl_int none, FunctionRef<cl_int(cl_uint, Handle*, cl_uint*)> list) {
  cl_uint count = 0;
  check(kBackend, action, [&] {
    const cl_int code = list(0, nullptr, &count);
    return code == none ? CL_SUCCESS : code;
  });
  std::vector<Handle> handles(count);
  if (count > 0) check(kBackend, action, [&] { return list(count, handles.data(), nullptr); });
  return handles;
}

/// One broken driver must not hide the devices of the others.
void list_platform(cl_platform_id platform, std::vector<Traits>& devices) {
  const auto list = [&](cl_uint room, cl_device_id* handles, cl_uint* count) {
    return cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, handles, count);
  };
  try {
    for (cl_device_id device : handles_of<cl_device_id>("list a platform's devices", CL_DEVICE_NOT_FOUND, list)) {
      devices.push_back(describe(platform, device));
    }
  } catch (const Error& error) {
    devices.push_back({.problem = error.what()});
  }
}

}  // namespace

Functions& cl() try {
  static Functions functions = [] {
    const os::SharedLibrary library("OpenCL", 1);
#define NG_LOAD(name) library.function<decltype(name)>(#name),
    return Functions{NG_OPENCL_FUNCTIONS(NG_LOAD)};
#undef NG_LOAD
  }();
  return functions;
} catch (const std::runtime_error& error) {
  fail<DeviceError>(
      "OpenCL 1.2 is not installed ({}). Install its loader (ocl-icd-libopencl1 on Debian) and your GPU's driver",
      error.what());
}

void fail_call(std::string_view device, std::string_view action, cl_int code) {
  const auto* found = std::ranges::find(kMeanings, code, &Meaning::code);
  const std::string message =
      found != kMeanings.end()
          ? fmt::format("{}: could not {}: {} ({}, {}). {}", device, action, found->text, found->name, code,
                        found->remedy)
          : fmt::format("{}: could not {}: the driver refused the call (code {}). {}", device, action, code, kUpdate);
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY) throw MemoryError(message);
  throw DeviceError(message);
}

void check(std::string_view device, std::string_view action, FunctionRef<cl_int()> call) {
  const DriverCall inside(gate, device);
  const cl_int code = injected_fault() ? CL_OUT_OF_RESOURCES : call();
  if (code != CL_SUCCESS) fail_call(device, action, code);
}

std::string ask_for_text(std::string_view device, std::string_view action,
                         FunctionRef<cl_int(std::size_t, void*, std::size_t*)> ask) {
  std::size_t bytes = 0;
  check(device, action, [&] { return ask(0, nullptr, &bytes); });
  std::string text(bytes, '\0');
  check(device, action, [&] { return ask(bytes, text.data(), nullptr); });
  text.erase(text.find_last_not_of(std::string_view(" \0", 2)) + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

std::vector<Traits> list_devices() {
  const auto list = [&functions = cl()](auto... arguments) { return functions.clGetPlatformIDs(arguments...); };
  const auto platforms = handles_of<cl_platform_id>("list the platforms", kNoPlatform, list);
  std::vector<Traits> devices;
  for (cl_platform_id platform : platforms) list_platform(platform, devices);
  if (devices.empty()) {
    fail<DeviceError>("{}. Install your GPU's OpenCL driver, and check it with clinfo",
                      platforms.empty() ? "no OpenCL platform was found" : "no OpenCL platform has a device");
  }
  std::ranges::stable_partition(devices, &Traits::is_gpu);
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i].id = fmt::format("{}:{}", kBackend, i);
  return devices;
}

}  // namespace nightglass::opencl
