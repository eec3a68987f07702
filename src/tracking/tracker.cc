// The tracker. A Kalman filter predicts each object's box. Each pair of a track and a box gains by how likely the box
// is under that prediction, by their overlap and by the box's score, and the assignment with the largest total gain is
// taken. So a weak box continues a track only where it fits well, and a hidden object is sought in a growing area.
//
// Lengths are in units of the object's size and times in seconds, so the constants suit any scale and frame rate.

#include <algorithm>
#include <cmath>

#include "nightglass/tracking.h"
#include "tracking/assignment.h"
#include "tracking/common.h"

namespace nightglass {
namespace {

// Standard deviations: of a box with a score of 1,
constexpr float kCentreNoise = 0.125F;
constexpr float kSizeNoise = 0.06F;
// of the change in one second,
constexpr float kCentreDrift = 0.2F;
constexpr float kSizeDrift = 0.1F;
constexpr float kSpeedDrift = 0.2F;
constexpr float kTurning = 0.65F;  // a further drift, as a share of the speed
// and of a new object's motion, in a second or in a frame, whichever is more.
constexpr float kFirstSpeed = 2.5F;
constexpr float kFirstStep = 0.4F;

// The terms of a pair's gain, in units of log-likelihood.
constexpr float kPairGain = 6.5F;
constexpr float kScoreGain = 2.5F;
constexpr float kOverlapGain = 4.0F;
constexpr float kUnconfirmedCost = 2.5F;
constexpr float kHiddenCost = 3.5F;
constexpr float kOtherClassCost = 4;  // not forbidden, since detectors waver between similar classes

constexpr float kConfirmation = 1.75F;  // the sum of -log(1 - score): one box of 0.85, or three of 0.5
constexpr double kUnconfirmedGap = 0.2;

float square(float value) {
  return value * value;
}

float box_overlap(const Box& a, const Box& b) {
  const float across = std::min(a.left + a.width, b.left + b.width) - std::max(a.left, b.left);
  const float down = std::min(a.top + a.height, b.top + b.height) - std::max(a.top, b.top);
  if (across <= 0 || down <= 0) return 0;
  return across * down / (a.width * a.height + b.width * b.height - across * down);
}

/// Changes the order.
float median(std::vector<float>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.size() % 2 == 1 ? *middle : (*middle + *std::max_element(values.begin(), middle)) / 2;
}

/// A detection as the filter sees it.
struct Measurement {
  Measurement(const Detection& detection, int place)
      : index(place),
        class_id(detection.class_id),
        score(std::clamp(detection.score, 0.F, 1.F)),
        box(detection.box),
        x(box.left + box.width / 2),
        y(box.top + box.height / 2),
        log_width(std::log(box.width)),
        log_height(std::log(box.height)),
        noise(square(2.5F - 1.5F * score)) {}

  int index;
  int class_id;
  float score;
  Box box;
  float x, y, log_width, log_height;
  float noise;  // the factor on the variances, since weak boxes are less exact
};

/// The Kalman filter of a box: a centre with a velocity, and a size without. Both axes have the same variances.
class BoxFilter {
 public:
  BoxFilter(const Measurement& seen, float period)
      : x_(seen.x),
        y_(seen.y),
        log_width_(seen.log_width),
        log_height_(seen.log_height),
        width_(seen.box.width),
        height_(seen.box.height),
        centre_variance_(centre_noise(seen.noise)),
        velocity_variance_(square(std::max(kFirstSpeed, kFirstStep / period)) * area()),
        size_variance_(seen.noise * square(kSizeNoise)) {}

  float x() const { return x_; }
  float y() const { return y_; }
  Box box() const { return {x_ - width_ / 2, y_ - height_ / 2, width_, height_}; }
  /// No box whose centre is further away along an axis is worth a look.
  float reach() const { return std::max(width_, height_) + 5 * std::sqrt(centre_variance_); }

  void shift(float across, float down) {
    x_ += across;
    y_ += down;
  }

  void predict(float dt) {
    const float turn = (square(kSpeedDrift) * area() + square(kTurning) * (square(vx_) + square(vy_))) * dt;
    shift(vx_ * dt, vy_ * dt);
    centre_variance_ += dt * (2 * covariance_ + dt * (velocity_variance_ + turn / 3) + square(kCentreDrift) * area());
    covariance_ += dt * (velocity_variance_ + turn / 2);
    velocity_variance_ += turn;
    size_variance_ += square(kSizeDrift) * dt;
  }

