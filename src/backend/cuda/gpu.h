#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>
#include <string>

#include "backend/cuda/card.h"
#include "backend/driver_gate.h"
#include "base/function_ref.h"
#include "nightglass/system.h"

namespace nightglass::cuda {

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
  const Card& card() const { return card_; }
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
  Card card_;
  DeviceInfo info_;
  Capabilities capabilities_;
  Driver driver_;
};

}  // namespace nightglass::cuda
