#include "media/deferred_pixels.h"

#include <utility>

#include "base/errors.h"

namespace nightglass {

Image DeferredPixels::image(CodedPicture coded, std::function<Image()> decode, PixelDemand demand) {
  const Size size = Turn::of(coded.orientation).upright(coded.size);
  Image result;
  result.view_ = {.width = size.width, .height = size.height};
  result.deferred_ = std::make_shared<DeferredPixels>(std::move(coded), std::move(decode), std::move(demand));
  return result;
}

DeferredPixels::DeferredPixels(CodedPicture coded, std::function<Image()> decode, PixelDemand demand)
    : coded_(std::move(coded)), decode_(std::move(decode)), demand_(std::move(demand)) {}

const Image& DeferredPixels::decoded() try {
  const std::lock_guard lock(mutex_);
  if (!decoded_) decoded_ = decode_();
  mark_sound();
  return *decoded_;
} catch (const InputError&) {
  state_ = State::damaged;
  throw;
}

void DeferredPixels::require_sound() {
  if (state_ != State::sound) decoded();
}

const ImageView& Image::decoded_view() const {
  *deferred_->demand_ = true;
  return at_boundary([&]() -> const ImageView& { return deferred_->decoded().view(); });
}

}  // namespace nightglass
