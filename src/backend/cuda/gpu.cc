#include "backend/cuda/gpu.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "backend/cuda/kernels/build.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "base/fault.h"
#include "base/os.h"

namespace nightglass::cuda {
namespace {

DriverGate gate("CUDA");
std::atomic<bool> exit_is_guarded{false};
thread_local const Gpu* current_gpu = nullptr;

const char* remedy(cudaError_t code) {
  switch (code) {
    case cudaErrorMemoryAllocation:
      return "Close other programs that use the GPU, or set a lower memory limit, batch or input size";
    case cudaErrorInitializationError:
      return "If this process was forked from one that had used CUDA, start it with the \"spawn\" method. Otherwise "
             "check the driver with nvidia-smi";
    case cudaErrorDevicesUnavailable:
      return "Another process holds the card exclusively. Wait for it, or choose another device";
    case cudaErrorSystemDriverMismatch:
      return "The driver was updated while running. Restart the machine";
    case cudaErrorLaunchTimeout:
      return "The card drives a display, which limits a kernel's time. Restart the process with a lower batch or input "
             "size, or with more subdivisions";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return "Build again with this card's architecture in CMAKE_CUDA_ARCHITECTURES";
    case cudaErrorUnsupportedPtxVersion:
      return "Update the NVIDIA driver, or build again with this card's architecture in CMAKE_CUDA_ARCHITECTURES";
    default:
      return "Check the card with nvidia-smi, and restart the process if later calls fail too";
  }
}

[[noreturn]] void fail_call(const std::string& device, const char* action, cudaError_t code) {
  const std::string message = fmt::format("{}: could not {}: {} ({}). {}", device, action, cudaGetErrorString(code),
                                          cudaGetErrorName(code), remedy(code));
  if (code == cudaErrorMemoryAllocation) throw MemoryError(message);
  const bool has_no_code = code == cudaErrorNoKernelImageForDevice || code == cudaErrorInvalidDeviceFunction ||
                           code == cudaErrorUnsupportedPtxVersion || code == cudaErrorJitCompilerNotFound ||
                           code == cudaErrorJitCompilationDisabled;
  if (has_no_code) throw UnusableDevice(message);
  throw DeviceError(message);
}

/// The runtime keeps a failure for the thread's next call, unless it is collected.
cudaError_t collected(cudaError_t code) {
  if (code != cudaSuccess) static_cast<void>(cudaGetLastError());
  return code;
}

void check_call(const std::string& device, const char* action, FunctionRef<cudaError_t()> call) {
  const cudaError_t code = injected_fault() ? cudaErrorUnknown : collected(call());
  if (code != cudaSuccess) fail_call(device, action, code);
}

std::string version_name(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  check_call("cuda", "ask for the driver's version", [&] { return cudaDriverGetVersion(&version); });
  return version;
}

/// Why there is no GPU to list, if there is none.
std::string count_gpus(int driver, int& count) {
  if (driver == 0) return "no NVIDIA driver was found. Install one, or in a container pass the GPU in (--gpus all)";
  cudaError_t code = cudaSuccess;
  check_call("cuda", "count the cards", [&] {
    code = collected(cudaGetDeviceCount(&count));
    return code == cudaErrorInsufficientDriver || code == cudaErrorNoDevice ? cudaSuccess : code;
  });
  if (code == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}, and this build needs {}.0 or later. Update the driver",
                       version_name(driver), CUDART_VERSION / 1000);
  }
  if (code == cudaSuccess && count > 0) return {};
  return "the NVIDIA driver found no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES";
}

/// Fills in `card` too.
DeviceInfo describe_gpu(int index, int driver, Card& card) {
  DeviceInfo info{.id = fmt::format("cuda:{}", index)};
  cudaDeviceProp gpu{};
  check_call(info.id, "read the card's properties", [&] { return cudaGetDeviceProperties(&gpu, index); });
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check_call(info.id, "read the card's properties", [&] { return cudaDeviceGetAttribute(&value, which, index); });
    return value;
  };
  const int architecture = gpu.major * 10 + gpu.minor;
  card = {.architecture = architecture,
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
          .block_shared_bytes =
              std::max<std::size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin), gpu.sharedMemPerBlock),
          .multiprocessor_shared_bytes = gpu.sharedMemPerMultiprocessor,
          .clusters = attribute(cudaDevAttrClusterLaunch) != 0,
          .memory_pools = attribute(cudaDevAttrMemoryPoolsSupported) != 0,
          .time_limit = attribute(cudaDevAttrKernelExecTimeout) != 0,
          .host_memory = gpu.integrated != 0,
          .name = gpu.name};
  if (const auto limits = os::environment("NIGHTGLASS_CUDA_AS")) card = limited_to(card, *limits);
  info.description = fmt::format("{}, compute capability {}.{}, driver for CUDA {}", card.name, card.architecture / 10,
                                 card.architecture % 10, version_name(driver));
  info.total_bytes = gpu.totalGlobalMem;
  if (const int oldest = oldest_architecture(); architecture < oldest) {
    info.problem = explain_old_card(architecture, oldest);
  } else {
    info.precisions = precisions_of(card.architecture);
  }
  return info;
}

