#pragma once

#include <list>
#include <vector>

#include "base/os_socket.h"
#include "http.h"

namespace nightglass::serve {

/// How long a silent client may keep a stopping server, or a connection that has had its last answer.
inline constexpr std::chrono::seconds kLingerTimeout{5};
inline constexpr std::size_t kMostLingering = 64;

/// Connections that were answered in the middle of their request. To close one would reset it, and a client that sends
/// everything before it reads would never see why. So the rest is read and thrown away.
class LingeringCloser {
 public:
  void add(os::Socket::Handle socket) {
    if (entries_.size() == kMostLingering) entries_.pop_front();
    entries_.push_back({os::duplicate(socket)});
  }

  void drain(Seconds longest) {
    const Clock::time_point now = Clock::now();
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const os::Socket::Input input = entry->socket.discard_input();
      if (input == os::Socket::Input::some) entry->heard = now;
      const bool over = input == os::Socket::Input::ended || now - entry->heard > kLingerTimeout;
      entry = over || now - entry->began > longest ? entries_.erase(entry) : std::next(entry);
    }
  }

  std::vector<os::SocketWatch> watches() const {
    std::vector<os::SocketWatch> all;
    for (const Entry& entry : entries_) all.push_back({entry.socket.handle()});
    return all;
  }

 private:
  struct Entry {
    os::Socket socket;
    Clock::time_point began = Clock::now();
    Clock::time_point heard = began;
  };
  std::list<Entry> entries_;
};

}  // namespace nightglass::serve
