#include "http.h"

#include <new>

#include "base/ascii.h"
#include "console.h"
#include "json.h"
#include "nightglass/error.h"

namespace nightglass::serve {
namespace {

template <class Kind>
bool is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

}  // namespace

std::optional<std::string_view> Request::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (lower_case(key) == name) return value;
  }
  return std::nullopt;
}

Response error_response(HttpStatus code, std::string_view message) {
  Response response{.body = fmt::format("{{\"error\":{}}}\n", json_string(message)), .code = code};
  if (code == HttpStatus::too_many_requests) response.headers.emplace_back("Retry-After", "1");
  if (code == HttpStatus::unauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Response error_response(const std::exception& error) {
  if (const auto* http_error = dynamic_cast<const HttpError*>(&error))
    return error_response(http_error->code(), error.what());
  if (is<ArgumentError>(error) || is<InputError>(error)) return error_response(HttpStatus::bad_request, error.what());
  if (is<TimeoutError>(error)) {
    return error_response(HttpStatus::deadline_passed, "the deadline passed before the request's turn came");
  }
  const std::string message = is<std::bad_alloc>(error) ? "out of host memory" : error.what();
  cli::note("error: " + message);
  const bool is_transient = is<std::bad_alloc>(error) || is<MemoryError>(error);
  return error_response(is_transient ? HttpStatus::unavailable : HttpStatus::internal_error, message);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return fmt::format("\"{}{}\"", cli::printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

}  // namespace nightglass::serve
