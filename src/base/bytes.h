#pragma once

#include <cstddef>
#include <string>

namespace nightglass {

/// An amount of memory for a message: "204472320 bytes (195.0 MiB)".
std::string describe_bytes(std::size_t bytes);

}  // namespace nightglass
