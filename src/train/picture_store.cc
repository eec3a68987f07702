#include "train/picture_store.h"

#include <utility>

#include "nightglass/error.h"

namespace nightglass {

PictureStore::PictureStore(std::shared_ptr<const Device> device, std::size_t bytes) : device_(std::move(device)) {
  try {
    if (bytes > 0) buffer_ = device_->allocate(bytes);
    capacity_ = bytes;
  } catch (const MemoryError&) {  // NOLINT(bugprone-empty-catch): another program came first, so the pictures stream
  }
}

std::shared_ptr<const SourceImage> PictureStore::keep(const SourceImage& image) {
  std::unique_lock lock(mutex_);
  if (image.bytes().size() > capacity_ - used_) return nullptr;
  const Address address{buffer_.get(), std::exchange(used_, used_ + image.bytes().size())};
  lock.unlock();

  buffer_->write(address.offset, std::as_bytes(std::span(image.bytes())));
  ops::Picture picture = image.picture();
  picture.bytes = address.as<const std::uint8_t>();
  picture.on_device = true;
  return std::make_shared<const SourceImage>(picture);
}

}  // namespace nightglass
