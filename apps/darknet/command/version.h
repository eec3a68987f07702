#pragma once

#include <string>

namespace nightglass::compat {

/// The release of hank-ai's Darknet whose interface we have, in that fork's two forms. Its clients choose their
/// structures by the numbers.
inline constexpr const char* kForkVersionShort = "5.1.104";
std::string fork_version();

}  // namespace nightglass::compat
