#pragma once

#include <chrono>
#include <optional>

namespace nightglass {

/// How long a call may wait for its turn. Without one, it waits as long as it takes.
using Timeout = std::optional<std::chrono::duration<double>>;

}  // namespace nightglass
