// `nightglass serve`: from the command line to a running server.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/errors.h"
#include "base/file.h"
#include "base/os_program.h"
#include "console.h"
#include "serve/routes.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

void check(const ServeRequest& request) {
  if (request.models.empty()) throw ArgumentError("expected a MODEL to serve, as in `nightglass serve demo`");
  if (request.models.size() > 1 && !(request.load.weights.empty() && request.load.names.empty())) {
    throw ArgumentError("--weights and --names are for one model. For several, keep each one's files in a folder");
  }
  if (request.models.size() > 1 && !request.load.calibration.empty()) {
    throw ArgumentError("--calibration is for one model. For several, keep each one's beside its weights");
  }
  if (request.tls_certificate.empty() != request.tls_key.empty()) {
    throw ArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  if (request.max_body == 0 || request.max_body > request.buffered_bytes()) {
    fail<ArgumentError>("--max-body is {} bytes; expected 1 to {}, which is --max-buffered", request.max_body,
                        request.buffered_bytes());
  }
  constexpr std::chrono::hours kLongest(24);
  for (const auto& [name, time] :
       {std::pair("--timeout", request.timeout), {"--client-timeout", request.client_timeout}}) {
    if (time.count() <= 0 || time > kLongest) {
      fail<ArgumentError>("{} is {}; expected seconds, more than 0 and at most a day", name, time.count());
    }
  }
}

std::optional<std::string> api_key(const ServeRequest& request) {
  const char* variable = std::getenv("NIGHTGLASS_API_KEY");  // NOLINT(concurrency-mt-unsafe): nothing here sets any
  if (!request.api_key && variable == nullptr) return std::nullopt;
  std::string key = request.api_key ? *request.api_key : variable;
  // An empty one is most likely a secret that failed to arrive, and must not leave the server open.
  if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    fail<ArgumentError>("{} is empty, or has a character that a header cannot; expected ASCII without spaces",
                        request.api_key ? "--api-key" : "NIGHTGLASS_API_KEY");
  }
  return key;
}

std::string read_pem(const std::filesystem::path& path) {
  if (path.empty()) return "";
  std::string text = InputFile::open(path).read_all(std::size_t{1} << 20);
  if (text.find("-----BEGIN ") == text.npos) {
    fail<InputError>("{}: is not a PEM file: it has no line that starts with -----BEGIN", path.string());
  }
  return text;
}

serve::ServedModel::Settings served_settings(const ServeRequest& request) {
  return {
      .defaults = {.detect = request.detect, .read = {.max_pixels = request.max_pixels}, .timeout = request.timeout},
      .max_answer_bytes = request.buffered_bytes(),
      .queue = request.queue};
}

std::list<serve::ServedModel> load_models(const ServeRequest& request) {
  std::list<serve::ServedModel> models;
  std::map<std::string, std::string> paths;  // by the names that they are served under
  for (const std::string& path : request.models) {
    serve::ServedModel& model = models.emplace_back(load_model({path, request.load}), served_settings(request));
    for (const serve::Input input : serve::kInputs) {
      const std::string name = serve::ProtocolModel{&model, input}.name();
      if (paths.emplace(name, path).second) continue;
      fail<ArgumentError>("{} and {} would both be served as {}. Give their folders, or rename one", paths[name], path,
                          name);
    }
  }
  return models;
}

void announce(const std::string& url, const std::list<serve::ServedModel>& models, bool has_key, Format format) {
  const bool loopback = url.find("//127.") != url.npos || url.find("//[::1]") != url.npos;
  if (!loopback && !has_key) note("warning: anyone who can reach this machine can use the server. See --api-key");
  if (!loopback && has_key && url.starts_with("http:")) note("warning: the key travels in the clear. See --tls-cert");
  const std::vector<std::string> names = json_list(models, &serve::ServedModel::name);
  note(fmt::format("Serving {} at {}", fmt::join(names, ", "), url));
  if (format == Format::json) print(dump({{"url", url}, {"models", names}}) + "\n");
}

}  // namespace

std::string server_library() {
  return serve::http_library();
}

Status execute(const ServeRequest& request, Format format) {
  check(request);
  const std::optional<std::string> key = api_key(request);
  // Before the models, so that a port that is taken shows at once, and so that their workers end before it does.
  serve::HttpServer server({.host = request.host,
                            .port = request.port,
                            .certificate = read_pem(request.tls_certificate),
                            .private_key = read_pem(request.tls_key),
                            .max_connections = request.max_connections,
                            .max_body = request.max_body,
                            .max_buffered = request.buffered_bytes(),
                            .client_timeout = request.client_timeout});
  std::list<serve::ServedModel> models = load_models(request);
  serve::Routes routes(models, key);
  const os::StopRequest stop_request;
  announce(server.url(), models, key.has_value(), format);
  server.run(routes, os::StopRequest::has_come);
  note("Stopped");
  return Status::success;
}

}  // namespace nightglass::cli
