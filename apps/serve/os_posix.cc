#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <vector>

#include "nightglass/error.h"
#include "os.h"

namespace nightglass::serve {

Socket Socket::listen(const std::string& host, int port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int problem = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw Error(fmt::format("cannot listen on \"{}\": {}. Give --host an address of this machine, or 0.0.0.0 for all",
                            host, ::gai_strerror(problem)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  int problem = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Socket socket(::socket(address->ai_family, address->ai_socktype, address->ai_protocol));
    const int on = 1;  // so that a restart need not wait for the old connections to be forgotten
    if (socket.handle_ != kNone && ::setsockopt(socket.handle_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        ::bind(socket.handle_, address->ai_addr, address->ai_addrlen) == 0 &&
        ::listen(socket.handle_, SOMAXCONN) == 0) {
      return socket;
    }
    problem = errno;
    if (problem == EADDRINUSE) break;  // at the host's next address, clients would reach either server by chance
  }
  throw Error(fmt::format("cannot listen on {}, port {}: {}. Choose another {}", host, port,
                          std::generic_category().message(problem),
                          problem == EADDRINUSE || problem == EACCES ? "--port" : "--host"));
}

Socket Socket::share(Handle handle) {
  return Socket(::fcntl(handle, F_DUPFD_CLOEXEC, 0));
}

Socket::~Socket() {
  if (handle_ != kNone) ::close(handle_);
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
    throw Error("the socket's address cannot be read: " + std::generic_category().message(errno));
  }
  if (storage.ss_family == AF_INET6) return fmt::format("[{}]:{}", host.data(), port.data());
  return fmt::format("{}:{}", host.data(), port.data());
}

Socket::Input Socket::discard_input() const {
  constexpr int kMostReads = 32;  // others are waiting for this thread
  std::array<char, 1 << 16> bytes;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const ssize_t count = ::recv(handle_, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count > 0) continue;
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) return Input::ended;
    return reads > 0 ? Input::some : Input::none;
  }
  return Input::some;
}

Bell::Bell() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("the server cannot open a socket: " + std::generic_category().message(errno));
  }
  clapper_ = Socket(ends[0]);
  ear_ = Socket(ends[1]);
}

void Bell::ring() const {
  ::send(clapper_.handle(), "", 1, MSG_DONTWAIT);  // if there is no room, it is ringing already
}

void wait_for_input(std::span<const Socket::Handle> handles, std::chrono::milliseconds timeout) {
  std::vector<pollfd> watched;
  for (const Socket::Handle handle : handles) watched.push_back({handle, POLLIN, 0});
  ::poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
}

bool has_ended(Socket::Handle handle) {
  char next = 0;
  return ::recv(handle, &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

void hang_up(Socket::Handle handle) {
  ::shutdown(handle, SHUT_RDWR);
}

std::size_t allow_open_files(std::size_t wanted) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return wanted;
  const rlimit raised{std::min<rlim_t>(wanted, limit.rlim_max), limit.rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

void* microhttpd_function(const char* name) {
  void* library = ::dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_LOCAL);
  void* function = library == nullptr ? nullptr : ::dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread
  return function;
}

}  // namespace nightglass::serve
