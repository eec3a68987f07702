#include <cmath>
#include <future>
#include <tuple>

#include "base/options.h"
#include "media/video/video.h"

namespace nightglass {

/// One frame is encoded while the caller makes the next.
class VideoWriter::State : public video::ForkGuard {
 public:
  State(std::unique_ptr<video::Encoder> encoder, bool replaces) : encoder_(std::move(encoder)), replaces_(replaces) {}

  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_; }

  void write(Image image, std::optional<double> time) {
    wait_for_encoder();
    if (!encoder_) throw ArgumentError("the video is finished, so no frame can be added");
    encoding_ =
        std::async(std::launch::async, [this, image = std::move(image), time] { encoder_->write(image, time); });
  }

  void finish(bool is_complete) {
    require_same_process();
    if (encoding_.valid()) encoding_.wait();
    if (const std::unique_ptr<video::Encoder> encoder = std::move(encoder_); encoder && (is_complete || !replaces_)) {
      try {
        encoder->finish();  // in a recording, the frames before a failure are worth keeping
      } catch (const OutputError&) {
        wait_for_encoder();  // the first failure says more
        throw;
      }
    }
    wait_for_encoder();
  }

 private:
  void wait_for_encoder() {
    require_same_process();
    if (encoding_.valid()) encoding_.get();
  }

  std::unique_ptr<video::Encoder> encoder_;
  bool replaces_;
  int exceptions_ = std::uncaught_exceptions();
  std::future<void> encoding_;  // last, so that it is waited for before the encoder goes
};

VideoWriter::VideoWriter(const std::filesystem::path& path, Size size, double frame_rate)
    : VideoWriter(path, size, frame_rate, "") {}

VideoWriter::VideoWriter(const std::filesystem::path& path, Size size, double frame_rate, const std::string& comment)
    : state_(at_boundary([&] {
        check_size(size);
        if (!(frame_rate >= 0.001 && frame_rate <= 10000)) {
          fail<ArgumentError>("frame_rate is {}; expected 0.001 to 10000", frame_rate);
        }
        std::error_code absent;
        const bool replaces = std::filesystem::file_size(path, absent) > 0 && !absent;
        return std::make_unique<State>(video::open_encoder(path, size, frame_rate, comment), replaces);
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
    if (state_) state_->finish(!state_->is_unwinding());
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
  at_boundary([&] { state_->finish(true); });
}

void VideoWriter::cancel() {
  at_boundary([&] { state_->finish(false); });
}

}  // namespace nightglass
