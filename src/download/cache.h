#pragma once

#include <filesystem>

#include "download/catalogue.h"
#include "nightglass/pull.h"

// A model's folder in the cache. Each file has a receipt in .receipts/ that says which version of it this is, because a
// retrained model has the same name and size as the old one. No file is deleted: it moves to replaced/.
namespace nightglass::download {

/// Files get their names only when they are whole, so the size and the receipt are enough for everyday use.
enum class Check : std::uint8_t { receipt, checksum };

bool is_cached(const std::filesystem::path& path, const RemoteFile& file, Check check);

/// Makes `path` a copy of `file`, unless it is one. Throws InputError or OutputError.
void fetch(const RemoteFile& file, const std::filesystem::path& path, Check check, const PullOptions& options);

/// Moves away the downloads that `entry` no longer lists, which the search for weights and names would find.
void move_unlisted_aside(const Entry& entry, const std::filesystem::path& folder);

}  // namespace nightglass::download
