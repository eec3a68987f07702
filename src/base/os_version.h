#pragma once

#include <string>

namespace nightglass::os {

/// "Debian GNU/Linux 12 (bookworm), Linux 6.1.0-18-amd64"
std::string system_version();

}  // namespace nightglass::os