  /// The negative log-likelihood. The errors follow Student's t, since boxes jump when objects hide each other.
  float surprise(const Measurement& seen) const {
    constexpr float kDegrees = 3;
    const float spread = centre_variance_ + centre_noise(seen.noise);
    const float place = (square(seen.x - x_) + square(seen.y - y_)) / spread;
    const float size = (square(seen.log_width - log_width_) + square(seen.log_height - log_height_)) /
                       (size_variance_ + seen.noise * square(kSizeNoise));
    return (kDegrees / 2 + 1) * std::log((1 + place / kDegrees) * (1 + size / kDegrees)) +
           std::log(spread / centre_noise(1)) / 2;
  }

  void correct(const Measurement& seen) {
    const float spread = centre_variance_ + centre_noise(seen.noise);
    const float centre_gain = centre_variance_ / spread;
    const float velocity_gain = covariance_ / spread;
    vx_ += velocity_gain * (seen.x - x_);
    vy_ += velocity_gain * (seen.y - y_);
    shift(centre_gain * (seen.x - x_), centre_gain * (seen.y - y_));
    velocity_variance_ = std::max(velocity_variance_ - velocity_gain * covariance_, 0.F);
    covariance_ *= 1 - centre_gain;
    centre_variance_ *= 1 - centre_gain;

    const float size_gain = size_variance_ / (size_variance_ + seen.noise * square(kSizeNoise));
    log_width_ += size_gain * (seen.log_width - log_width_);
    log_height_ += size_gain * (seen.log_height - log_height_);
    size_variance_ *= 1 - size_gain;
    width_ = std::exp(log_width_);
    height_ = std::exp(log_height_);
  }

 private:
  float area() const { return width_ * height_; }
  float centre_noise(float factor) const { return factor * square(kCentreNoise) * area(); }

  float x_, y_, vx_ = 0, vy_ = 0;
  float log_width_, log_height_, width_, height_;
  float centre_variance_, covariance_ = 0, velocity_variance_, size_variance_;
};

struct Track {
  TrackId number;
  BoxFilter filter;
  ClassVote vote{};
  double last_seen = 0;
  float evidence = 0;
  bool is_hidden = false;

  bool is_confirmed() const { return evidence >= kConfirmation; }

  float gain(const Measurement& seen) const {
    const float costs = (is_confirmed() ? 0 : kUnconfirmedCost) + (is_hidden ? kHiddenCost : 0) +
                        (seen.class_id == vote.leader() ? 0 : kOtherClassCost);
    return kPairGain + kScoreGain * seen.score + kOverlapGain * box_overlap(filter.box(), seen.box) - costs -
           filter.surprise(seen);
  }
};

/// The filter lags behind changes of gait and pose, and the detector jitters. The mean of the two beats either.
Box halfway(const Box& a, const Box& b) {
  return {(a.left + b.left) / 2, (a.top + b.top) / 2, (a.width + b.width) / 2, (a.height + b.height) / 2};
}

}  // namespace

class Tracker::State {
 public:
  explicit State(const TrackerOptions& options) : options_(options), clock_(options) {}

  Tracks update(std::vector<Detection> detections, std::optional<double> time) {
    // Over a longer time than max_gap, velocities say nothing.
    const auto dt = static_cast<float>(std::min(clock_.advance(time), std::max(options_.max_gap, clock_.period())));
    measure(detections);
    for (Track& track : tracks_) track.filter.predict(dt);
    assign();
    if (follow_camera()) assign();

    Tracks result{std::move(detections), {}};
    result.track_ids.assign(result.detections.size(), -1);
    for (Track& track : tracks_) track.is_hidden = true;
    for (int column = 0; column < std::ssize(seen_); ++column) {
      const Measurement& seen = seen_[column];
      Track* track = continue_or_start(seen, assignment_.row_of(column), dt);
      if (track == nullptr) continue;
      track->vote.add(seen.class_id, seen.score);
      track->last_seen = clock_.now();
      track->evidence = std::min(track->evidence - std::log(1 - 0.99F * seen.score), kConfirmation);
      track->is_hidden = false;
      result.detections[seen.index].box = halfway(seen.box, track->filter.box());
      result.track_ids[seen.index] = track->is_confirmed() ? track->number : ~track->number;
    }
    std::erase_if(tracks_, [&](const Track& track) {
      const double gap = track.is_confirmed() ? options_.max_gap : std::min(options_.max_gap, kUnconfirmedGap);
      return clock_.now() - track.last_seen > gap;
    });
    return result;
  }

