#pragma once

#include <cstddef>
#include <memory>

#include "backend/opencl/accelerator.h"

namespace nightglass::opencl {

/// Host memory that the driver owns. A device that shares the host's memory can work on it. For others it is pinned, so
/// that copies from and to it are fast, and do not hold up the driver.
class HostBuffer {
 public:
  /// It starts mapped, and lies in one bank. `access` is the device's, as CL_MEM_READ_ONLY.
  HostBuffer(const Accelerator& accelerator, std::size_t bytes, cl_mem_flags access);

  /// For the host to fill. What it held may be lost if it was not mapped.
  std::span<std::byte> map();
  /// For kernels to read at `address`.
  void unmap();
  Address address() { return {&buffer_}; }

 private:
  /// It waits for the accelerator's transfers.
  struct Unmapper {
    const Accelerator& accelerator;
    cl_mem memory;
    void operator()(std::byte* bytes) const noexcept;
  };

  BankedBuffer buffer_;
  std::unique_ptr<std::byte, Unmapper> mapping_;
};

}  // namespace nightglass::opencl
