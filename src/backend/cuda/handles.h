#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "backend/cuda/gpu.h"

// Owners of what CUDA hands out. The GPU outlives them.
namespace nightglass::cuda {

template <class Handle, cudaError_t (*kDestroy)(Handle*)>
struct Release {
  const Gpu* gpu = nullptr;  ///< Null for a handle that is only borrowed.

  void operator()(Handle* handle) const {
    if (gpu != nullptr) gpu->release([handle] { return kDestroy(handle); });
  }
};

template <class Handle, cudaError_t (*kDestroy)(Handle*)>
using Owned = std::unique_ptr<Handle, Release<Handle, kDestroy>>;

using DeviceMemory = Owned<void, cudaFree>;
/// Page-locked, and seen by kernels at the same address.
using HostMemory = Owned<void, cudaFreeHost>;
using Event = Owned<CUevent_st, cudaEventDestroy>;
using Recording = Owned<CUgraphExec_st, cudaGraphExecDestroy>;

DeviceMemory allocate_on_device(const Gpu& gpu, std::size_t bytes);
HostMemory allocate_on_host(const Gpu& gpu, std::size_t bytes);
Event make_event(const Gpu& gpu, unsigned flags);

/// The threads of a launch.
struct Grid {
  dim3 blocks;
  int threads = 0;
  std::size_t shared_bytes = 0;
  int cluster = 1;
  bool may_start_early = true;
  bool leaves_room = false;  ///< Shared memory gets all it can of the cache, so that another kernel's blocks fit too.
};

/// Work in order, independent of every other stream. Destroying it waits for the work, so declare it after the memory
/// that the work uses.
class Stream {
 public:
  explicit Stream(const Gpu& gpu);
  /// Borrows a caller's stream. Destroying this neither waits for the stream nor ends it.
  Stream(const Gpu& gpu, cudaStream_t borrowed) : gpu_(gpu), handle_(borrowed, {}) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  const Gpu& gpu() const { return gpu_; }
  cudaStream_t handle() const { return handle_.get(); }

  /// The kernel may start before the one in front of it has ended, so it must call `await_inputs`.
  template <class Job>
  void launch(void (*kernel)(Job), const Grid& grid, const Job& job) const {
    launch_untyped(reinterpret_cast<const void*>(kernel), grid, &job);
  }

  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) const;
  void signal(const Event& event) const;
  void await(const Event& event) const;
  /// Returns when the work is done.
  void finish() const;

  /// Records what `launches` puts on this stream, without running it. Returns null if another thread spoiled
  /// the recording, as one does that synchronises the whole GPU.
  Recording record(FunctionRef<void()> launches) const;
  void play(const Recording& recording) const;

 private:
  void launch_untyped(const void* kernel, const Grid& grid, const void* job) const;

  const Gpu& gpu_;
  Owned<CUstream_st, cudaStreamDestroy> handle_;
};

}  // namespace nightglass::cuda
