// Windows has BSD's sockets too, so one file serves both, with the differences first.

#include "base/os_socket.h"

#if defined(_WIN32)
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace nightglass::os {
namespace {

#if defined(_WIN32)
constexpr int kSendFlags = 0;
constexpr int kListenerOption = SO_EXCLUSIVEADDRUSE;  // here SO_REUSEADDR would let two programs share a port
const auto kClose = ::closesocket;
const auto kPoll = ::WSAPoll;

void start_sockets() {
  WSADATA ignored{};
  ::WSAStartup(MAKEWORD(2, 2), &ignored);
}

void never_block(SOCKET socket) {
  u_long yes = 1;
  ::ioctlsocket(socket, FIONBIO, &yes);
}

std::error_code socket_error() {
  const int code = ::WSAGetLastError();
  if (code == WSAEWOULDBLOCK) return std::make_error_code(std::errc::resource_unavailable_try_again);
  if (code == WSAEADDRINUSE) return std::make_error_code(std::errc::address_in_use);
  return {code, std::system_category()};
}

/// There is no socketpair, so these are datagram sockets on the loopback that hear only each other.
bool open_pair(std::array<Socket::Handle, 2>& ends) {
  std::array<sockaddr_in, 2> addresses{};
  const auto address = [&](int end) { return reinterpret_cast<sockaddr*>(&addresses[end]); };
  int size = sizeof(sockaddr_in);
  for (const int end : {0, 1}) {
    addresses[end].sin_family = AF_INET;
    addresses[end].sin_addr.s_addr = ::htonl(INADDR_LOOPBACK);
    ends[end] = static_cast<Socket::Handle>(::socket(AF_INET, SOCK_DGRAM, 0));
    if (::bind(ends[end], address(end), size) != 0 || ::getsockname(ends[end], address(end), &size) != 0) return false;
  }
  return ::connect(ends[0], address(1), size) == 0 && ::connect(ends[1], address(0), size) == 0;
}
#else
constexpr int kSendFlags = MSG_NOSIGNAL;
constexpr int kListenerOption = SO_REUSEADDR;  // so that a restart need not wait for old connections to expire
constexpr auto kClose = ::close;
constexpr auto kPoll = ::poll;

void start_sockets() {}

void never_block(int socket) {
  ::fcntl(socket, F_SETFL, O_NONBLOCK);
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
}

std::error_code socket_error() {
  return {errno, std::generic_category()};
}

bool open_pair(std::array<Socket::Handle, 2>& ends) {
  return ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0;
}
#endif

bool would_have_blocked() {
  return socket_error() == std::errc::resource_unavailable_try_again;
}

}  // namespace

Socket Socket::listen(const std::string& host, int port, bool may_be_name) {
  start_sockets();
  const addrinfo wanted{.ai_flags = may_be_name ? 0 : AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int problem = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw std::invalid_argument(::gai_strerror(problem));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::error_code problem;
  // If the port is taken at one address, clients would reach either server by chance, so the next is not tried.
  for (const addrinfo* one = found; one != nullptr && problem != std::errc::address_in_use; one = one->ai_next) {
    Socket socket(static_cast<Handle>(::socket(one->ai_family, SOCK_STREAM, 0)));
    const int on = 1;
    if (socket.is_open() &&
        ::setsockopt(socket.handle_, SOL_SOCKET, kListenerOption, reinterpret_cast<const char*>(&on), sizeof on) == 0 &&
        ::bind(socket.handle_, one->ai_addr, static_cast<socklen_t>(one->ai_addrlen)) == 0 &&
        ::listen(socket.handle_, SOMAXCONN) == 0) {
      return socket;
    }
    problem = socket_error();
  }
  throw std::system_error(problem);
}

Socket::Socket(Handle handle) : handle_(handle) {
  if (is_open()) never_block(handle);
}

Socket::~Socket() {
  if (is_open()) kClose(handle_);
}

Socket Socket::accept() const {
  return Socket(static_cast<Handle>(::accept(handle_, nullptr, nullptr)));
}

std::string Socket::address() const {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getsockname(handle_, address, &length) != 0 ||
      ::getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw std::system_error(socket_error());
  }
  if (storage.ss_family == AF_INET6) return fmt::format("[{}]:{}", host.data(), port.data());
  return fmt::format("{}:{}", host.data(), port.data());
}

std::optional<std::size_t> Socket::send(std::string_view bytes) const {
  const auto count = ::send(handle_, bytes.data(), static_cast<int>(bytes.size()), kSendFlags);
  if (count < 0 && !would_have_blocked()) return std::nullopt;
  return count < 0 ? 0 : count;
}

Socket::Input Socket::discard_input() const {
  constexpr int kMostReads = 32;  // others are waiting for this thread
  std::array<char, 1 << 16> bytes;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const auto count = ::recv(handle_, bytes.data(), bytes.size(), 0);
    if (count > 0) continue;
    if (count == 0 || !would_have_blocked()) return Input::ended;
    return reads > 0 ? Input::some : Input::none;
  }
  return Input::some;
}

WakeupPipe::WakeupPipe() {
  start_sockets();
  std::array<Socket::Handle, 2> ends{};
  if (!open_pair(ends)) throw std::system_error(socket_error(), "cannot open a socket");
  writer_ = Socket(ends[0]);
  reader_ = Socket(ends[1]);
}

void wait_for_sockets(std::span<const SocketWatch> watches, std::chrono::milliseconds timeout) {
  std::vector<pollfd> polled;
  for (const auto& [handle, for_input, for_room] : watches) {
    const int events = (for_input ? POLLIN : 0) | (for_room ? POLLOUT : 0);
    polled.push_back({static_cast<decltype(pollfd::fd)>(handle), static_cast<short>(events)});
  }
  kPoll(polled.data(), polled.size(), static_cast<int>(timeout.count()));
}

#if !defined(_WIN32)
bool has_ended(Socket::Handle handle) {
  char next = 0;
  return ::recv(handle, &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

void hang_up(Socket::Handle handle) {
  ::shutdown(handle, SHUT_RDWR);
}

Socket duplicate(Socket::Handle handle) {
  return Socket(::dup(handle));
}

std::size_t allow_open_files(std::size_t wanted) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return wanted;
  const rlimit raised{std::min<rlim_t>(wanted, limit.rlim_max), limit.rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
#endif

}  // namespace nightglass::os
