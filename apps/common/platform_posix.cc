#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <string>

#include "platform.h"

namespace nightglass::cli {
namespace {

std::atomic<bool> stop_has_come = false;

void handle_stop_signals(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

void note_stop(int /*signal*/) {
  stop_has_come = true;
  handle_stop_signals(SIG_DFL);
}

}  // namespace

std::vector<std::string> start_program(int count, char** words) {
  return {words + (count > 0 ? 1 : 0), words + count};
}

StopRequest::StopRequest() : on_broken_pipe_(std::signal(SIGPIPE, SIG_IGN)) {
  handle_stop_signals(note_stop);
}

StopRequest::~StopRequest() {
  std::signal(SIGPIPE, on_broken_pipe_);
  handle_stop_signals(SIG_DFL);
}

bool StopRequest::has_come() {
  return stop_has_come;
}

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
