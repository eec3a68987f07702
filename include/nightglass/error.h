#pragma once

#include <stdexcept>

#include "nightglass/export.h"

namespace nightglass {

/// The base of everything the library throws. The message is written for the person who has to fix the cause.
class NIGHTGLASS_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option or argument that cannot be right, whatever the files hold.
class NIGHTGLASS_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A file or image that is missing, unreadable or malformed.
class NIGHTGLASS_API InputError : public Error {
 public:
  using Error::Error;
};

/// A file that could not be written.
class NIGHTGLASS_API OutputError : public Error {
 public:
  using Error::Error;
};

/// A device that is absent, unsuitable or failing.
class NIGHTGLASS_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// Too little memory, on the host or a device, or under a limit.
class NIGHTGLASS_API MemoryError : public Error {
 public:
  using Error::Error;
};

/// Training whose loss or weights are no longer finite.
class NIGHTGLASS_API DivergenceError : public Error {
 public:
  using Error::Error;
};

/// Ranks that cannot reach each other. Any other error of one rank is thrown on all, but this one may not be.
class NIGHTGLASS_API RankError : public Error {
 public:
  using Error::Error;
};

/// A call that did not get its turn within its timeout.
class NIGHTGLASS_API TimeoutError : public Error {
 public:
  using Error::Error;
};

}  // namespace nightglass
