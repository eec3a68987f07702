#pragma once

#include <filesystem>

#include "download/catalogue.h"
#include "nightglass/pull.h"

namespace nightglass::download {

/// Files get their names only when they are whole, so the size is check enough for everyday use.
enum class Check : std::uint8_t { size, checksum };

bool is_sound(const std::filesystem::path& path, const RemoteFile& file, Check check);

/// Makes `path` a sound copy of `file`, unless it is one. Throws InputError or OutputError.
void fetch(const RemoteFile& file, const std::filesystem::path& path, Check check, const PullOptions& options);

}  // namespace nightglass::download
