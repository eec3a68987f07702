#pragma once

#include <cstdint>
#include <vector>

#include "nightglass/image.h"
#include "ops/collage.h"

// The pixel work of augmentation, on the host.
namespace nightglass {

/// A decoded image as the loader keeps it.
class SourceImage {
 public:
  SourceImage(const ImageView& image, int network_channels);
  /// What a patch paints, as a picture of the size of its area.
  explicit SourceImage(const ops::Patch& patch);
  /// One that lies on a device.
  explicit SourceImage(const ops::Picture& picture) : picture_(picture) {}
  SourceImage(const SourceImage&) = delete;
  SourceImage& operator=(const SourceImage&) = delete;
  ~SourceImage() = default;

  const ops::Picture& picture() const { return picture_; }
  Size size() const { return picture_.size; }
  /// Those on the host.
  const std::vector<std::uint8_t>& bytes() const { return bytes_; }

 private:
  SourceImage(Size size, int channels);

  std::vector<std::uint8_t> bytes_;
  ops::Picture picture_;
};

/// Its pictures are in host memory.
Image paint(const ops::Collage& collage);

}  // namespace nightglass
