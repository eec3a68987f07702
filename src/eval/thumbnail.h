#pragma once

#include <string>

#include "nightglass/image.h"

namespace nightglass {

/// Whole pixels of an image.
struct ImagePart {
  int left = 0;
  int top = 0;
  Size size{};
};

/// A part of the image that shows the box with some of its surroundings, in the proportions 4:3 where those fit.
ImagePart part_around(const Box& box, Size image);

/// A JPEG of the part as a `data:` address, shrunk until neither side is longer than `longest`.
std::string thumbnail_address(const ImageView& image, const ImagePart& part, int longest);

}  // namespace nightglass
