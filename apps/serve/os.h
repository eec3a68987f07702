#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

// The server's own calls to the operating system.
namespace nightglass::serve {

/// Owns a socket.
class Socket {
 public:
  using Handle = int;

  /// On the first address of `host` that works. Port 0 is any free one. Throws Error.
  static Socket listen(const std::string& host, int port);
  /// A second handle, which keeps the connection open when its owner closes the first. Empty if there are none left.
  static Socket share(Handle handle);

  explicit Socket(Handle handle = kNone) : handle_(handle) {}
  Socket(Socket&& other) noexcept : handle_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Socket();

  Handle handle() const { return handle_; }
  Handle release() { return std::exchange(handle_, kNone); }

  /// Our end, as a URL has it: "127.0.0.1:8000" or "[::1]:8000".
  std::string address() const;

  enum class Input { some, none, ended };
  /// Throws away some of what has come, without waiting.
  Input discard_input() const;

 private:
  static constexpr Handle kNone = -1;
  Handle handle_;
};

/// Lets any thread end a wait on `handle()`.
class Bell {
 public:
  Bell();

  void ring() const;
  void silence() const { ear_.discard_input(); }
  Socket::Handle handle() const { return ear_.handle(); }

 private:
  Socket clapper_;
  Socket ear_;
};

/// Returns when one of them has input, when a signal comes, or after `timeout`.
void wait_for_input(std::span<const Socket::Handle> handles, std::chrono::milliseconds timeout);

/// Whether the other side has closed, and all that it sent has been read.
bool has_ended(Socket::Handle handle);
/// Ends a connection in both directions, which its owner then notices.
void hang_up(Socket::Handle handle);

/// Raises the process's limit on open files towards `wanted`, and returns how many of those it may have.
std::size_t allow_open_files(std::size_t wanted);

/// A function of libmicrohttpd, which this loads for good. Throws std::runtime_error with the loader's reason.
void* microhttpd_function(const char* name);

}  // namespace nightglass::serve
