#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// TCP sockets for servers. None of them blocks. Failures throw std::system_error.
namespace nightglass::os {

class Socket {
 public:
  using Handle = int;

  /// On the first address of `host` that works. Port 0 is any free one. Throws std::invalid_argument with the
  /// resolver's reason if `host` has no address.
  static Socket listen(const std::string& host, int port, bool may_be_name);

  explicit Socket(Handle handle = kNone);
  Socket(Socket&& other) noexcept : handle_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Socket();

  bool is_open() const { return handle_ != kNone; }
  Handle handle() const { return handle_; }
  Handle release() { return std::exchange(handle_, kNone); }

  /// Not open if nobody is waiting.
  Socket accept() const;
  /// Our end, as a URL has it: "127.0.0.1:8000" or "[::1]:8000".
  std::string address() const;
  /// Returns how many bytes there was room for. None if the connection is broken.
  std::optional<std::size_t> send(std::string_view bytes) const;

  enum class Input : std::uint8_t { some, none, ended };
  /// Throws away some of what has come. Closing with bytes unread would reset the connection.
  Input discard_input() const;

 private:
  static constexpr Handle kNone = -1;
  Handle handle_;
};

/// Lets any thread end a `wait_for_sockets` that watches `handle()`.
class WakeupPipe {
 public:
  WakeupPipe();

  void wake() const { writer_.send("!"); }
  void clear() const { reader_.discard_input(); }
  Socket::Handle handle() const { return reader_.handle(); }

 private:
  Socket writer_;
  Socket reader_;
};

struct SocketWatch {
  Socket::Handle handle;
  bool for_input = true;
  bool for_room = false;
};

/// Returns when one is ready, when a signal comes, or after `timeout` unless that is negative.
void wait_for_sockets(std::span<const SocketWatch> watches, std::chrono::milliseconds timeout);

// For the HTTP server, whose connections a library owns. Not on Windows.

/// Whether the other side has closed, and all that it sent has been read.
bool has_ended(Socket::Handle handle);
/// Ends a connection in both directions, which its owner then notices.
void hang_up(Socket::Handle handle);
/// A second handle, which keeps the connection open when the first is closed. Not open if there are none left.
Socket duplicate(Socket::Handle handle);
/// Raises the process's limit on open files towards `wanted`, and returns how many of those it may have.
std::size_t allow_open_files(std::size_t wanted);

}  // namespace nightglass::os
