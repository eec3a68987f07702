#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nightglass::download {

struct RemoteFile {
  std::string name;  ///< In the cache, and on a mirror.
  std::optional<std::uint64_t> bytes;
  std::string algorithm;  ///< "sha256", "sha1" or "md5". Empty if no checksum is published.
  std::string checksum;   ///< Hexadecimal, in lower case.
  std::vector<std::string> addresses;
};

struct Entry {
  std::string name;
  std::optional<RemoteFile> cfg{};
  std::optional<RemoteFile> names{};
  std::optional<RemoteFile> weights{};
};

/// The user's own entries, and then the published ones that those do not replace. Throws InputError.
std::vector<Entry> read_catalogue();

}  // namespace nightglass::download
