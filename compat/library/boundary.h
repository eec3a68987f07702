#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <type_traits>

#include "nightglass/error.h"
#include "nightglass/export.h"

#define DARKNET_API extern "C" NIGHTGLASS_API

namespace nightglass::compat {

/// Darknet's calls have no way to return a message, so it goes to standard error.
inline void complain(const char* call, const char* message) {
  std::fprintf(stderr, "nightglass: %s: %s\n", call, message);
}

/// Wraps the body of an exported function. If that fails, the result is null, 0 or empty.
template <class Body>
std::invoke_result_t<Body> guarded(const char* call, const Body& body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    complain(call, "out of host memory");
  } catch (const std::exception& error) {
    complain(call, error.what());
  }
  return std::invoke_result_t<Body>();
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw ArgumentError(std::string(name) + " is null");
  return pointer;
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

}  // namespace nightglass::compat
