#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace nightglass::compat {

/// A port that sends one endless HTTP response to everyone who connects, whatever they ask, as Darknet's ports do.
/// It has a thread of its own, so that no client can hold up the caller.
class Broadcast {
 public:
  struct Form {
    std::string content_type;
    std::string start{};
    std::string separator{};
    std::string end{};
    /// A client gets the latest part when it connects, and a slow one skips to it. Otherwise each client gets every
    /// part from then on, and is cut off if it falls far behind.
    bool latest_only = false;
  };

  /// Throws OutputError if it cannot listen there.
  Broadcast(const std::string& address, int port, Form form);
  /// Gives the clients a moment to take the rest.
  ~Broadcast();

  bool has_clients() const;
  void send(std::string part);

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

inline Broadcast::Form json_form() {
  return {.content_type = "application/json", .start = "[\n", .separator = ", \n", .end = "\n]"};
}

inline Broadcast::Form mjpeg_form() {
  return {.content_type = "multipart/x-mixed-replace; boundary=mjpegstream", .latest_only = true};
}

inline std::string mjpeg_part(std::span<const std::byte> jpeg) {
  return "--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: " + std::to_string(jpeg.size()) + "\r\n\r\n" +
         std::string(reinterpret_cast<const char*>(jpeg.data()), jpeg.size()) + "\r\n";
}

}  // namespace nightglass::compat
