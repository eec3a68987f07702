#include <cmath>
#include <future>
#include <tuple>

#include "base/options.h"
#include "media/video/video.h"

namespace nightglass {

/// One frame is encoded while the caller makes the next.
class VideoWriter::State : public video::OfThisProcess {
 public:
  explicit State(std::unique_ptr<video::Encoder> encoder) : encoder_(std::move(encoder)) {}

  void write(Image image, std::optional<double> time) {
    wait_for_encoder();
    if (!encoder_) throw ArgumentError("the video is finished, so no frame can be added");
    encoding_ =
        std::async(std::launch::async, [this, image = std::move(image), time] { encoder_->write(image, time); });
  }

  void finish() {
    require_ours();
    if (encoding_.valid()) encoding_.wait();
    // The frames before a failure are worth keeping.
    if (const std::unique_ptr<video::Encoder> encoder = std::move(encoder_)) encoder->finish();
    wait_for_encoder();
  }

 private:
  void wait_for_encoder() {
    require_ours();
    if (encoding_.valid()) encoding_.get();
  }

  std::unique_ptr<video::Encoder> encoder_;
  std::future<void> encoding_;
};

VideoWriter::VideoWriter(const std::filesystem::path& path, Size size, double frame_rate)
    : VideoWriter(path, size, frame_rate, "") {}

VideoWriter::VideoWriter(const std::filesystem::path& path, Size size, double frame_rate, const std::string& comment)
    : state_(at_boundary([&] {
        check_size(size);
        if (!(frame_rate >= 0.001 && frame_rate <= 10000)) {
          fail<ArgumentError>("frame_rate is {}; expected 0.001 to 10000", frame_rate);
        }
        return std::make_unique<State>(video::open_encoder(path, size, frame_rate, comment));
      })) {}

VideoWriter::VideoWriter(VideoWriter&&) noexcept = default;

VideoWriter& VideoWriter::operator=(VideoWriter&& other) noexcept {
  const VideoWriter old(std::move(*this));
  state_ = std::move(other.state_);
  return *this;
}

VideoWriter::~VideoWriter() {
  if (state_ && state_->is_inherited()) std::ignore = state_.release();
  try {
    if (state_) finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those who want to know call finish
  }
}

void VideoWriter::write(Image image, std::optional<double> time) {
  at_boundary([&] {
    constexpr double kLatest = 1e12;  // seconds since 1970 are welcome
    if (time && !(std::abs(*time) < kLatest)) fail<ArgumentError>("time is {}; expected seconds", *time);
    if (image.view().channels > 4) {
      fail<ArgumentError>("the image has {} channels; expected 1 to 4", image.view().channels);
    }
    state_->write(std::move(image), time);
  });
}

void VideoWriter::finish() {
  at_boundary([&] { state_->finish(); });
}

}  // namespace nightglass
