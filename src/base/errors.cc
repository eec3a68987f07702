#include "base/errors.h"

namespace nightglass {
namespace {

// Copies of an exception share its message. Never destroyed, because threads may still run at exit.
const MemoryError* const kOutOfHostMemory =
    new MemoryError("out of host memory. Close other programs, or use a smaller image, size or memory limit");

}  // namespace

void require_fraction(const char* name, float value) {
  if (value >= 0 && value <= 1) return;
  const std::string hint = value > 1 && value <= 100 ? fmt::format(". For {}%, give {}", value, value / 100) : "";
  fail<ArgumentError>("{} is {}; expected a number from 0 to 1{}", name, value, hint);
}

void fail_out_of_host_memory() {
  throw MemoryError(*kOutOfHostMemory);
}

std::string describe_bytes(std::size_t bytes) {
  return fmt::format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

}  // namespace nightglass
