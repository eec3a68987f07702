#pragma once

#include <string>
#include <vector>

#include "ops/layout.h"

namespace nightglass::cpu {

/// Those that the build has and this processor runs, best first.
std::vector<std::string> instruction_sets();

/// For tests: devices opened from now on use this one, or the best again if `name` is empty.
void force_instruction_set(const std::string& name);

/// The same for the dot products of uint8 or bfloat16 within the instruction set in use.
std::vector<std::string> multipliers(ElementType type);
void force_multiplier(const std::string& name);

}  // namespace nightglass::cpu
