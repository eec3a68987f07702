// What is the same on every system.

#include "base/os.h"

#include <fmt/core.h>

#include <random>

#include "base/os_files.h"

namespace nightglass::os {

std::filesystem::path hidden_beside(const std::filesystem::path& path) {
  std::random_device random;  // processes in different containers share their ids
  return path.parent_path() / fmt::format(".nightglass-{:08x}{:08x}", random(), random());
}

void spin_pause() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace nightglass::os
