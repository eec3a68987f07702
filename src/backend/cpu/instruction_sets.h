#pragma once

#include <string>
#include <vector>

namespace nightglass::cpu {

/// Those that the build has and this processor runs, best first.
std::vector<std::string> instruction_sets();

/// For tests: devices opened from now on use this one, or the best again if `name` is empty.
void force_instruction_set(const std::string& name);

}  // namespace nightglass::cpu