template <class Function>
cudaError_t find_in_driver(const char* name, Function*& function) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050  // the other asks for the toolkit's own version, which an older driver refuses
  const cudaError_t code = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t code = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  function = reinterpret_cast<Function*>(address);
  return code == cudaSuccess && address == nullptr ? cudaErrorSymbolNotFound : code;
}

}  // namespace

std::vector<DeviceInfo> devices() {
  if (gate.forked()) return {{.id = "cuda", .problem = gate.explain_fork()}};
  try {
    const DriverCall call(gate, "cuda");
    const int driver = driver_version();
    int count = 0;
    std::string problem = count_gpus(driver, count);
    if (!problem.empty()) return {{.id = "cuda", .problem = std::move(problem)}};
    std::vector<DeviceInfo> gpus;
    gpus.reserve(count);
    Card card;
    for (int index = 0; index < count; ++index) gpus.push_back(describe_gpu(index, driver, card));
    return gpus;
  } catch (const DeviceError& error) {
    return {{.id = "cuda", .problem = error.what()}};
  }
}

Gpu::Scope::Scope(const Gpu& gpu) : outer_(current_gpu) {
  if (outer_ == &gpu) return;
  call_.emplace(gate, gpu.id());
  check_call(gpu.id(), "select the card", [&] { return gpu.make_current(callers_context_); });
  current_gpu = &gpu;
}

Gpu::Scope::~Scope() {
  if (!call_) return;
  current_gpu->driver_.set_context(callers_context_);
  current_gpu = outer_;
}

Gpu::Gpu(int index, const std::optional<Capabilities>& pretended) : index_(index) {
  const DriverCall call(gate, "cuda");
  const int driver = driver_version();
  info_ = describe_gpu(index, driver, card_);
  const auto find = [this](const char* name, auto& function) {
    check_call(id(), "load the driver", [&] { return find_in_driver(name, function); });
  };
  find("cuCtxGetCurrent", driver_.get_context);
  find("cuCtxSetCurrent", driver_.set_context);
  find("cuTensorMapEncodeTiled", driver_.encode_matrix);
  find("cuTensorMapEncodeIm2col", driver_.encode_windows);

  const Scope scope(*this);
  cudaFuncAttributes code{};
  check("load the kernels", [&] { return cudaFuncGetAttributes(&code, marker_kernel()); });
  capabilities_ = pretended.value_or(capabilities_of(
      card_, {code.ptxVersion, code.maxThreadsPerBlock == kHopperMarkerThreads, std::min(driver, CUDART_VERSION)}));
  info_.precisions = precisions_of(std::min(card_.architecture, code.ptxVersion));
  if (!exit_is_guarded.exchange(true)) guard_exit();
}

DeviceInfo Gpu::info() const {
  DeviceInfo info = info_;
  check("measure the free memory", [&] { return cudaMemGetInfo(&info.free_bytes, &info.total_bytes); });
  if (card_.host_memory) info.free_bytes = free_shared_memory(os::memory_status().available, info.total_bytes);
  return info;
}

void Gpu::require_usable() const {
  gate.require_same_process(id());
}

bool Gpu::holds(const void* address) const {
  cudaPointerAttributes found{};
  check("look up an address", [&] { return cudaPointerGetAttributes(&found, address); });
  return found.type == cudaMemoryTypeManaged || (found.type == cudaMemoryTypeDevice && found.device == index_);
}

void Gpu::check(const char* action, FunctionRef<cudaError_t()> call) const {
  const Scope scope(*this);
  check_call(id(), action, call);
}

void Gpu::release(FunctionRef<cudaError_t()> call) const noexcept {
  if (current_gpu == this) {
    collected(call());
    return;
  }
  gate.call_if_usable([&] {
    CUcontext previous = nullptr;
    if (collected(make_current(previous)) != cudaSuccess) return;
    collected(call());
    driver_.set_context(previous);
  });
}

cudaError_t Gpu::make_current(CUcontext& previous) const {
  return driver_.get_context(&previous) == CUDA_SUCCESS ? cudaSetDevice(index_) : cudaErrorInitializationError;
}

}  // namespace nightglass::cuda
