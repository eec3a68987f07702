#pragma once

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/os_socket.h"
#include "http_server.h"

struct MHD_Connection;

namespace nightglass::serve {

enum class Phase { idle, receiving, working, sending };

struct Client {
  MHD_Connection* connection = nullptr;
  os::Socket::Handle socket{};
  bool disconnected = false;

  Phase phase = Phase::idle;
  Clock::time_point since = Clock::now();
  Clock::time_point moved = since;
  bool body_unread = false;
  // While it is working, the rest is the worker's.
  std::size_t held_bytes = 0;
  std::size_t refused_bytes = 0;  ///< Of an answer for which there was no room.
  Request request{};
  Route route{};

  void enter(Phase next) {
    phase = next;
    moved = since = Clock::now();
  }
  /// Whether it is the client that we wait for, and have been since `time`.
  bool awaited_since(Clock::time_point time) const { return phase != Phase::working && !disconnected && since < time; }
  void disconnect() {
    os::hang_up(socket);
    disconnected = true;
  }
};

/// The open connections, and the limits on their time, their number and their bytes.
class Clients {
 public:
  Clients(const HttpOptions& options, ServerStats& stats) : options_(options), stats_(stats) {}

  bool is_full() const { return all.size() >= options_.max_connections; }

  void enforce_timeouts() {
    const auto timeout = std::chrono::duration_cast<Clock::duration>(options_.client_timeout);
    const Clock::time_point now = Clock::now();
    const Clock::time_point overdue = now - timeout;
    for (Client& client : std::views::values(all)) {
      // The library overlooks an end that comes together with a piece of the body.
      if (client.phase == Phase::receiving && client.awaited_since(now - kSlow) && os::has_ended(client.socket))
        client.disconnect();
      if (!client.awaited_since(overdue)) continue;
      // The library cannot answer in the middle of a body. A client that comes to its end after all hears the reason.
      if (client.phase == Phase::receiving && !client.route.response) {
        reject(client,
               error_response(HttpStatus::too_slow, fmt::format("the body took more than {} s (--client-timeout)",
                                                                options_.client_timeout.count())));
      }
      if (client.phase != Phase::receiving || client.since < overdue - kSlow) client.disconnect();
    }
    if (!is_full()) return;
    const std::vector<Client*> slow = slow_clients([](const Client& /*client*/) { return true; });
    for (std::size_t i = 0; i < std::min(slow.size(), all.size() / 8 + 1); ++i) slow[i]->disconnect();
  }

  void hold(Client& client, std::size_t bytes) {
    stats_.buffered_bytes += bytes - client.held_bytes;
    client.held_bytes = bytes;
  }

  /// Called by a worker. The answer takes the body's place, so one that is no larger is never refused.
  void reserve(Client& client, std::size_t bytes) {
    bytes = std::min(bytes, options_.max_buffered);
    if (bytes <= client.held_bytes) return;
    const std::size_t more = bytes - client.held_bytes;
    for (std::size_t taken = stats_.buffered_bytes; taken + more <= options_.max_buffered;) {
      if (!stats_.buffered_bytes.compare_exchange_weak(taken, taken + more)) continue;
      client.held_bytes = bytes;
      return;
    }
    client.refused_bytes = bytes;
    throw HttpError(HttpStatus::too_many_requests, no_room_message());
  }

  void drop_body(Client& client) {
    std::string().swap(client.request.body);  // clear() would keep the memory
    hold(client, 0);
  }

  /// Decides the answer before the body has ended.
  void reject(Client& client, Response response) {
    client.route.response = std::move(response);
    drop_body(client);
  }

  Response out_of_room() const { return error_response(HttpStatus::too_many_requests, no_room_message()); }

  /// At the cost of slow clients other than `asker`. Returns whether there is room.
  bool make_room(std::size_t bytes, const Client& asker) {
    const auto fits = [&] { return stats_.buffered_bytes + bytes <= options_.max_buffered; };
    if (fits()) return true;
    for (Client* slow : slow_clients([&](const Client& other) { return &other != &asker && other.held_bytes > 0; })) {
      if (slow->phase == Phase::receiving) {
        reject(*slow, out_of_room());
      } else {
        slow->disconnect();
        hold(*slow, 0);
      }
      if (fits()) return true;
    }
    return false;
  }

  std::unordered_map<MHD_Connection*, Client> all;

 private:
  /// A client that has taken this long over one phase, or over a stride of its body, gives way when sockets or bytes
  /// run short.
  static constexpr std::chrono::seconds kSlow{1};

  /// Those that `matches`, the slowest first.
  std::vector<Client*> slow_clients(const std::function<bool(const Client&)>& matches) {
    std::vector<Client*> slow;
    const Clock::time_point time = Clock::now() - kSlow;
    for (Client& client : std::views::values(all)) {
      if (client.awaited_since(time) && client.moved < time && matches(client)) slow.push_back(&client);
    }
    std::ranges::sort(slow, {}, &Client::moved);
    return slow;
  }

  std::string no_room_message() const {
    return fmt::format(
        "the server's {} bytes for requests and answers are taken (--max-buffered). Try again in a moment",
        options_.max_buffered);
  }

  const HttpOptions& options_;
  ServerStats& stats_;
};

}  // namespace nightglass::serve
