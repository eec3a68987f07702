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

std::string explain_pixel_value(std::string_view subject, float value) {
  return fmt::format("{} holds floats such as {:g}; expected the range 0 to 1. {}", subject, value,
                     value > 0   ? "If white is 255, divide by it or use 8-bit pixels"
                     : value < 0 ? "Give the pixels without subtracting a mean"
                                 : "Replace those that are not numbers");
}

std::string describe_bytes(std::size_t bytes) {
  return fmt::format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

}  // namespace nightglass
