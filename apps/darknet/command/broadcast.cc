#include "command/broadcast.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/os_socket.h"
#include "console.h"

namespace nightglass::compat {
namespace {

using os::Socket;
using Clock = std::chrono::steady_clock;
/// All clients share one copy.
using Part = std::shared_ptr<const std::string>;

constexpr std::size_t kMostClients = 64;
constexpr std::size_t kMostUnsentBytes = std::size_t{8} << 20;
constexpr std::chrono::seconds kLingerTimeout{1};
constexpr std::chrono::seconds kStall{1};

Socket listen_on(const std::string& address, int port) try {
  if (port < 1 || port > 65535) fail<ArgumentError>("the port is {}; expected 1 to 65535", port);
  return Socket::listen(address, port, false);
} catch (const std::invalid_argument&) {
  fail<ArgumentError>("-listen is \"{}\"; expected an address such as 127.0.0.1 or 0.0.0.0", address);
} catch (const std::system_error& error) {
  fail<OutputError>("cannot listen on port {} of {}: {}. Choose another", port, address, error.code().message());
}

Part make_part(std::string bytes) {
  return std::make_shared<const std::string>(std::move(bytes));
}

struct Client {
  Socket socket;
  std::deque<Part> unsent{};
  std::size_t offset = 0;  ///< In the first of them.
  std::size_t unsent_bytes = 0;
  Clock::time_point last_read = Clock::now();
  bool has_part = false;
  bool is_behind = false;  ///< It has not been given the latest part.
  bool may_talk = true;

  void add(const Part& part) {
    if (!part->empty()) unsent.push_back(part);
    unsent_bytes += part->size();
  }

  /// Returns false if it has gone.
  bool exchange() {
    may_talk = may_talk && socket.discard_input() != Socket::Input::ended;
    do {  // even with nothing to send, to learn of a reset
      const std::string_view rest = unsent.empty() ? "" : std::string_view(*unsent.front()).substr(offset);
      const std::optional<std::size_t> count = socket.send(rest);
      if (!count || *count == 0) return count.has_value();
      last_read = Clock::now();
      unsent_bytes -= *count;
      offset = *count < rest.size() ? offset + *count : 0;
      if (offset == 0) unsent.pop_front();
    } while (!unsent.empty());
    return true;
  }
};

}  // namespace

class Broadcast::Server {
 public:
  Server(Socket listener, Form form)
      : listener_(std::move(listener)), form_(std::move(form)), thread_([this] { serve(); }) {}

  ~Server() {
    const std::scoped_lock lock(mutex_);
    for (Client& client : clients_) client.add(end_);
    closing_time_ = Clock::now() + kLingerTimeout;
    wakeup_.wake();
  }

  bool has_clients() {
    const std::scoped_lock lock(mutex_);
    return !clients_.empty();
  }

  void send(std::string part) {
    const std::scoped_lock lock(mutex_);
    latest_ = make_part(std::move(part));
    for (Client& client : clients_) {
      client.is_behind = true;
      offer_latest(client);
    }
    wakeup_.wake();
  }

 private:
  bool is_closing() const { return closing_time_ != Clock::time_point::max(); }

  void offer_latest(Client& client) const {
    if (!client.is_behind || (form_.latest_only && !client.unsent.empty())) return;
    if (std::exchange(client.has_part, true)) client.add(separator_);
    client.add(latest_);
    client.is_behind = false;
  }

  void accept() {
    Socket socket = listener_.accept();
    if (!socket.is_open() || is_closing() || (clients_.size() == kMostClients && !drop_a_stalled_client())) return;
    clients_.push_back({.socket = std::move(socket), .is_behind = form_.latest_only && latest_});
    clients_.back().add(head_);
  }

  /// Browser tabs that were left open must not keep a new viewer out.
  bool drop_a_stalled_client() {
    const auto stalled = std::ranges::find_if(clients_, [](const Client& client) {
      return (!client.unsent.empty() || !client.may_talk) && Clock::now() - client.last_read > kStall;
    });
    if (stalled == clients_.end()) return false;
    clients_.erase(stalled);
    return true;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_closing() || (!clients_.empty() && Clock::now() < closing_time_)) {
      std::vector<os::SocketWatch> watches{{listener_.handle()}, {wakeup_.handle()}};
      for (const Client& client : clients_)
        watches.push_back({client.socket.handle(), client.may_talk, !client.unsent.empty()});
      const std::chrono::milliseconds timeout(is_closing() ? 50 : -1);
      lock.unlock();
      os::wait_for_sockets(watches, timeout);
      lock.lock();
      wakeup_.clear();
      accept();
      clients_.remove_if([&](Client& client) {
        if (!client.exchange() || (!form_.latest_only && client.unsent_bytes > kMostUnsentBytes)) return true;
        offer_latest(client);
        return is_closing() && client.unsent.empty();
      });
    }
  }

  Socket listener_;
  os::WakeupPipe wakeup_;
  Form form_;
  Part head_ =
      make_part(fmt::format("HTTP/1.0 200 OK\r\nConnection: close\r\nCache-Control: no-store\r\n"
                            "Content-Type: {}\r\n\r\n{}",
                            form_.content_type, form_.start));
  Part separator_ = make_part(form_.separator);
  Part end_ = make_part(form_.end);

  std::mutex mutex_;
  std::list<Client> clients_;
  Part latest_;
  Clock::time_point closing_time_ = Clock::time_point::max();
  std::jthread thread_;  // last, so that it is joined before the rest goes
};

Broadcast::Broadcast(const std::string& address, int port, Form form) {
  const std::string type = form.content_type.substr(0, form.content_type.find(';'));
  server_ = std::make_unique<Server>(listen_on(address, port), std::move(form));
  cli::note(fmt::format("Serving {} on port {} of {}{}", type, port, address,
                        address == "127.0.0.1" ? ". For other machines, add -listen 0.0.0.0" : ""));
}

Broadcast::~Broadcast() = default;

bool Broadcast::has_clients() const {
  return server_->has_clients();
}

void Broadcast::send(std::string part) {
  server_->send(std::move(part));
}

}  // namespace nightglass::compat
