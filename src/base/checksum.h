#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/file.h"

namespace nightglass {

/// FNV-1a. With the checksum of some bytes as `hash`, it goes on from those.
inline std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t hash = 0xCBF29CE484222325) {
  for (const std::byte byte : bytes) hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001B3;
  return hash;
}

inline std::uint64_t file_checksum(const InputFile& file) {
  std::uint64_t hash = checksum({});
  file.for_each_piece([&](std::span<const std::byte> piece) { hash = checksum(piece, hash); });
  return hash;
}

}  // namespace nightglass
