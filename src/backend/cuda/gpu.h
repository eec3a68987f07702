#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/driver_gate.h"
#include "base/function_ref.h"
#include "nightglass/system.h"

namespace nightglass::cuda {

/// What the system takes of a multiprocessor's shared memory for each block.
inline constexpr std::size_t kReservedSharedBytes = 1024;

/// What the choice of kernels depends on.
struct Capabilities {
  int multiprocessors = 1;
  std::size_t shared_bytes = 0;  ///< The most that one block may have.
  bool tensor_cores = false;
  bool bf16 = false;
  bool clusters = false;      ///< Blocks can read each other's shared memory.
  bool early_launch = false;  ///< A kernel can start while the one before it runs.
  bool hopper = false;        ///< The code for sm_90a is loaded.
  /// For tests and tuning: which of a Hopper GEMM's tilings to take instead of the best, counted round and round.
  std::optional<std::size_t> tiling{};
};

/// Whether a card of this name only emulates them, which is slower than fp32.
bool lacks_tensor_cores(std::string_view name);

/// What the runtime lacks. The driver is not linked, so that the program starts without it.
struct Driver {
  // The runtime cannot give a thread back the state of having no device: it would make a context on GPU 0.
  decltype(&cuCtxGetCurrent) get_context = nullptr;
  decltype(&cuCtxSetCurrent) set_context = nullptr;
  decltype(&cuTensorMapEncodeTiled) encode_matrix = nullptr;
  decltype(&cuTensorMapEncodeIm2col) encode_windows = nullptr;
};

/// One GPU. Every CUDA call goes through `check`. Any thread may use it.
class Gpu {
 public:
  /// Makes the GPU current, and gives the thread back whatever it had before. Scopes nest, and inner ones are free.
  class Scope {
   public:
    /// Throws DeviceError after a fork, and once the process is exiting.
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Gpu* outer_;
    CUcontext callers_context_ = nullptr;
    std::optional<DriverCall> call_;  // none in an inner scope
  };

  /// For tests, kernels may be chosen as if it had only the `pretended` capabilities.
  explicit Gpu(int index, const std::optional<Capabilities>& pretended = {});
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() = default;

  /// With the memory that is free now.
  DeviceInfo info() const;
  int index() const { return index_; }
  const std::string& id() const { return info_.id; }
  const std::string& description() const { return info_.description; }
  const Capabilities& capabilities() const { return capabilities_; }
  const Driver& driver() const { return driver_; }
  /// Throws DeviceError in the child of a fork.
  void require_usable() const;
  /// Whether the address is in this GPU's memory, or in managed memory.
  bool holds(const void* address) const;

  /// Makes a CUDA call on this GPU. If it fails, throws an error that says "could not `action`", why, and what to do.
  void check(const char* action, FunctionRef<cudaError_t()> call) const;
  /// For destructors: makes the call if CUDA can still be used, and ignores its result.
  void release(FunctionRef<cudaError_t()> call) const noexcept;

 private:
  cudaError_t make_current(CUcontext& previous) const;

  int index_;
  DeviceInfo info_;
  Capabilities capabilities_;
  Driver driver_;
};

}  // namespace nightglass::cuda
