#pragma once

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <span>
#include <system_error>

// Where the sockets of POSIX differ from those of Windows.
namespace nightglass::compat::sockets {

using Descriptor = int;
constexpr Descriptor kNone = -1;
constexpr int kSendFlags = MSG_NOSIGNAL;
/// Lets a port be taken again at once, but not by two.
constexpr int kListenerOption = SO_REUSEADDR;

inline void start() {}

inline std::error_code last_error() {
  return {errno, std::generic_category()};
}

inline bool would_have_blocked() {
  return errno == EAGAIN;
}

inline void never_block(Descriptor socket) {
  ::fcntl(socket, F_SETFL, O_NONBLOCK);
}

inline void close(Descriptor socket) {
  ::close(socket);
}

inline bool open_pair(std::array<Descriptor, 2>& ends) {
  return ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0;
}

inline void wait(std::span<pollfd> watched, int milliseconds) {
  ::poll(watched.data(), watched.size(), milliseconds);
}

}  // namespace nightglass::compat::sockets
