#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "backend/driver_gate.h"
#include "base/function_ref.h"

// The OpenCL library, which is loaded when it is first needed: its functions, its failures, its handles and its
// devices.
namespace nightglass::opencl {

// clang-format off
#define NG_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clCreateContext) X(clCreateCommandQueue) X(clCreateBuffer) X(clCreateKernel) \
  X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramInfo) \
  X(clGetProgramBuildInfo) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clEnqueueFillBuffer) \
  X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject) \
  X(clFlush) X(clFinish) X(clWaitForEvents) \
  X(clReleaseContext) X(clReleaseCommandQueue) X(clReleaseMemObject) X(clReleaseProgram) X(clReleaseKernel) \
  X(clReleaseEvent)
// clang-format on

struct Functions {
#define NG_POINTER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  NG_OPENCL_FUNCTIONS(NG_POINTER)
#undef NG_POINTER
};

/// Throws DeviceError if the library is absent. Tests replace entries, to count objects and to make calls fail.
Functions& cl();

inline DriverGate gate("OpenCL");

/// Throws a MemoryError or a DeviceError with the device, the action ("run a kernel"), the code's meaning and a remedy.
[[noreturn]] void fail_call(std::string_view device, std::string_view action, cl_int code);

/// Every call goes through this, or in a destructor through `gate.call_if_usable`.
void check(std::string_view device, std::string_view action, FunctionRef<cl_int()> call);

/// Asks for a text, without the blanks round it. `ask` takes the room, the place for the text, and the place for the
/// room that it needs.
std::string ask_for_text(std::string_view device, std::string_view action,
                         FunctionRef<cl_int(std::size_t, void*, std::size_t*)> ask);

/// The deleter of any kind of handle. For a queue, it first waits for the work.
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const noexcept {
    if constexpr (std::is_same_v<Handle, cl_command_queue>) gate.call_if_usable([&] { cl().clFinish(handle); });
    gate.call_if_usable([&] {
      const Functions& all = cl();
      const std::tuple releases{all.clReleaseContext, all.clReleaseCommandQueue, all.clReleaseMemObject,
                                all.clReleaseProgram, all.clReleaseKernel,       all.clReleaseEvent};
      std::get<cl_int (*)(Handle)>(releases)(handle);
    });
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser>;

/// Calls one of the functions that return a handle, and take the place for their code last.
template <class Function, class... Args>
auto create(std::string_view device, std::string_view action, Function* function, const Args&... args) {
  Owned<decltype(function(args..., nullptr))> handle;
  check(device, action, [&] {
    cl_int code = CL_SUCCESS;
    handle.reset(function(args..., &code));
    return code;
  });
  return handle;
}

/// What a device reports about itself.
struct Traits {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  std::string id;
  std::string description;  ///< With its platform and driver.
  std::string versions;     ///< Of the device and the platform in full, which often name the compiler.
  std::string problem;

  bool is_cpu = false;
  bool is_gpu = false;
  bool shares_host_memory = false;
  bool has_half = false;
  /// Its arithmetic on halves rounds to nearest and keeps subnormal numbers, of which a layer's products have many.
  bool multiplies_halves = false;
  /// Of a card with tensor cores under NVIDIA's own driver, as 75 for Turing. Otherwise 0.
  int mma_architecture = 0;
  bool divides_exactly = false;
  int units = 1;
  int most_group_items = 1;
  std::size_t local_bytes = 0;
  std::size_t total_bytes = 0;
  /// The largest allocation, and small enough for kernels to index it with 32 bits.
  std::size_t bank_bytes = 0;
  /// The operations that one launch may take, so that it ends long before a display's watchdog would step in.
  double launch_effort = 0;
};

/// Those of all platforms, GPUs first. Throws DeviceError if there is none.
std::vector<Traits> list_devices();

}  // namespace nightglass::opencl
