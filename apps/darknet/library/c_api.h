#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/errors.h"
#include "library/abi.h"
#include "nightglass/image.h"

#define DARKNET_API extern "C" NIGHTGLASS_API

namespace nightglass::compat {

/// Darknet's calls cannot return a message, so it goes to standard error, without allocating. It may quote a user's
/// text, which must not steer a terminal.
inline void log_line(const char* heading, std::string_view message) {
  std::array<char, 4096> line{};
  const std::size_t length = message.copy(line.data(), line.size() - 1);
  for (std::size_t i = 0; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(line[i]);
    if (byte == 0xC2 && (line[i + 1] & 0xE0) == 0x80) line[i] = line[i + 1] = '?';
    if ((byte < ' ' && byte != '\n') || byte == 0x7F) line[i] = '?';
  }
  std::fprintf(stderr, "nightglass: %s%s%s\n", heading, *heading != '\0' ? ": " : "", line.data());
}

/// Wraps the body of an exported function. If that fails, the result is null, 0 or empty.
template <class Body>
std::invoke_result_t<Body> guarded(const char* call, const Body& body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    log_line(call, "out of host memory");
  } catch (const std::exception& error) {
    log_line(call, error.what());
  }
  return std::invoke_result_t<Body>();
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