 private:
  /// From left to right, so that each track finds its few candidates by a binary search.
  void measure(const std::vector<Detection>& detections) {
    seen_.clear();
    for (int i = 0; i < std::ssize(detections); ++i) {
      if (is_trackable(detections[i])) seen_.emplace_back(detections[i], i);
    }
    std::ranges::sort(seen_, {}, [](const Measurement& seen) { return std::pair(seen.x, seen.index); });
  }

  void assign() {
    constexpr std::size_t kMostCandidates = 16;  // bounds the time in a heap of boxes
    assignment_.reset(static_cast<int>(seen_.size()));
    for (const Track& track : tracks_) {
      const BoxFilter& filter = track.filter;
      const float reach = filter.reach();
      edges_.clear();
      for (auto seen = std::ranges::lower_bound(seen_, filter.x() - reach, {}, &Measurement::x);
           seen != seen_.end() && seen->x <= filter.x() + reach; ++seen) {
        if (std::abs(seen->y - filter.y()) > reach) continue;
        if (const float gain = track.gain(*seen); gain > 0)
          edges_.push_back({static_cast<int>(seen - seen_.begin()), gain});
      }
      if (edges_.size() > kMostCandidates) {
        std::ranges::nth_element(edges_, edges_.begin() + kMostCandidates, std::greater(),
                                 &SparseAssignment::Edge::gain);
        edges_.resize(kMostCandidates);
      }
      assignment_.add_row(edges_);
    }
  }

  /// An error that most predictions share comes from the camera's motion, so all tracks move by it, hidden ones too.
  /// Returns whether they did.
  bool follow_camera() {
    constexpr std::size_t kLeastWitnesses = 3;
    constexpr float kShare = 0.7F;  // the velocities learn the rest
    errors_x_.clear();
    errors_y_.clear();
    for (int column = 0; column < std::ssize(seen_); ++column) {
      const int row = assignment_.row_of(column);
      if (row == SparseAssignment::kNone || tracks_[row].is_hidden || !tracks_[row].is_confirmed()) continue;
      errors_x_.push_back(seen_[column].x - tracks_[row].filter.x());
      errors_y_.push_back(seen_[column].y - tracks_[row].filter.y());
    }
    if (errors_x_.size() < kLeastWitnesses) return false;
    const float across = kShare * median(errors_x_);
    const float down = kShare * median(errors_y_);
    for (Track& track : tracks_) track.filter.shift(across, down);
    return true;
  }

  /// Null for a weak box that no track took.
  Track* continue_or_start(const Measurement& seen, int row, float dt) {
    if (row != SparseAssignment::kNone) {
      tracks_[row].filter.correct(seen);
      return &tracks_[row];
    }
    if (seen.score <= options_.threshold) return nullptr;
    const auto period = static_cast<float>(clock_.period());
    return &tracks_.emplace_back(Track{++last_number_, BoxFilter(seen, dt > 0 ? std::min(dt, period) : period)});
  }

  TrackerOptions options_;
  FrameClock clock_;
  std::vector<Track> tracks_;
  TrackId last_number_ = 0;

  // Of one update. They are members so that it allocates nothing.
  std::vector<Measurement> seen_;
  std::vector<SparseAssignment::Edge> edges_;
  SparseAssignment assignment_;
  std::vector<float> errors_x_, errors_y_;
};

Tracker::Tracker(const TrackerOptions& options)
    : state_(at_boundary([&] { return std::make_unique<State>(options); })) {}

Tracker::Tracker(Tracker&&) noexcept = default;
Tracker& Tracker::operator=(Tracker&&) noexcept = default;
Tracker::~Tracker() = default;

Tracks Tracker::update(std::vector<Detection> detections, std::optional<double> time) {
  return at_boundary([&] { return state_->update(std::move(detections), time); });
}

}  // namespace nightglass
