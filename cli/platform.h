#pragma once

#include <cstddef>

// The command's own calls to the operating system.
namespace nightglass::cli {

bool standard_error_is_terminal();

/// The most memory that this process has held in RAM so far.
std::size_t peak_resident_bytes();

}  // namespace nightglass::cli
