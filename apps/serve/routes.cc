#include "routes.h"

#include <algorithm>
#include <span>

#include "http.h"
#include "reports.h"
#include "tensors.h"

namespace nightglass::embedded {
std::span<const std::byte> serve_openapi();
std::span<const std::byte> serve_page_css();
std::span<const std::byte> serve_page_html();
std::span<const std::byte> serve_page_js();
}  // namespace nightglass::embedded

namespace nightglass::serve {
namespace {

struct Asset {
  std::string_view path;
  std::string_view content_type;
  std::span<const std::byte> (*bytes)();
};

constexpr std::array kAssets{
    Asset{"/", "text/html; charset=utf-8", embedded::serve_page_html},
    Asset{"/page.css", "text/css; charset=utf-8", embedded::serve_page_css},
    Asset{"/page.js", "text/javascript; charset=utf-8", embedded::serve_page_js},
};

/// The browser itself then keeps the page from loading anything from elsewhere, and from running a name as a script.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

Response asset_response(const Asset& asset) {
  const std::span<const std::byte> bytes = asset.bytes();
  return {.body = {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
          .content_type = std::string(asset.content_type),
          .headers = {{"Content-Security-Policy", kPagePolicy}}};
}

bool consume(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

std::string_view consume_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(segment.size());
  return segment;
}

/// In a time that does not tell how much of the guess was right.
bool is_key(std::string_view guess, std::string_view key) {
  std::size_t difference = guess.size() ^ key.size();
  for (std::size_t i = 0; i < guess.size(); ++i)
    difference |= static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  return difference == 0;
}

/// Names the endpoint, and answers in its place if the method is not its own. Returns whether it is.
bool accept(const Request& head, std::string_view endpoint, std::string_view method, Route& route) {
  route.endpoint = endpoint;
  if (head.method == method || (head.method == "HEAD" && method == "GET")) return true;
  route.response = error_response(
      HttpStatus::wrong_method,
      fmt::format("the method is {}; expected {} for {}", excerpt(head.method), method, excerpt(head.path)));
  route.response->headers.emplace_back("Allow", method == "GET" ? "GET, HEAD" : method);
  return false;
}

void answer_get(const Request& head, std::string_view endpoint, Response response, Route& route) {
  if (accept(head, endpoint, "GET", route)) route.response = std::move(response);
}

/// Leaves the request to the model's workers, once all that the head holds has been checked.
void delegate(const Request& head, ServedModel& model, RequestOptions options, Route& route,
              const std::function<Response(const RequestOptions&, const Request&)>& work) {
  if (const std::string coding = lower_case(head.header("content-encoding").value_or("identity"));
      coding != "identity") {
    refuse<HttpStatus::unsupported_media>("Content-Encoding is {}, which is not supported. Send the body as it is",
                                          excerpt(coding));
  }
  options.apply(head.query);
  route.queue = &model.queue();
  route.timeout = options.timeout;
  route.work = [work, options](const Request& request) { return work(options, request); };
}

[[noreturn]] void refuse_path(const Request& head) {
  refuse<HttpStatus::not_found>("there is nothing at {}. /openapi.json lists the paths", excerpt(head.path));
}

Json describe(const ServedModel& model) {
  const ModelInfo& info = model.info();
  return {{"name", model.name()},
          {"task", info.detector ? "detect" : "classify"},
          {"input", {info.input.channels, info.input.height, info.input.width}},
          {"threshold", model.defaults().detect.threshold},
          {"names", info.names}};
}

/// openapi.json, with what would only repeat there: each path of a model again with a version, and the errors.
std::string openapi_description() {
  const std::span<const std::byte> bytes = embedded::serve_openapi();
  Json root = Json::parse(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  Json& paths = root["paths"];
  for (Json& path : paths) path.front()["responses"]["default"]["$ref"] = "#/components/responses/Error";
  for (const std::string rest : {"", "/ready", "/config", "/infer"}) {
    Json path = paths["/v2/models/{name}" + rest];
    path.front()["operationId"].get_ref<std::string&>() += "OfVersion";
    Json& parameters = path.front()["parameters"];
    parameters.insert(parameters.begin() + 1, Json{{"$ref", "#/components/parameters/version"}});
    paths["/v2/models/{name}/versions/{version}" + rest] = path;
  }
  return dump(root);
}

/// Answers a picture, which is the body or a form's file, with the JSON of `detect` or of `classify`.
Response answer_picture(ServedModel& model, RequestOptions options, const Request& request) {
  const Upload upload = read_upload(request);
  options.apply(upload.options);
  const auto source = [&](std::size_t) { return ImageBytes{std::as_bytes(std::span(upload.bytes)), upload.name}; };
  PipelineItem found = std::move(model.run_images(1, source, options, request).front());
  const cli::Subject subject{upload.name, found.size};
  if (model.info().detector) return {cli::to_json(cli::DetectReport{subject, std::move(found.detections)})};
  return {cli::to_json(cli::ClassifyReport{subject, std::move(found.classes)})};
}

}  // namespace

Routes::Routes(std::list<ServedModel>& models, std::optional<std::string> api_key)
    : models_(models), api_key_(std::move(api_key)) {
  for (const Input input : kInputs) {
    for (ServedModel& model : models) protocol_models_.push_back({&model, input});
  }
}

Route Routes::route(const Request& head, const ServerStats& stats) {
  Route route{.endpoint = "none"};
  try {
    if (route_open(head, stats, route)) return route;
    authorize(head);
    route_guarded(head, stats, route);
  } catch (const HttpError&) {
    route.response = current_error_response();
  }
  return route;
}

void Routes::answered(const Route& route, HttpStatus code, Seconds duration) {
  metrics_.count(route, code, duration);
}

void Routes::tick() {
  for (ServedModel& model : models_) model.queue().tasks.expire();
}

/// These need no key: they say nothing about the models, and neither probes nor a browser's first visit can send one.
bool Routes::route_open(const Request& head, const ServerStats& stats, Route& route) const {
  if (const auto* asset = std::ranges::find(kAssets, head.path, &Asset::path); asset != kAssets.end()) {
    answer_get(head, "page", asset_response(*asset), route);
  } else if (head.path == "/openapi.json") {
    static const std::string kDescription = openapi_description();
    answer_get(head, "page", {kDescription}, route);
  } else if (head.path == "/v2/health/live") {
    answer_get(head, "health", {dump({{"live", true}})}, route);
  } else if (head.path == "/v2/health/ready") {
    const HttpStatus code = stats.stopping ? HttpStatus::unavailable : HttpStatus::ok;
    answer_get(head, "health", {.body = dump({{"ready", !stats.stopping}}), .code = code}, route);
  }
  return route.response.has_value();
}

void Routes::authorize(const Request& head) const {
  if (!api_key_) return;
  constexpr std::string_view kScheme = "bearer ";
  std::optional<std::string_view> key = head.header("x-api-key");
  const std::string_view authorization = head.header("authorization").value_or("");
  if (!key && lower_case(authorization).starts_with(kScheme)) key = authorization.substr(kScheme.size());
  if (!key)
    refuse<HttpStatus::unauthorized>(R"(the API key is missing. Send "Authorization: Bearer KEY" or "X-API-Key: KEY")");
  if (!is_key(*key, *api_key_)) refuse<HttpStatus::unauthorized>("the API key is wrong");
}

void Routes::route_guarded(const Request& head, const ServerStats& stats, Route& route) const {
  std::string_view path = head.path;
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  if (consume(path, "/v1/detect/")) {
    if (accept(head, "detect", "POST", route)) route_picture(head, path, route);
  } else if (consume(path, "/v1/classify/")) {
    if (accept(head, "classify", "POST", route)) route_picture(head, path, route);
  } else if (consume(path, "/v2/models/")) {
    route_protocol(head, path, route);
  } else if (path == "/v1/models") {
    answer_get(head, "metadata", {dump({{"models", json_list(models_, describe)}})}, route);
  } else if (path == "/v2") {
    const Json extensions{"binary_tensor_data", "classification", "model_configuration", "parameters"};
    answer_get(head, "metadata", {dump({{"name", "nightglass"}, {"version", version()}, {"extensions", extensions}})},
               route);
  } else if (path == "/v2/models") {
    answer_get(head, "metadata", {dump({{"models", json_list(protocol_models_, &ProtocolModel::name)}})}, route);
  } else if (path == "/v2/repository/index") {
    const auto entry = [](const ProtocolModel& model) {
      return Json{{"name", model.name()}, {"version", kModelVersion}, {"state", "READY"}};
    };
    if (accept(head, "metadata", "POST", route)) route.response = Response{dump(json_list(protocol_models_, entry))};
  } else if (path == "/metrics") {
    answer_get(head, "metrics", {metrics_.text(models_, stats), "text/plain; version=0.0.4; charset=utf-8"}, route);
  } else {
    refuse_path(head);
  }
}

void Routes::route_picture(const Request& head, std::string_view name, Route& route) const {
  const auto model = std::ranges::find(models_, name, &ServedModel::name);
  if (model == models_.end()) refuse_model(name);
  route.model = name;
  if (const bool detector = model->info().detector; detector != (route.endpoint == "detect")) {
    refuse("{0} is a {1}. Use /v1/{2}/{0}", name, detector ? "detector" : "classifier",
           detector ? "detect" : "classify");
  }
  delegate(head, *model, model->defaults(), route, [model](const RequestOptions& options, const Request& request) {
    return answer_picture(*model, options, request);
  });
}

/// `rest` is NAME[/versions/1][/ready | /config | /infer].
void Routes::route_protocol(const Request& head, std::string_view rest, Route& route) const {
  const std::string_view name = consume_segment(rest);
  const auto served = std::ranges::find(protocol_models_, name, &ProtocolModel::name);
  if (served == protocol_models_.end()) refuse_model(name);
  route.model = served->model->name();
  if (const auto version = consume(rest, "/versions/") ? consume_segment(rest) : kModelVersion;
      version != kModelVersion) {
    refuse<HttpStatus::not_found>("{} has no version {}; its only one is {}", name, excerpt(version), kModelVersion);
  }
  if (rest.empty()) return answer_get(head, "metadata", {dump(served->metadata())}, route);
  if (rest == "/config") return answer_get(head, "metadata", {dump(served->configuration())}, route);
  if (rest == "/ready") return answer_get(head, "health", {dump({{"name", name}, {"ready", true}})}, route);
  if (rest != "/infer") refuse_path(head);
  if (!accept(head, "infer", "POST", route)) return;
  RequestOptions defaults = served->model->defaults();
  if (served->input == Input::network) defaults.task = RequestOptions::Task::network;
  delegate(head, *served->model, defaults, route,
           [model = *served](const RequestOptions& options, const Request& request) {
             return model.infer(options, request);
           });
}

void Routes::refuse_model(std::string_view name) const {
  refuse<HttpStatus::not_found>("there is no model {}; this server has {}", excerpt(name),
                                dump(json_list(models_, &ServedModel::name)));
}

}  // namespace nightglass::serve
