#include <fcntl.h>
#include <fmt/core.h>
#include <io.h>
#include <windows.h>
// It needs windows.h.
#include <psapi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/os.h"
#include "base/os_files.h"
#include "base/os_program.h"
#include "base/os_version.h"

// The C library's own parser of command lines, which no header declares.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wgetmainargs(int* count, wchar_t*** words, wchar_t*** environment, int expand_wildcards, int* mode);

// A std::filesystem::path holds UTF-16 here, and takes and gives narrow strings as UTF-8: see os_windows_paths.cc.
namespace nightglass::os {
namespace {

namespace fs = std::filesystem;

/// One call reads or writes at most this.
constexpr std::size_t kMostBytesAtOnce = std::size_t{1} << 30;

/// In the words of other systems, unless they have none for it.
std::error_code to_error(DWORD code) {
  const std::error_code error(static_cast<int>(code), std::system_category());
  const std::error_condition usual = error.default_error_condition();
  if (code == ERROR_SHARING_VIOLATION || usual.category() != std::generic_category()) return error;
  return {usual.value(), std::generic_category()};
}

[[noreturn]] void throw_last_error(DWORD code = ::GetLastError()) {
  throw std::system_error(to_error(code));
}

struct Close {
  void operator()(HANDLE handle) const { ::CloseHandle(handle); }
};
using File = std::unique_ptr<void, Close>;

// Windows promises that a handle fits into 32 bits.
int to_descriptor(File file) {
  return ::HandleToLong(file.release());
}

HANDLE to_handle(int descriptor) {
  return ::LongToHandle(descriptor);  // NOLINT(performance-no-int-to-ptr)
}

/// Null if it fails. Others may go on reading, writing and renaming the file.
File try_open(const fs::path& path, DWORD access, DWORD disposition, DWORD flags = FILE_ATTRIBUTE_NORMAL) {
  constexpr DWORD kShared = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE handle = ::CreateFileW(path.c_str(), access, kShared, nullptr, disposition, flags, nullptr);
  return File(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

void reject_folder(const fs::path& path) {
  if (std::error_code absent; fs::is_directory(path, absent))
    throw std::system_error(std::make_error_code(std::errc::is_a_directory));
}

File open(const fs::path& path, DWORD access, DWORD disposition) {
  if (File file = try_open(path, access, disposition)) return file;
  const DWORD problem = ::GetLastError();
  reject_folder(path);
  throw_last_error(problem);
}

/// None for a pipe or a device.
std::optional<std::uint64_t> size_of(HANDLE file) {
  LARGE_INTEGER size{};
  if (::GetFileType(file) != FILE_TYPE_DISK || ::GetFileSizeEx(file, &size) == 0) return std::nullopt;
  return size.QuadPart;
}

/// With links followed, on the file systems that can tell.
std::optional<fs::path> final_path(HANDLE file) {
  std::wstring path(::GetFinalPathNameByHandleW(file, nullptr, 0, 0), L'\0');
  const DWORD length = ::GetFinalPathNameByHandleW(file, path.data(), path.size(), 0);
  if (length == 0 || length >= path.size()) return std::nullopt;
  return path.substr(0, length);
}

bool try_rename(const fs::path& from, const fs::path& to) {
  return ::MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
}

/// A file that is open, as a loaded model's weights are, cannot be replaced. It can be moved out of the way.
bool try_rename_in_two_steps(const fs::path& from, const fs::path& to) {
  const fs::path aside = hidden_beside(to);
  if (!try_rename(to, aside)) return false;
  if (!try_rename(from, to)) {
    try_rename(aside, to);
    return false;
  }
  ::SetFileAttributesW(aside.c_str(), FILE_ATTRIBUTE_NORMAL);
  ::DeleteFileW(aside.c_str());
  return true;
}

void rename_over(const fs::path& from, const fs::path& to) {
  // Virus scanners and indexers hold a new file for a moment.
  constexpr int kAttempts = 20;
  constexpr DWORD kPauseMilliseconds = 50;
  reject_folder(to);
  for (int attempt = 1; !try_rename(from, to); ++attempt) {
    const DWORD problem = ::GetLastError();
    if (problem != ERROR_ACCESS_DENIED && problem != ERROR_SHARING_VIOLATION) throw_last_error(problem);
    if (try_rename_in_two_steps(from, to)) return;
    if (attempt == kAttempts) throw_last_error(problem);
    ::Sleep(kPauseMilliseconds);
  }
}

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

}  // namespace

ReadOnlyFile::ReadOnlyFile(const fs::path& path)
    : descriptor_(to_descriptor(open(path, GENERIC_READ, OPEN_EXISTING))), size_(size_of(to_handle(descriptor_))) {}

ReadOnlyFile::~ReadOnlyFile() {
  ::CloseHandle(to_handle(descriptor_));
}

std::size_t ReadOnlyFile::read_some(std::span<std::byte> out, std::optional<std::uint64_t> offset) const {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset.value_or(0));
  place.OffsetHigh = static_cast<DWORD>(offset.value_or(0) >> 32);
  DWORD count = 0;
  const DWORD most = std::min(out.size(), kMostBytesAtOnce);
  if (::ReadFile(to_handle(descriptor_), out.data(), most, &count, offset ? &place : nullptr) != 0) return count;
  if (::GetLastError() != ERROR_HANDLE_EOF && ::GetLastError() != ERROR_BROKEN_PIPE) throw_last_error();
  return 0;
}

std::optional<FileId> file_id(const fs::path& path) {
  const File file = try_open(path, 0, OPEN_EXISTING);
  BY_HANDLE_FILE_INFORMATION info{};
  if (!file || !size_of(file.get()) || ::GetFileInformationByHandle(file.get(), &info) == 0) return std::nullopt;
  return FileId{info.dwVolumeSerialNumber, std::uint64_t{info.nFileIndexHigh} << 32 | info.nFileIndexLow};
}

NewFile::NewFile(const fs::path& target) : target_(fs::absolute(target)), path_(target) {
  reject_folder(target);
  if (File existing = try_open(target, GENERIC_WRITE, OPEN_EXISTING)) {
    if (!size_of(existing.get())) {
      descriptor_ = to_descriptor(std::move(existing));
      return;
    }
    target_ = final_path(existing.get()).value_or(target_);
  }
  path_ = hidden_beside(target_);
  descriptor_ = to_descriptor(open(path_, GENERIC_WRITE, CREATE_NEW));
  kind_ = Kind::hidden;
}

NewFile::NewFile(fs::path target, fs::path partial)
    : target_(std::move(target)), path_(std::move(partial)), kind_(Kind::kept) {
  descriptor_ = to_descriptor(open(path_, FILE_APPEND_DATA, OPEN_ALWAYS));
}

NewFile::~NewFile() {
  ::CloseHandle(to_handle(descriptor_));
  if (kind_ == Kind::hidden) ::DeleteFileW(path_.c_str());
}

void NewFile::append(std::span<const std::byte> bytes) const {
  for (DWORD count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    const DWORD most = std::min(bytes.size(), kMostBytesAtOnce);
    if (::WriteFile(to_handle(descriptor_), bytes.data(), most, &count, nullptr) == 0) throw_last_error();
  }
}

void NewFile::replace(Durability durability) {
  if (kind_ == Kind::final) return;
  if (durability == Durability::power_cut && ::FlushFileBuffers(to_handle(descriptor_)) == 0) throw_last_error();
  rename_over(path_, target_);
  kind_ = Kind::final;
}

bool NewFile::take_name(const fs::path& name) {
  if (!claim_name(name)) return false;
  target_ = name;
  replace(Durability::killed_process);
  return true;
}

bool claim_name(const fs::path& path) {
  if (try_open(path, GENERIC_WRITE, CREATE_NEW)) return true;
  const DWORD problem = ::GetLastError();
  if (std::error_code absent; !fs::exists(path, absent)) throw_last_error(problem);
  return false;
}

FileLock::FileLock(const fs::path& path)
    : descriptor_(to_descriptor(open(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS))) {}

FileLock::~FileLock() {
  ::UnlockFile(to_handle(descriptor_), 0, 0, 1, 0);  // closing releases it only in the system's own time
  ::CloseHandle(to_handle(descriptor_));
}

bool FileLock::try_lock() const {
  if (::LockFile(to_handle(descriptor_), 0, 0, 1, 0) != 0) return true;
  if (::GetLastError() != ERROR_LOCK_VIOLATION) throw_last_error();
  return false;
}

std::error_code write_refusal(const fs::path& folder) {
  const File opened = try_open(folder, FILE_ADD_FILE, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  return opened ? std::error_code() : to_error(::GetLastError());
}

std::optional<std::string> environment(const char* name) {
  const wchar_t* value = ::_wgetenv(fs::path(name).c_str());
  if (value == nullptr || *value == L'\0') return std::nullopt;
  return fs::path(value).string();
}

std::optional<fs::path> cache_folder() {
  if (const auto chosen = environment("NIGHTGLASS_CACHE")) return *chosen;
  if (const auto local = environment("LOCALAPPDATA")) return fs::path(*local) / "nightglass";
  return std::nullopt;
}

SharedLibrary::SharedLibrary(const std::string& name, int version) {
  // There is no one rule: avcodec-59.dll, libtiff-6.dll, libcurl.dll, OpenCL.dll.
  const std::string numbered = fmt::format("{}-{}", name, version);
  for (const std::string& stem : {numbered, "lib" + numbered, "lib" + name, name}) {
    file_ = stem + ".dll";
    handle_ = ::LoadLibraryW(fs::path(file_).c_str());
    if (handle_ != nullptr) return;
    if (const DWORD problem = ::GetLastError(); problem != ERROR_MOD_NOT_FOUND) {
      throw std::runtime_error(fmt::format("{}: {}", file_, to_error(problem).message()));
    }
  }
  throw std::runtime_error(fmt::format(
      "{0}.dll, lib{0}.dll, lib{1}.dll or {1}.dll, with all that it needs, is neither beside the program nor on PATH",
      numbered, name));
}

void* SharedLibrary::address_of(const char* name) const {
  const FARPROC address = ::GetProcAddress(static_cast<HMODULE>(handle_), name);
  if (address == nullptr) throw std::runtime_error(fmt::format("{} has no function {}", file_, name));
  return reinterpret_cast<void*>(address);
}

void* allocate_pages(std::size_t bytes) {
  return ::VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void release_pages(void* pages, std::size_t /*bytes*/) {
  ::VirtualFree(pages, 0, MEM_RELEASE);
}

bool is_readable(const void* address) {
  MEMORY_BASIC_INFORMATION region{};
  return ::VirtualQuery(address, &region, sizeof region) != 0 && region.State == MEM_COMMIT &&
         (region.Protect & (PAGE_NOACCESS | PAGE_GUARD)) == 0;
}

MemoryStatus memory_status() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (::GlobalMemoryStatusEx(&status) == 0) throw_last_error();
  // The second is what this process may still commit.
  return {status.ullTotalPhys, std::min(status.ullAvailPhys, status.ullAvailPageFile)};
}

std::string system_version() {
  // GetVersionEx gives only the version that a program's manifest names.
  std::array<char, 32> build{};
  DWORD bytes = sizeof build;
  if (::RegGetValueA(HKEY_LOCAL_MACHINE, R"(SOFTWARE\Microsoft\Windows NT\CurrentVersion)", "CurrentBuildNumber",
                     RRF_RT_REG_SZ, nullptr, build.data(), &bytes) != ERROR_SUCCESS) {
    return "Windows";
  }
  return std::string("Windows, build ") + build.data();
}

std::string host_name() {
  return environment("COMPUTERNAME").value_or("this machine");
}

std::vector<int> allowed_cores() {
  std::vector<int> cores;
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  if (::GetProcessAffinityMask(::GetCurrentProcess(), &allowed, &present) == 0) return cores;
  for (int core = 0; allowed != 0; ++core, allowed >>= 1) {
    if ((allowed & 1) != 0) cores.push_back(core);
  }
  return cores;
}

int usable_cores() {
  const std::size_t allowed = allowed_cores().size();
  return std::max(1, static_cast<int>(allowed > 0 ? allowed : std::thread::hardware_concurrency()));
}

std::string processor_name() {
  std::array<wchar_t, 256> name{};
  DWORD bytes = sizeof name;
  if (::RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", L"ProcessorNameString",
                     RRF_RT_REG_SZ, nullptr, name.data(), &bytes) != ERROR_SUCCESS) {
    return "CPU";
  }
  const std::string padded = fs::path(name.data()).string();
  return padded.substr(0, padded.find_last_not_of(' ') + 1);
}

bool allow_amx() {
  constexpr DWORD64 kTileData = DWORD64{1} << 18;
  return (::GetEnabledXStateFeatures() & kTileData) != 0;
}

bool has_arm_dot_products() {
  return false;
}

std::size_t level2_cache_bytes() {
  constexpr std::size_t kUsualKib = 512;
  DWORD bytes = 0;
  ::GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (::GetLogicalProcessorInformation(parts.data(), &bytes) == 0) parts.clear();
  const auto found = std::ranges::find_if(parts, [](const auto& part) {
    return part.Relationship == RelationCache && part.Cache.Level == 2 && part.Cache.Size > 0;
  });
  return found == parts.end() ? kUsualKib << 10 : found->Cache.Size;
}

bool may_have_gpu() {
  return true;
}

Camera find_camera(const std::string& name) {
  return {"vfwcap", name};
}

unsigned fork_generation() {
  return 0;
}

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
  for (int i = 1; i < count; ++i) arguments.push_back(fs::path(words[i]).string());
  return arguments;
}

StopRequest::StopRequest() {
  restore_handlers_ = [] {
    // Removing it would wait for a call that never returns. After a stop it lets every event through anyway.
    if (!stop_has_come) ::SetConsoleCtrlHandler(note_stop, FALSE);
  };
  stop_has_come = false;
  ::SetConsoleCtrlHandler(note_stop, TRUE);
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

}  // namespace nightglass::os
