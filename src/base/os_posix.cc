#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/numeric.h"
#include "base/os.h"
#include "base/os_files.h"
#include "base/os_program.h"
#include "base/os_version.h"

namespace nightglass::os {
namespace {

[[noreturn]] void throw_errno(int code = errno) {
  throw std::system_error(code, std::generic_category());
}

template <class Call>
std::size_t retry_interrupted(const Call& call) {
  for (;;) {
    const ssize_t result = call();
    if (result >= 0) return static_cast<std::size_t>(result);
    if (errno != EINTR) throw_errno();
  }
}

/// The rest of the first line that starts with `key`.
std::optional<std::string> find_line(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
  }
  return std::nullopt;
}

std::optional<std::size_t> leading_number(const std::optional<std::string>& text) {
  std::size_t value = 0;
  if (!text || std::from_chars(text->data(), text->data() + text->size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

/// The folders of this process's control group and of those above it, any of which may set a limit.
/// `controller` is empty for the second version of control groups.
std::vector<std::string> control_groups(const std::string& controller) {
  std::filesystem::path group = "/";
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t start = line.find(':') + 1;
    const std::size_t end = line.find(':', start);
    if (fmt::format(",{},", line.substr(start, end - start)).find(fmt::format(",{},", controller)) != line.npos) {
      group = line.substr(end + 1);
    }
  }
  std::vector<std::string> folders;
  for (;; group = group.parent_path()) {
    folders.push_back(fmt::format("/sys/fs/cgroup/{}{}/", controller, group.string()));
    if (!group.has_relative_path()) return folders;
  }
}

std::size_t within_core_quota(std::size_t cores) {
  const auto apply = [&](std::optional<std::size_t> quota, std::optional<std::size_t> period) {
    if (quota && period.value_or(0) > 0) cores = std::min(cores, ceil_div(*quota, *period));
  };
  for (const std::string& folder : control_groups("")) {
    if (const std::optional<std::string> line = find_line(folder + "cpu.max"))
      apply(leading_number(line), leading_number(line->substr(line->find(' ') + 1)));
  }
  for (const std::string& folder : control_groups("cpu")) {
    apply(leading_number(find_line(folder + "cpu.cfs_quota_us")),
          leading_number(find_line(folder + "cpu.cfs_period_us")));
  }
  return cores;
}

void require_success(int result) {
  if (result != 0) throw_errno();
}

/// Returns false if the name is taken.
bool link_as(const std::filesystem::path& file, const std::filesystem::path& name) {
  if (::linkat(AT_FDCWD, file.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) throw_errno();
  return false;
}

std::atomic<unsigned> forks{0};

void note_stop(int /*signal*/) {
  stop_has_come = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

}  // namespace

ReadOnlyFile::ReadOnlyFile(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw_errno();
  struct stat status{};
  int problem = ::fstat(descriptor_, &status) != 0 ? errno : 0;
  if (S_ISDIR(status.st_mode)) problem = EISDIR;
  if (problem != 0) {
    ::close(descriptor_);
    throw_errno(problem);
  }
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
}

ReadOnlyFile::~ReadOnlyFile() {
  ::close(descriptor_);
}

std::size_t ReadOnlyFile::read_some(std::span<std::byte> out, std::optional<std::uint64_t> offset) const {
  return retry_interrupted([&] {
    return offset ? ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(*offset))
                  : ::read(descriptor_, out.data(), out.size());
  });
}

std::optional<FileId> file_id(const std::filesystem::path& path) {
  struct statx status{};
  const bool exists = ::statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE | STATX_INO | STATX_BTIME, &status) == 0;
  if (!exists || !S_ISREG(status.stx_mode)) return std::nullopt;
  return FileId{std::uint64_t{status.stx_dev_major} << 32 | status.stx_dev_minor, status.stx_ino,
                status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec};
}

NewFile::NewFile(const std::filesystem::path& target) : target_(std::filesystem::absolute(target)), path_(target) {
  std::error_code absent;
  if (const std::filesystem::file_status status = std::filesystem::status(target, absent); is_regular_file(status)) {
    require_success(::access(target.c_str(), W_OK));  // a rename would not ask
    target_ = std::filesystem::canonical(target);
  } else if (exists(status)) {
    descriptor_ = ::open(target.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) throw_errno();
    return;
  }
  // A file without a name leaves nothing behind if the process is killed. Many file systems have none.
  if (::access("/proc/self/fd", F_OK) == 0) {
    descriptor_ = ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  kind_ = descriptor_ < 0 ? Kind::hidden : Kind::nameless;
  path_ = descriptor_ < 0 ? hidden_beside(target_).string() : fmt::format("/proc/self/fd/{}", descriptor_);
  if (descriptor_ < 0) descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw_errno();
}

NewFile::NewFile(std::filesystem::path target, std::filesystem::path partial)
    : target_(std::move(target)), path_(std::move(partial)), kind_(Kind::kept) {
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw_errno();
}

NewFile::~NewFile() {
  if (kind_ == Kind::hidden) ::unlink(path_.c_str());
  ::close(descriptor_);
}

void NewFile::append(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    bytes = bytes.subspan(retry_interrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
  }
}

void NewFile::replace(Durability durability) {
  if (kind_ == Kind::final) return;
  if (struct stat old{}; ::stat(target_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777);
  // A network's file system reports a full disk only at a close.
  require_success(durability == Durability::power_cut ? ::fsync(descriptor_) : ::close(::dup(descriptor_)));
  if (kind_ == Kind::nameless) {
    std::filesystem::path hidden = hidden_beside(target_);
    if (!link_as(path_, hidden)) throw_errno(EEXIST);
    path_ = std::move(hidden);
    kind_ = Kind::hidden;
  }
  require_success(::rename(path_.c_str(), target_.c_str()));
  kind_ = Kind::final;
}

bool NewFile::take_name(const std::filesystem::path& name) {
  if (kind_ == Kind::nameless) return link_as(path_, name);
  if (!claim_name(name)) return false;
  target_ = name;
  replace(Durability::killed_process);
  return true;
}

bool claim_name(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno != EEXIST) throw_errno();
  return descriptor >= 0 && ::close(descriptor) == 0;
}

FileLock::FileLock(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw_errno();
}

FileLock::~FileLock() {
  ::flock(descriptor_, LOCK_UN);  // closing would not do if the child of a fork has it open too
  ::close(descriptor_);
}

bool FileLock::try_lock() const {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK && errno != EINTR) throw_errno();
  return false;
}

std::error_code write_refusal(const std::filesystem::path& folder) {
  return {::access(folder.c_str(), W_OK | X_OK) == 0 ? 0 : errno, std::generic_category()};
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set one
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::filesystem::path> cache_folder() {
  if (const auto chosen = environment("NIGHTGLASS_CACHE")) return *chosen;
  if (const auto caches = environment("XDG_CACHE_HOME"); caches && caches->starts_with('/')) {
    return std::filesystem::path(*caches) / "nightglass";
  }
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache" / "nightglass";
  return std::nullopt;
}

SharedLibrary::SharedLibrary(const std::string& name, int version)
    : file_(fmt::format("lib{}.so.{}", name, version)), handle_(::dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) throw std::runtime_error(fmt::format("{} has no function {}", file_, name));
  return address;
}

#if defined(__SANITIZE_ADDRESS__)
// AddressSanitizer watches the bounds and the leaks of the heap only.
void* allocate_pages(std::size_t bytes) {
  void* pages = nullptr;
  return ::posix_memalign(&pages, 4096, bytes) == 0 ? pages : nullptr;
}

void release_pages(void* pages, std::size_t /*bytes*/) {
  ::free(pages);
}
#else
void* allocate_pages(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  // Kernels stride through megabytes; with 4 KiB pages they would wait for the TLB.
  ::madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

void release_pages(void* pages, std::size_t bytes) {
  ::munmap(pages, bytes);
}
#endif

bool is_readable(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};
  return ::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

MemoryStatus memory_status() {
  const auto physical = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  const auto available_kib = leading_number(find_line("/proc/meminfo", "MemAvailable"));
  MemoryStatus status{physical, available_kib ? *available_kib << 10 : physical};

  const auto apply_limits = [&](const std::string& controller, const char* limit_file, std::string_view used_key) {
    for (const std::string& folder : control_groups(controller)) {
      const auto limit = leading_number(find_line(folder + limit_file));
      if (!limit || *limit >= physical) continue;
      const std::size_t used = leading_number(find_line(folder + "memory.stat", used_key)).value_or(0);
      status = {std::min(status.total, *limit), std::min(status.available, *limit - std::min(*limit, used))};
    }
  };
  apply_limits("", "memory.max", "anon ");
  apply_limits("memory", "memory.limit_in_bytes", "total_rss ");
  return status;
}

std::string system_version() {
  std::string distribution = find_line("/etc/os-release", "PRETTY_NAME=").value_or("An unknown distribution");
  std::erase(distribution, '"');
  utsname kernel{};
  ::uname(&kernel);
  return distribution + ", " + kernel.sysname + " " + kernel.release;
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "this machine";
}

std::vector<int> allowed_cores() {
  std::vector<int> cores;
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

int usable_cores() {
  const std::size_t allowed = allowed_cores().size();
  const std::size_t cores = allowed > 0 ? allowed : std::thread::hardware_concurrency();
  return std::max(1, static_cast<int>(within_core_quota(cores)));
}

std::string processor_name() {
  return find_line("/proc/cpuinfo", "model name").value_or("CPU");
}

bool allow_amx() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool has_arm_dot_products() {
#if defined(__linux__) && defined(__aarch64__)
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

std::size_t level2_cache_bytes() {
  constexpr std::size_t kUsualKib = 512;
  return leading_number(find_line("/sys/devices/system/cpu/cpu0/cache/index2/size")).value_or(kUsualKib) << 10;
}

bool may_have_gpu() {
  // The kernel's own drivers, AMD's, NVIDIA's, Arm's, Qualcomm's, Vivante's, Imagination's, Tegra's, and those of WSL.
  constexpr std::array kNodes{"/dev/dri",      "/dev/kfd",     "/dev/nvidiactl", "/dev/mali",  "/dev/mali0",
                              "/dev/kgsl-3d0", "/dev/galcore", "/dev/pvr_sync",  "/dev/nvmap", "/dev/dxg"};
  return std::ranges::any_of(kNodes, [](const char* node) { return ::access(node, F_OK) == 0; });
}

Camera find_camera(const std::string& name) {
  return {"v4l2", name.starts_with('/') ? name : "/dev/video" + name};
}

unsigned fork_generation() {
  [[maybe_unused]] static const int kRegistered = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

std::vector<std::string> start_program(int count, char** words) {
  return {words + (count > 0 ? 1 : 0), words + count};
}

StopRequest::StopRequest() {
  // A program that trains through libdarknet.so has handlers of its own, and may train again after a stop.
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGPIPE};
  std::array<struct sigaction, kSignals.size()> before{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &before[i]);
  restore_handlers_ = [before] {
    for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &before[i], nullptr);
  };
  stop_has_come = false;
  for (const int signal : kSignals) std::signal(signal, signal == SIGPIPE ? SIG_IGN : note_stop);
}

bool standard_error_is_terminal() {
  return isatty(STDERR_FILENO) != 0;
}

std::size_t peak_resident_bytes() {
  // getrusage would count the program that started us, if that was larger. It serves where /proc is absent.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return leading_number(find_line("/proc/self/status", "VmHWM")).value_or(usage.ru_maxrss) << 10;
}

}  // namespace nightglass::os
