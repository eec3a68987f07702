#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>

#include "base/errors.h"
#include "console.h"
#include "library/abi.h"
#include "nightglass/image.h"

#define DARKNET_API extern "C" NIGHTGLASS_API

namespace nightglass::compat {

/// Darknet's calls cannot return a message, so it goes to standard error.
inline void log_line(const char* heading, std::string_view message) noexcept try {
  cli::note(fmt::format("nightglass: {}: {}", heading, message));
} catch (const std::bad_alloc&) {
  std::fputs("nightglass: out of host memory\n", stderr);
}

/// Wraps the body of an exported function. If that throws, the result is null, 0 or empty.
template <class Body>
std::invoke_result_t<Body> guarded(const char* call, const Body& body) noexcept {
  try {
    return at_boundary(body);
  } catch (const std::exception& error) {
    log_line(call, error.what());
  }
  return std::invoke_result_t<Body>();
}

/// The same for a call whose failure is -1.
template <class Body>
std::invoke_result_t<Body> guarded_or_minus_one(const char* call, const Body& body) noexcept {
  return guarded(call, [&] { return std::optional(body()); }).value_or(-1);
}

/// The process's one T. It is never destroyed, because threads may still run at exit.
template <class T>
T& global() {
  static auto* const object = new T;
  return *object;
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail<ArgumentError>("{} is null", name);
  return pointer;
}

inline std::string or_empty(const char* text) {
  return text != nullptr ? text : "";
}

inline ImageView view_of(const abi::Image& image) {
  constexpr auto kFloat = static_cast<std::ptrdiff_t>(sizeof(float));
  return {.data = required(image.data, "the image's data"),
          .width = image.width,
          .height = image.height,
          .channels = image.channels,
          .sample = Sample::float32,
          .strides = Strides{kFloat * image.width, kFloat, kFloat * image.width * image.height}};
}

/// Darknet takes any number as a threshold, and those past the ends work as the ends do.
inline float as_fraction(float threshold) {
  return std::clamp(threshold, 0.F, 1.F);
}

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

/// Memory that a client may hand to C's `free`.
template <class T>
using Malloced = std::unique_ptr<T, Free>;

/// Zeroed, and never null.
template <class T>
Malloced<T> allocate(std::size_t count) {
  Malloced<T> memory(static_cast<T*>(std::calloc(std::max<std::size_t>(count, 1), sizeof(T))));
  if (!memory) throw std::bad_alloc();
  return memory;
}

inline Malloced<char> c_string(std::string_view text) {
  Malloced<char> copy = allocate<char>(text.size() + 1);
  std::ranges::copy(text, copy.get());
  return copy;
}

}  // namespace nightglass::compat
