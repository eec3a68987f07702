#include "http.h"

#include <new>

#include "console.h"
#include "nightglass/error.h"

namespace nightglass::serve {

std::optional<std::string_view> Request::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (lower_case(key) == name) return value;
  }
  return std::nullopt;
}

Response error_response(HttpStatus code, std::string_view message) {
  Response response{.body = dump({{"error", message}}) + "\n", .code = code};
  if (code == HttpStatus::too_many_requests) response.headers.emplace_back("Retry-After", "1");
  if (code == HttpStatus::unauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Response current_error_response() {
  const auto our_fault = [](HttpStatus code, const std::string& message) {
    cli::note("error: " + message);
    return error_response(code, message);
  };
  try {
    throw;
  } catch (const HttpError& error) {
    return error_response(error.code, error.what());
  } catch (const ArgumentError& error) {
    return error_response(HttpStatus::bad_request, error.what());
  } catch (const InputError& error) {
    return error_response(HttpStatus::bad_request, error.what());
  } catch (const TimeoutError&) {
    return error_response(HttpStatus::deadline_passed, "the deadline passed before the request's turn came");
  } catch (const MemoryError& error) {
    return our_fault(HttpStatus::unavailable, error.what());
  } catch (const std::bad_alloc&) {
    return our_fault(HttpStatus::unavailable, "out of host memory");
  } catch (const std::exception& error) {
    return our_fault(HttpStatus::internal_error, error.what());
  }
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return fmt::format("\"{}{}\"", cli::printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

}  // namespace nightglass::serve
