#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "platform.h"

namespace nightglass::cli {

bool standard_error_is_terminal() {
  return isatty(STDERR_FILENO) != 0;
}

std::size_t peak_resident_bytes() {
  // On Linux, getrusage would count the program that started us, if that was larger.
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#if defined(__APPLE__)
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

}  // namespace nightglass::cli
