#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

// What libcurl and OpenSSL do for us. They are loaded on first use, and their absence is an Error.
namespace nightglass::download {

/// An exception from any of these ends the transfer, and is passed on.
class Receiver {
 public:
  virtual ~Receiver() = default;

  /// `from_the_start` is set for the first bytes of the file, which a server may send though it was asked for the rest.
  virtual void take(std::string_view bytes, bool from_the_start) = 0;
  /// Called several times a second, also while nothing comes.
  virtual void tick(std::optional<std::uint64_t> total) = 0;
};

struct Outcome {
  enum class Kind : std::uint8_t {
    complete,        ///< The server has nothing more.
    unknown_length,  ///< It ended without having said how much would come.
    interrupted,     ///< Worth another try.
    refused,
  };
  Kind kind;
  std::string reason{};
  std::string version{};  ///< The ETag and Last-Modified headers, if the server sent any.
};

/// Asks for a file from `offset` on. It follows redirects, and obeys the usual proxy variables.
Outcome transfer(const std::string& address, std::uint64_t offset, Receiver& receiver);

/// Hexadecimal, in lower case.
std::string checksum_of(const InputFile& file, const std::string& algorithm);

}  // namespace nightglass::download
