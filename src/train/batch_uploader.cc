#include "train/batch_uploader.h"

#include "media/frame.h"

namespace nightglass {

BatchUploader::BatchUploader(const Device& device, const Shape& largest_input, int images)
    : channels_(largest_input.channels), pixels_(images), frames_(images) {
  for (int i = 0; i < images; ++i) uploads_.push_back(device.make_upload(largest_input));
}

void BatchUploader::start(std::span<const TrainingImage> images) {
  started_ = nullptr;
  collages_ ? start_collages(images) : start_frames(images);
  started_ = images.data();
}

void BatchUploader::start_collages(std::span<const TrainingImage> images) {
  std::vector<const ops::Collage*> collages;
  collages.reserve(images.size());
  for (const TrainingImage& image : images) collages.push_back(image.collage);
  collages_->start(collages);
}

void BatchUploader::start_frames(std::span<const TrainingImage> images) {
  for (std::size_t i = 0; i < images.size(); ++i) {
    const ImageView& image = images[i].image;
    pixels_[i] = pixels_for_network(image, channels_);
    frames_[i] = make_frame(pixels_[i].pixels, {image.width, image.height}, Fit::stretch, Resize::darknet);
    uploads_[i]->start(frames_[i]);
  }
}

void BatchUploader::deliver(std::span<const TrainingImage> images, Queue& queue, const DeviceTensor& input) {
  if (started_ != images.data()) start(images);
  started_ = nullptr;
  if (collages_) return collages_->paint(queue, input);
  std::vector<Upload*> uploads;
  uploads.reserve(uploads_.size());
  for (const std::unique_ptr<Upload>& upload : uploads_) uploads.push_back(upload.get());
  queue.sample(uploads, input);
}

}  // namespace nightglass
