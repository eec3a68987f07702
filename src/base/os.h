#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <vector>

// Every call to the operating system is behind the os*.h headers. Failures throw std::system_error.
namespace nightglass::os {

class ReadOnlyFile {
 public:
  explicit ReadOnlyFile(const std::filesystem::path& path);
  ReadOnlyFile(const ReadOnlyFile&) = delete;
  ReadOnlyFile& operator=(const ReadOnlyFile&) = delete;
  ~ReadOnlyFile();

  /// None for a pipe.
  std::optional<std::uint64_t> size() const { return size_; }
  /// One call of the system, which may give less than is there. Returns 0 at the end. A pipe takes no offset.
  std::size_t read_some(std::span<std::byte> out, std::optional<std::uint64_t> offset) const;

 private:
  int descriptor_;
  std::optional<std::uint64_t> size_;
};

/// Why this process may not make files in a folder, if it may not. Nothing is written to find out.
std::error_code write_refusal(const std::filesystem::path& folder);

/// The value of an environment variable. None if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// Where this user's downloads and caches go: NIGHTGLASS_CACHE, or a folder in the system's place for caches. It may
/// not exist yet. None for a user without a home.
std::optional<std::filesystem::path> cache_folder();

/// A library that may be absent, loaded at run time. It is never unloaded, since its threads may outlive any owner.
class SharedLibrary {
 public:
  /// By its base name and major version: ("curl", 4) is libcurl.so.4. Throws std::runtime_error with the loader's
  /// reason, which names the file.
  SharedLibrary(const std::string& name, int version);

  /// Throws std::runtime_error if the library has no such function.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string file_;
  void* handle_;
};

/// Whole pages, which go back to the system when released. Null if there are none.
void* allocate_pages(std::size_t bytes);
void release_pages(void* pages, std::size_t bytes);

/// False where reading would fault, as in a GPU's memory. True if the system cannot tell.
bool is_readable(const void* address);

struct MemoryStatus {
  std::size_t total = 0;
  std::size_t available = 0;
};

/// Within the container's limit, if there is one.
MemoryStatus memory_status();
std::string host_name();
/// The numbers of the cores that this process is bound to. Empty if the system does not say.
std::vector<int> allowed_cores();
/// The cores that this process may use, by affinity and by the container's quota.
int usable_cores();
std::string processor_name();
/// One core's second-level cache.
std::size_t level2_cache_bytes();
/// Asks the system to let this process use AMX's registers, and returns whether it may.
bool allow_amx();
/// Whether an Arm processor has the dot products of bytes.
bool has_arm_dot_products();

/// False if the system shows no GPU to this process. It starts no driver to find out.
bool may_have_gpu();

/// A camera in FFmpeg's words.
struct Camera {
  std::string driver;
  std::string device;
};

/// `name` is a camera's number, or the path of its device.
Camera find_camera(const std::string& name);

/// A number that changes in the child of a fork.
unsigned fork_generation();

/// Tells the processor that this thread is spinning.
void spin_pause();

}  // namespace nightglass::os

/// In a struct whose first member is `os::SharedLibrary library`: a pointer to that function, under its own name.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define NIGHTGLASS_FUNCTION(name) decltype(::name)* name = library.function<decltype(::name)>(#name)
