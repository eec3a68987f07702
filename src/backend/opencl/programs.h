#pragma once

#include <cstdint>
#include <string>

#include "backend/opencl/driver.h"

namespace nightglass::opencl {

/// The programs. Each is made of files of kernels/ and of src/ops.
enum class Source : std::uint8_t {
  layers,
  derivatives,
  reductions,
  losses,
  gemm,
  mma,
  panels,
  sampling,
  detection,
  combined_nms,
};

/// Takes it from the cache on disk if it is there and whole, and otherwise builds it and puts it there.
Owned<cl_program> build_program(const Traits& device, cl_context context, Source source,
                                const std::string& definitions);

}  // namespace nightglass::opencl
