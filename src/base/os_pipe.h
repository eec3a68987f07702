#pragma once

#if defined(__linux__)
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#endif

#include <array>
#include <filesystem>
#include <string>

namespace nightglass::os {

/// The reading end of a pipe, on which no read blocks. Only Linux has all that this takes.
class Pipe {
 public:
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  /// Negative if the path is no pipe, or cannot be opened.
  int descriptor() const { return descriptor_; }

#if defined(__linux__)
  explicit Pipe(const std::filesystem::path& path) {
    std::error_code ignored;
    if (std::filesystem::is_fifo(path, ignored)) descriptor_ = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  }
  ~Pipe() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  /// Whether bytes or the end came in time. A negative time is no limit.
  bool wait(int milliseconds) const {
    pollfd request{descriptor_, POLLIN, 0};
    return descriptor_ < 0 || ::poll(&request, 1, milliseconds) > 0;
  }

  /// The bytes that have come so far, which stay in the pipe.
  std::string peek(std::size_t most) const {
    std::string bytes(most, '\0');
    std::array<int, 2> copy{};
    if (::pipe2(copy.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};
    ::tee(descriptor_, copy[1], most, SPLICE_F_NONBLOCK);
    const ssize_t count = ::read(copy[0], bytes.data(), most);
    for (const int end : copy) ::close(end);
    bytes.resize(count > 0 ? count : 0);
    return bytes;
  }
#else
  explicit Pipe(const std::filesystem::path& /*path*/) {}
  bool wait(int /*milliseconds*/) const { return true; }
  std::string peek(std::size_t /*most*/) const { return {}; }
#endif

 private:
  int descriptor_ = -1;
};

}  // namespace nightglass::os
