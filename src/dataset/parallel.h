#pragma once

#include "pipeline/ordered_loop.h"

namespace nightglass {

inline constexpr auto& for_each_image = for_each_index;

}  // namespace nightglass
