#include "base/errors.h"

namespace nightglass {
namespace {

// Copies of an exception share its message. Never destroyed, because threads may still run at exit.
const MemoryError* const kOutOfHostMemory =
    new MemoryError("out of host memory. Close other programs, or use a smaller image, size or memory limit");

}  // namespace

void fail_out_of_host_memory() {
  throw MemoryError(*kOutOfHostMemory);
}

}  // namespace nightglass
