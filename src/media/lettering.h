#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "nightglass/image.h"

namespace nightglass {

/// One line of text, as how much of each pixel is covered, from 0 to 255.
struct Lettering {
  Size size;
  std::vector<std::uint8_t> coverage{};
};

/// Sets UTF-8 text in the embedded font, in a line `height` pixels high. If the line would be wider than `max_width`,
/// `text` is shortened and `ending` is kept. Characters that the font lacks appear as boxes.
Lettering set_text(std::string_view text, std::string_view ending, int height, int max_width);

}  // namespace nightglass
