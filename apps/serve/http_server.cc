#include "http_server.h"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <ranges>

#include "base/errors.h"
#include "clients.h"
#include "lingering_closer.h"
#include "microhttpd_api.h"

namespace nightglass::serve {
namespace {

using namespace std::chrono_literals;
using os::Socket;

constexpr auto kTick = 50ms;
constexpr std::size_t kStrideBytes = std::size_t{64} << 10;
/// For each connection. Half is for the head, and then for the pieces in which the body is read.
constexpr std::size_t kConnectionBytes = std::size_t{64} << 10;
constexpr std::size_t kOtherFiles = kMostLingering + 64;

Socket listen_on(const std::string& host, int port) try {
  return Socket::listen(host, port, true);
} catch (const std::invalid_argument& error) {
  fail<Error>("cannot listen on \"{}\": {}. Give --host an address of this machine, or 0.0.0.0 for all", host,
              error.what());
} catch (const std::system_error& error) {
  const bool is_port = error.code() == std::errc::address_in_use || error.code() == std::errc::permission_denied;
  fail<Error>("cannot listen on {}, port {}: {}. Choose another {}", host, port, error.code().message(),
              is_port ? "--port" : "--host");
}

Fields fields_of(MHD_Connection* connection, MHD_ValueKind kind) {
  // No exception may pass through the library, so the room for the pointers is made first.
  using Pointers = std::vector<std::pair<const char*, const char*>>;
  Pointers pointers;
  pointers.reserve(mhd().MHD_get_connection_values(connection, kind, nullptr, nullptr));
  const auto note = [](void* list, MHD_ValueKind /*kind*/, const char* name, const char* value) {
    static_cast<Pointers*>(list)->emplace_back(name, value == nullptr ? "" : value);
    return MHD_YES;
  };
  mhd().MHD_get_connection_values(connection, kind, note, &pointers);
  return {pointers.begin(), pointers.end()};
}

Response queue_full(const Route& route) {
  return error_response(HttpStatus::too_many_requests,
                        fmt::format("the queue of {} is full (--queue). Try again in a moment", route.model));
}

}  // namespace

class HttpServer::Loop {
 public:
  explicit Loop(HttpOptions options) : options_(std::move(options)) {
    const bool tls = !options_.certificate.empty();
    if (mhd().MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES && tls) {
      throw Error("this libmicrohttpd was built without TLS. Install one that has it, or put a proxy in front");
    }
    const std::size_t files = os::allow_open_files(options_.max_connections + kOtherFiles);
    options_.max_connections = std::min(options_.max_connections, files - std::min(kOtherFiles, files / 2));
    listener_ = listen_on(options_.host, options_.port);
    url = (tls ? "https://" : "http://") + listener_.address();
    start(tls);
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() {
    library_.MHD_quiesce_daemon(daemon_);  // or it would close the listener, which is ours
    library_.MHD_stop_daemon(daemon_);
  }

  void run(RequestHandler& handler, const std::function<bool()>& should_stop) {
    handler_ = &handler;
    while (!should_stop()) run_once();

    stats_.stopping = true;
    // Requests that have reached the machine, but not yet us, have begun as far as their senders know.
    for (const Clock::time_point end = Clock::now() + 2 * kTick; Clock::now() < end;) run_once();
    mhd().MHD_quiesce_daemon(daemon_);
    listener_ = Socket();
    for (const Client& client : std::views::values(clients_.all)) {
      mhd().MHD_set_connection_option(client.connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                      static_cast<unsigned>(kLingerTimeout.count()));
    }
    do {
      run_once();
    } while (std::ranges::any_of(std::views::values(clients_.all),
                                 [](const Client& client) { return client.phase != Phase::idle; }));
  }

  std::string url;

 private:
  void start(bool tls) {
    std::array<MHD_OptionItem, 4> secure{{
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, options_.certificate.data()},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, options_.private_key.data()},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>("NORMAL:-VERS-TLS1.0:-VERS-TLS1.1")},
        {MHD_OPTION_END, 0, nullptr},
    }};
    const unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG | (tls ? MHD_USE_TLS : 0);
    // clang-format off
    daemon_ = mhd().MHD_start_daemon(flags, 0, nullptr, nullptr, on_request, this,
        MHD_OPTION_EXTERNAL_LOGGER, on_log, this,
        MHD_OPTION_LISTEN_SOCKET, listener_.handle(),
        MHD_OPTION_CONNECTION_LIMIT, static_cast<unsigned>(options_.max_connections),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBytes,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, this,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, this,
        MHD_OPTION_ARRAY, secure.data(),
        MHD_OPTION_END);
    // clang-format on
    if (daemon_ != nullptr) return;
    listener_.release();  // the library has closed it
    const std::string_view reason(last_log_.data(), std::string_view(last_log_.data()).find_last_not_of(".\n") + 1);
    throw Error(fmt::format("the server cannot start: {}{}", reason,
                            tls ? ". --tls-cert and --tls-key must be PEM files that belong together, and the key must "
                                  "have no password"
                                : ""));
  }

  void run_once() {
    std::vector<os::SocketWatch> watches = lingering_.watches();
    watches.push_back({job_ended_.handle()});
    watches.push_back({mhd().MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd});
    MHD_UNSIGNED_LONG_LONG due_ms = 0;
    const bool due = mhd().MHD_get_timeout(daemon_, &due_ms) == MHD_YES;
    os::wait_for_sockets(watches, due ? std::min(kTick, std::chrono::milliseconds(due_ms)) : kTick);
    job_ended_.clear();
    if (mhd().MHD_run(daemon_) != MHD_YES) fail<Error>("the server cannot go on: {}", last_log_.data());
    lingering_.drain(options_.client_timeout);
    if (Clock::now() < next_tick_) return;
    next_tick_ = Clock::now() + kTick;
    handler_->tick();
    clients_.enforce_timeouts();
  }

  Response too_large(const std::string& size) const {
    return error_response(HttpStatus::too_large, fmt::format("the body has {} bytes, and the limit is {} (--max-body)",
                                                             size, options_.max_body));
  }

  void begin(Client& client, const char* method, const char* path) {
    client.enter(Phase::receiving);
    client.request = {.method = method,
                      .path = path,
                      .query = fields_of(client.connection, MHD_GET_ARGUMENT_KIND),
                      .headers = fields_of(client.connection, MHD_HEADER_KIND),
                      .arrived = Clock::now(),
                      .reserve = [this, &client](std::size_t bytes) { clients_.reserve(client, bytes); }};
    stats_.connections = clients_.all.size();
    Route& route = client.route = handler_->route(client.request, stats_);

    const std::string coding = lower_case(client.request.header("transfer-encoding").value_or("chunked"));
    const bool endless = coding != "chunked";
    if (endless) {
      route.response = error_response(HttpStatus::bad_request,
                                      fmt::format("Transfer-Encoding is {}; expected chunked", excerpt(coding)));
    }
    // A body that comes in chunks announces no length.
    const std::size_t bytes =
        parse_number<std::size_t>(client.request.header("content-length").value_or("")).value_or(0);
    if (!route.response && bytes > options_.max_body) route.response = too_large(std::to_string(bytes));
    if (!route.response && route.queue->full()) route.response = queue_full(route);
    // Any other refused body is read to its end, so that its sender hears why and keeps the connection.
    const bool unwanted = bytes > options_.max_body || client.request.header("expect");
    client.body_unread = route.response && (unwanted || endless);
    if (client.body_unread) send(client);
  }

  void receive(Client& client, std::string_view bytes) {
    if (client.route.response) return;
    std::string& body = client.request.body;
    if (body.size() + bytes.size() > options_.max_body) {
      return clients_.reject(client, too_large(fmt::format("at least {}", body.size() + bytes.size())));
    }
    if (!clients_.make_room(bytes.size(), client)) return clients_.reject(client, clients_.out_of_room());
    if ((body.size() + bytes.size()) / kStrideBytes > body.size() / kStrideBytes) client.moved = Clock::now();
    body += bytes;
    clients_.hold(client, body.size());
  }

  void dispatch(Client& client) {
    Route& route = client.route;
    client.request.arrived = Clock::now();
    if (!route.response && route.queue->full()) route.response = queue_full(route);
    if (route.response) return send(client);

    const auto task = [this, &client](bool overdue) {
      try {
        if (overdue) throw TimeoutError("no worker took it");
        client.route.response = client.route.work(client.request);
      } catch (const std::exception&) {
        client.route.response = current_error_response();
      }
      resume(client);
    };
    client.enter(Phase::working);
    mhd().MHD_suspend_connection(client.connection);
    ++route.queue->admitted;
    try {
      const auto timeout = std::chrono::duration_cast<Clock::duration>(route.timeout);
      route.queue->tasks.submit(task, client.request.arrived + timeout);
    } catch (...) {
      resume(client);
      throw;
    }
  }

  /// Hands the client back from a worker to the server's thread.
  void resume(Client& client) {
    --client.route.queue->admitted;
    mhd().MHD_resume_connection(client.connection);
    job_ended_.wake();
  }

  void send(Client& client) {
    Response& response = client.route.response.value();
    client.enter(Phase::sending);
    clients_.drop_body(client);
    // An answer that has been made is sent, room or not. It is new bodies that are refused until it has gone.
    clients_.hold(client, response.body.size());
    clients_.make_room(std::exchange(client.refused_bytes, 0), client);  // so that its next try succeeds

    response.headers.emplace_back("Content-Type", response.content_type);
    response.headers.emplace_back("X-Content-Type-Options", "nosniff");
    if (stats_.stopping || clients_.is_full()) response.headers.emplace_back("Connection", "close");
    const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> reply(
        mhd().MHD_create_response_from_buffer(response.body.size(), response.body.data(), MHD_RESPMEM_PERSISTENT),
        mhd().MHD_destroy_response);
    if (!reply) throw std::bad_alloc();
    for (const auto& [name, value] : response.headers)
      mhd().MHD_add_response_header(reply.get(), name.c_str(), value.c_str());
    if (mhd().MHD_queue_response(client.connection, static_cast<unsigned>(response.code), reply.get()) != MHD_YES) {
      throw Error("the answer cannot be sent");
    }
    handler_->answered(client.route, response.code, Clock::now() - client.request.arrived);
  }

  void end(Client& client, bool finished) {
    if (!finished) ++stats_.unfinished;
    const bool must_linger = finished && client.body_unread;
    clients_.drop_body(client);
    client.route = {};
    client.enter(Phase::idle);
    if (must_linger) lingering_.add(client.socket);
  }

  // What the library calls. No exception may pass through it, and one connection's trouble ends that connection alone.

  static void on_connection(void* loop, MHD_Connection* connection, void** /*context*/,
                            MHD_ConnectionNotificationCode event) {
    auto& clients = static_cast<Loop*>(loop)->clients_.all;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
      clients.erase(connection);
      return;
    }
    const Socket::Handle socket =
        mhd().MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    try {
      clients.emplace(connection, Client{connection, socket});
    } catch (const std::bad_alloc&) {
      os::hang_up(socket);
    }
  }

  /// Called for the head, for each piece of the body, at its end, and once more after a worker has had its turn.
  static MHD_Result on_request(void* loop, MHD_Connection* connection, const char* path, const char* method,
                               const char* /*version*/, const char* bytes, std::size_t* count, void** /*context*/) try {
    Loop& self = *static_cast<Loop*>(loop);
    Client& client = self.clients_.all.at(connection);
    if (client.phase == Phase::idle) {
      self.begin(client, method, path);
    } else if (*count > 0) {
      self.receive(client, {bytes, std::exchange(*count, 0)});
    } else if (client.phase == Phase::receiving) {
      self.dispatch(client);
    } else {
      self.send(client);
    }
    return MHD_YES;
  } catch (const std::exception&) {
    return MHD_NO;
  }

  static void on_completed(void* loop, MHD_Connection* connection, void** /*context*/, MHD_RequestTerminationCode how) {
    Loop& self = *static_cast<Loop*>(loop);
    try {
      self.end(self.clients_.all.at(connection), how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the connection is closing anyway
    }
  }

  /// Most are about clients' mistakes, and are not worth a line of the log. The last may explain a failure.
  static void on_log(void* loop, const char* format, std::va_list arguments) {
    auto& text = static_cast<Loop*>(loop)->last_log_;
    std::vsnprintf(text.data(), text.size(), format, arguments);
  }

  HttpOptions options_;
  Socket listener_;
  os::WakeupPipe job_ended_;           ///< The library wakes only threads of its own.
  const Microhttpd& library_ = mhd();  // for the destructor, which must not be the one to load it
  MHD_Daemon* daemon_ = nullptr;
  RequestHandler* handler_ = nullptr;
  LingeringCloser lingering_;
  ServerStats stats_;
  Clients clients_{options_, stats_};
  Clock::time_point next_tick_;
  std::array<char, 256> last_log_{};
};

HttpServer::HttpServer(const HttpOptions& options) : loop_(std::make_unique<Loop>(options)) {}

HttpServer::~HttpServer() = default;

const std::string& HttpServer::url() const {
  return loop_->url;
}

void HttpServer::run(RequestHandler& handler, const std::function<bool()>& should_stop) {
  loop_->run(handler, should_stop);
}

std::string http_library() {
  return fmt::format("libmicrohttpd {}, {} TLS", mhd().MHD_get_version(),
                     mhd().MHD_is_feature_supported(MHD_FEATURE_TLS) == MHD_YES ? "with" : "without");
}

}  // namespace nightglass::serve
