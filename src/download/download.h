#pragma once

#include <filesystem>
#include <string>

#include "base/file.h"
#include "base/os_files.h"
#include "download/catalogue.h"
#include "nightglass/pull.h"

namespace nightglass::download {

/// What is wrong with a copy of the file. Empty if nothing is.
std::string find_mismatch(const InputFile& copy, const RemoteFile& file);

/// Completes `part` from the first address that works, and checks it. `options` must have a progress function. Throws
/// InputError, which tells the user to put the file at `destination`.
void download(const RemoteFile& file, const os::NewFile& part, const std::filesystem::path& destination,
              const PullOptions& options);

}  // namespace nightglass::download
