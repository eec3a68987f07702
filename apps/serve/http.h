#pragma once

#include <fmt/core.h>

#include <chrono>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "json.h"

// Requests and responses, apart from the library that carries them.
namespace nightglass::serve {

using cli::dump;
using cli::Json;
using cli::json_list;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Names with their values, in the order that they came.
using Fields = std::vector<std::pair<std::string, std::string>>;

enum class HttpStatus {
  ok = 200,
  bad_request = 400,
  unauthorized = 401,
  not_found = 404,
  wrong_method = 405,
  too_slow = 408,
  too_large = 413,
  unsupported_media = 415,
  too_many_requests = 429,
  internal_error = 500,
  unavailable = 503,
  deadline_passed = 504,
};

struct Request {
  std::string method{};
  std::string path{};
  Fields query{};
  Fields headers{};
  std::string body{};
  Clock::time_point arrived{};  ///< When the last of the body came. Deadlines count from here.
  /// Takes room for an answer from the server's buffers, before it is made. Refuses if there is none.
  std::function<void(std::size_t bytes)> reserve{};

  /// `name` is in lower case.
  std::optional<std::string_view> header(std::string_view name) const;
};

struct Response {
  std::string body{};
  std::string content_type = "application/json";
  HttpStatus code = HttpStatus::ok;
  Fields headers{};
};

/// Ends a request with this code, and a message for whoever sent it.
struct HttpError : std::runtime_error {
  HttpError(HttpStatus status, const std::string& message) : std::runtime_error(message), code(status) {}

  HttpStatus code;
};

template <HttpStatus kCode = HttpStatus::bad_request, class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw HttpError(kCode, fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// `{"error": message}`, which is how the Open Inference Protocol has it too.
Response error_response(HttpStatus code, std::string_view message);
/// The same for the exception that is being handled. Faults that are not the client's also go to standard error.
Response current_error_response();

/// A client's text in quotes, cut to a length that suits a message.
std::string excerpt(std::string_view text);

struct Upload {
  std::string name = "image";  ///< A label for the answer, and never a path to open.
  std::string_view bytes{};
  Fields options{};
};

/// The picture that is the body, or the one file of a form. The result points into `request`.
Upload read_upload(const Request& request);

}  // namespace nightglass::serve
