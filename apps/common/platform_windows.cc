#include <fcntl.h>
#include <io.h>
#include <windows.h>
// It needs windows.h.
#include <psapi.h>

#include <atomic>
#include <cstdio>
#include <cwchar>
#include <new>
#include <string>

#include "platform.h"

// The C library's own parser of command lines, which no header declares.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wgetmainargs(int* count, wchar_t*** words, wchar_t*** environment, int expand_wildcards, int* mode);

namespace nightglass::cli {
namespace {

std::atomic<bool> stop_has_come = false;

/// Returning false leaves the event to the system, which ends the process.
BOOL WINAPI note_stop(DWORD event) {
  if (stop_has_come.exchange(true)) return FALSE;
  // When the window is closed, the process ends as soon as this returns. Until then it has some seconds to save.
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) ::Sleep(INFINITE);
  return TRUE;
}

/// While it lives, the console speaks UTF-8 and follows escape sequences. It belongs to the shell, which gets it back.
class ConsoleSettings {
 public:
  ConsoleSettings() {
    ::SetConsoleCP(CP_UTF8);
    ::SetConsoleOutputCP(CP_UTF8);
    if (::GetConsoleMode(errors_, &mode_) != 0) ::SetConsoleMode(errors_, mode_ | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  ConsoleSettings(const ConsoleSettings&) = delete;
  ConsoleSettings& operator=(const ConsoleSettings&) = delete;
  ~ConsoleSettings() {
    ::SetConsoleCP(input_page_);
    ::SetConsoleOutputCP(output_page_);
    ::SetConsoleMode(errors_, mode_);
  }

 private:
  UINT input_page_ = ::GetConsoleCP();
  UINT output_page_ = ::GetConsoleOutputCP();
  HANDLE errors_ = ::GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode_ = 0;
};

std::string to_utf8(const wchar_t* text) {
  const int length = static_cast<int>(std::wcslen(text));
  std::string result(::WideCharToMultiByte(CP_UTF8, 0, text, length, nullptr, 0, nullptr, nullptr), '\0');
  ::WideCharToMultiByte(CP_UTF8, 0, text, length, result.data(), static_cast<int>(result.size()), nullptr, nullptr);
  return result;
}

}  // namespace

std::vector<std::string> start_program(int /*count*/, char** /*words*/) {
  static const ConsoleSettings kConsole;
  for (std::FILE* stream : {stdout, stderr}) ::_setmode(::_fileno(stream), _O_BINARY);
  // At a keyboard, text mode is what makes Ctrl-Z end the input.
  if (::_isatty(::_fileno(stdin)) == 0) ::_setmode(::_fileno(stdin), _O_BINARY);
  // No library is to be loaded from the working folder, which may be a dataset from anywhere.
  ::SetDllDirectoryW(L"");

  // Those that main gets have lost the letters that the system's code page lacks.
  int count = 0;
  wchar_t** words = nullptr;
  wchar_t** environment = nullptr;
  int mode = 0;
  if (__wgetmainargs(&count, &words, &environment, 1, &mode) < 0) throw std::bad_alloc();
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(to_utf8(words[i]));
  return arguments;
}

StopRequest::StopRequest() {
  ::SetConsoleCtrlHandler(note_stop, TRUE);
}

StopRequest::~StopRequest() {
  // Removing it would wait for a call that never returns. After a stop it lets every event through anyway.
  if (!stop_has_come) ::SetConsoleCtrlHandler(note_stop, FALSE);
}

bool StopRequest::has_come() {
  return stop_has_come;
}

bool standard_error_is_terminal() {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(STD_ERROR_HANDLE), &mode) != 0 &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

std::size_t peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  ::GetProcessMemoryInfo(::GetCurrentProcess(), &counters, sizeof counters);
  return counters.PeakWorkingSetSize;
}

}  // namespace nightglass::cli
