#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "media/raster.h"
#include "nightglass/image.h"

namespace nightglass {

std::optional<Box> clip(const Box& box, Size image) {
  const float left = std::max(box.left, 0.F);
  const float top = std::max(box.top, 0.F);
  const float width = std::min(box.left + box.width, static_cast<float>(image.width)) - left;
  const float height = std::min(box.top + box.height, static_cast<float>(image.height)) - top;
  return width >= 1 && height >= 1 ? std::optional(Box{left, top, width, height}) : std::nullopt;
}

Image crop(const ImageView& image, const Box& box) {
  return at_boundary([&] {
    check_view(image);
    const auto pixel = [](float edge, int least, int most) {
      return std::isnan(edge) ? least : static_cast<int>(std::clamp<double>(std::round(edge), least, most));
    };
    const int left = pixel(box.left, 0, image.width - 1);
    const int top = pixel(box.top, 0, image.height - 1);
    const Size size{pixel(box.left + box.width, left + 1, image.width) - left,
                    pixel(box.top + box.height, top + 1, image.height) - top};
    return to_rgb8(view_of_part(image, left, top, size)).finish();
  });
}

}  // namespace nightglass
