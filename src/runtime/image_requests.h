#pragma once

#include <vector>

#include "media/frame.h"
#include "nightglass/model_info.h"
#include "ops/coded_picture.h"
#include "runtime/scheduler.h"

namespace nightglass {

/// Requests for images, with the pixels that had to be converted for them.
class ImageRequests {
 public:
  ImageRequests(const ModelInfo& info, const Device& device, Fit fit, Resize resize);

  /// An image on a GPU is ready when this returns.
  Request& add(const ImageView& image);
  /// For one that the device `can_decode`.
  Request& add(const CodedPicture& picture);

  ops::BoxMapping to_image(const Request& request) const;

  std::vector<Request> requests;

 private:
  const ModelInfo& info_;
  const Device& device_;
  Size network_;
  Fit fit_;
  Resize resize_;
  std::vector<NetworkPixels> pixels_;
};

}  // namespace nightglass
