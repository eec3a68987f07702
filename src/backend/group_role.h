#pragma once

#include <cstdint>

namespace nightglass {

/// A step's part in a group of consecutive steps, none of which writes memory that another one uses.
enum class GroupRole : std::uint8_t { alone, leads, follows };

}  // namespace nightglass
