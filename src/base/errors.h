#pragma once

#include <fmt/core.h>

#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "nightglass/error.h"

namespace nightglass {

template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws ArgumentError unless the option `name` is from 0 to 1.
void require_fraction(const char* name, float value);

/// Throws a MemoryError that was made in advance, since there may be no memory to make one with.
[[noreturn]] void fail_out_of_host_memory();

/// Wraps the body of a public function, so that callers see a MemoryError and not std::bad_alloc.
template <class Body>
decltype(auto) at_boundary(Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const std::bad_alloc&) {
    fail_out_of_host_memory();
  }
}

/// The message for a float that is no pixel's. `subject` starts it.
std::string explain_pixel_value(std::string_view subject, float value);

/// An amount of memory for a message: "204472320 bytes (195.0 MiB)".
std::string describe_bytes(std::size_t bytes);

}  // namespace nightglass
