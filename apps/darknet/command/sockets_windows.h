#pragma once

#include <winsock2.h>
#include <ws2tcpip.h>

#include <array>
#include <span>
#include <system_error>

// Where the sockets of Windows differ from those of POSIX.
namespace nightglass::compat::sockets {

using Descriptor = SOCKET;
constexpr Descriptor kNone = INVALID_SOCKET;
constexpr int kSendFlags = 0;
/// Here SO_REUSEADDR would let two programs listen on one port.
constexpr int kListenerOption = SO_EXCLUSIVEADDRUSE;

inline void start() {
  WSADATA ignored{};
  ::WSAStartup(MAKEWORD(2, 2), &ignored);
}

inline std::error_code last_error() {
  const int code = ::WSAGetLastError();
  if (code == WSAEADDRINUSE) return std::make_error_code(std::errc::address_in_use);
  return {code, std::system_category()};
}

inline bool would_have_blocked() {
  return ::WSAGetLastError() == WSAEWOULDBLOCK;
}

inline void never_block(Descriptor socket) {
  u_long yes = 1;
  ::ioctlsocket(socket, FIONBIO, &yes);
}

inline void close(Descriptor socket) {
  ::closesocket(socket);
}

/// There is no socketpair, so these are datagram sockets on the loopback that hear only each other.
inline bool open_pair(std::array<Descriptor, 2>& ends) {
  std::array<sockaddr_in, 2> addresses{};
  const auto address = [&](int end) { return reinterpret_cast<sockaddr*>(&addresses[end]); };
  int size = sizeof(sockaddr_in);
  for (const int end : {0, 1}) {
    addresses[end].sin_family = AF_INET;
    addresses[end].sin_addr.s_addr = ::htonl(INADDR_LOOPBACK);
    ends[end] = ::socket(AF_INET, SOCK_DGRAM, 0);
    if (::bind(ends[end], address(end), size) != 0 || ::getsockname(ends[end], address(end), &size) != 0) return false;
  }
  return ::connect(ends[0], address(1), size) == 0 && ::connect(ends[1], address(0), size) == 0;
}

inline void wait(std::span<pollfd> watched, int milliseconds) {
  ::WSAPoll(watched.data(), watched.size(), milliseconds);
}

}  // namespace nightglass::compat::sockets
