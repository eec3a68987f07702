#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

// What only a program may touch: its arguments, console and signals. libnightglass calls none of this.
namespace nightglass::os {

/// The first call of `main`, with its parameters. Returns the arguments after the program's name. On Windows it makes
/// them and the standard streams what they are elsewhere: UTF-8, with wildcards expanded and no byte changed.
std::vector<std::string> start_program(int count, char** words);

bool standard_error_is_terminal();

/// Set by the handlers that a StopRequest installs.
inline std::atomic<bool> stop_has_come = false;

/// While it lives, the first Ctrl-C or SIGTERM is only noted, so that work can be saved. A second ends the process.
/// Ctrl-C also ends whatever reads our output, so a broken pipe is then an OutputError, and not the end.
class StopRequest {
 public:
  StopRequest();
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest() { restore_handlers_(); }

  static bool has_come() { return stop_has_come; }

 private:
  std::function<void()> restore_handlers_;
};

/// The most memory that this process has held in RAM so far.
std::size_t peak_resident_bytes();

}  // namespace nightglass::os
