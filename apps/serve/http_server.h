#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/task_queue.h"
#include "http.h"

namespace nightglass::serve {

/// The workers of one model, and how many requests it admits. Only the server's thread admits any.
struct RequestQueue {
  TaskQueue tasks;
  std::size_t capacity;
  /// Unlike the tasks' load, this drops before the client is answered, so that its next request finds the place free.
  std::atomic<std::size_t> admitted = 0;

  bool full() const { return admitted >= capacity; }
};

/// What is to be done with a request, as decided from its head.
struct Route {
  std::string endpoint{};  ///< With `model`, what the request is counted under.
  std::string model{};

  std::optional<Response> response{};  ///< If the head alone settles it. The body is then thrown away.

  // Otherwise a worker of this queue gets the whole request, unless it has had to wait for `timeout`.
  RequestQueue* queue = nullptr;
  std::function<Response(const Request&)> work{};
  Seconds timeout{};
};

struct ServerStats {
  std::size_t connections = 0;
  std::atomic<std::size_t> buffered_bytes = 0;
  std::size_t unfinished = 0;  ///< Requests so far whose connection ended before the answer was through.
  bool stopping = false;
};

/// What a server serves. All calls come from the server's one thread, so none may take long.
class RequestHandler {
 public:
  virtual ~RequestHandler() = default;

  virtual Route route(const Request& head, const ServerStats& stats) = 0;
  virtual void answered(const Route& route, HttpStatus code, Seconds duration) = 0;
  /// Called several times a second.
  virtual void tick() = 0;
};

struct HttpOptions {
  std::string host{};
  int port = 0;
  std::string certificate{};  ///< In PEM, as is the key. Without them there is no TLS.
  std::string private_key{};
  std::size_t max_connections = 0;
  std::size_t max_body = 0;
  std::size_t max_buffered = 0;  ///< Bytes of all bodies together, coming and going.
  Seconds client_timeout{};      ///< For each of: sending a head, sending a body, and taking an answer.
};

/// One thread moves the bytes of all connections and waits for none, and workers get only whole requests. So a slow
/// client costs a socket and the bytes that it has sent, and it loses those when others need them.
class HttpServer {
 public:
  /// Takes the port. Throws Error.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();

  /// "http://127.0.0.1:8000"
  const std::string& url() const;

  /// Serves on the calling thread until `should_stop`. Then it gives the port up, and finishes the requests that have
  /// begun. Should it throw, the handler's workers must end before the server does.
  void run(RequestHandler& handler, const std::function<bool()>& should_stop);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

/// "libmicrohttpd 0.9.75, with TLS". Throws Error if it cannot be loaded.
std::string http_library();

}  // namespace nightglass::serve
