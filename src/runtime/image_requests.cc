#include "runtime/image_requests.h"

#include "base/errors.h"
#include "media/raster.h"

namespace nightglass {

ImageRequests::ImageRequests(const ModelInfo& info, const Device& device, Fit fit, Resize resize)
    : info_(info), device_(device), network_{info.input.width, info.input.height}, fit_(fit), resize_(resize) {}

Request& ImageRequests::add(const ImageView& image) {
  if (!image.cuda) {
    const NetworkPixels& pixels = pixels_.emplace_back(pixels_for_network(image, info_.input.channels));
    return requests.emplace_back(Request{make_frame(pixels.pixels, network_, fit_, resize_)});
  }
  Frame frame = make_frame(pixels_by_strides(image, info_.input.channels), network_, fit_, resize_);
  if (!device_.await_image(image)) {
    fail<ArgumentError>(
        "the image is marked as in CUDA memory, but is not in the memory of {}, where the model is. Load the model on "
        "the image's GPU, or give pixels in host memory",
        info_.device);
  }
  frame.on_device.emplace(image).strides = strides_of(image);
  return requests.emplace_back(Request{std::move(frame)});
}

Request& ImageRequests::add(const CodedPicture& picture) {
  const ops::Pixels pixels{.size = Turn::of(picture.orientation).upright(picture.size),
                           .channels = info_.input.channels};
  Frame frame = make_frame(pixels, network_, fit_, resize_);
  frame.coded = &picture;
  return requests.emplace_back(Request{std::move(frame)});
}

ops::BoxMapping ImageRequests::to_image(const Request& request) const {
  return fit_ == Fit::letterbox ? undo_letterbox(request.frame.pixels.size, network_) : ops::BoxMapping{};
}

}  // namespace nightglass
