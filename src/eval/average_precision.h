#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "dataset/dataset.h"
#include "eval/thresholds.h"
#include "ops/box.h"

// The two measures of a detector. Any thread may match an image's detections with its truths. One thread then adds the
// matches, image by image, and a few bytes of each are kept.
namespace nightglass {

/// The best precision at this recall or a higher one, or 0 if it is never reached.
double precision_at(std::span<const CurvePoint> curve, double recall);

/// IoU, as mAP has it.
float truth_overlap(const CenterBox& a, const CenterBox& b);

struct Nearest {
  int truth = -1;
  float iou = 0;
};

/// Of the truths whose places are `wanted`, the first that overlaps the box most, if that is by more than `least_iou`.
template <class Wanted>
Nearest nearest_truth(const CenterBox& box, std::span<const Truth> truths, float least_iou, const Wanted& wanted) {
  Nearest best;
  for (int i = 0; i < std::ssize(truths); ++i) {
    if (!wanted(i)) continue;
    const float iou = truth_overlap(box, truths[i].box);
    if (iou > std::max(least_iou, best.iou)) best = {i, iou};
  }
  return best;
}

/// A detection's place among all of its class: by falling score, and then by `order`.
struct Ranking {
  float score = 0;
  std::uint32_t order = 0;

  bool operator<(const Ranking& other) const {
    return score != other.score ? score > other.score : order < other.order;
  }
};

/// The figures of `darknet detector map`.
class DarknetMap {
 public:
  /// The threshold to find hits with.
  static constexpr float kLeastScore = 0.005F;

  struct Settings {
    int classes = 0;
    float nms_distance_power = 0;
    float iou = 0.5F;
    float threshold = 0.25F;
    int points = 0;
  };

  struct Match {
    float score = 0;
    int class_id = 0;
    float iou = 0;
    bool best_claim = false;   ///< No better detection has its truth, which is what AP asks.
    bool first_claim = false;  ///< No earlier one has, which is what the counts ask.
    int truth = -1;            ///< The place of the one that it claims.
    CenterBox box{};
  };

  explicit DarknetMap(const Settings& settings) : settings_(settings), classes_(settings.classes) {}

  /// `hits` have not been suppressed.
  std::vector<Match> match(const Example& example, std::vector<ops::Hit> hits) const;
  void add(std::span<const Truth> truths, std::span<const Match> matches);
  /// Darknet's own, and the best thresholds.
  DetectorFigures figures(int threads);

 private:
  /// Of the detections above the threshold.
  struct Tally {
    std::size_t truths = 0;
    std::size_t right = 0;
    std::size_t reported = 0;
    double iou = 0;

    void add(const Match& match);
    Counts counts() const;
  };

  struct Class {
    Tally tally;
    std::vector<Ranking> right;
    std::vector<Ranking> wrong;
  };

  static ThresholdSweep sweep(std::span<const Class> classes);

  Settings settings_;
  Tally total_;
  std::vector<Class> classes_;
};

/// In pixels, and in doubles as pycocotools has them: an overlap may lie exactly on a threshold.
struct CocoBox {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

struct CocoTruth {
  int class_id = 0;
  CocoBox box{};
  double area = 0;  ///< Of the outline, if there is one.
  bool crowd = false;
};

struct CocoDetection {
  int class_id = 0;
  CocoBox box{};
  float score = 0;
};

/// The figures of pycocotools for boxes.
class CocoPrecision {
 public:
  /// The threshold to find hits with.
  static constexpr float kLeastScore = 0.001F;

  /// Suppresses and clips as `darknet detector valid` does.
  static std::vector<CocoDetection> detections(std::vector<ops::Hit> hits, Size image, float nms_distance_power);
  /// An example's labels. Difficult objects count as crowds do: for nothing.
  static std::vector<CocoTruth> truths(const Example& example);

  struct Figures {
    CocoFigures mean;
    std::vector<CocoFigures> classes;
    std::array<std::size_t, 3> truths_by_size{};
  };

  /// The masks have a bit for each range of areas and each threshold of overlap.
  struct Match {
    Ranking ranking;  ///< Its order counts within its image and class.
    int class_id = 0;
    std::uint64_t matched = 0;
    std::uint64_t ignored = 0;
  };

  /// All, small, medium and large.
  static constexpr std::size_t kAreaRanges = 4;

  explicit CocoPrecision(int classes) : classes_(classes) {}

  static std::vector<Match> match(std::span<const CocoTruth> truths, std::vector<CocoDetection> detections);
  /// Equal scores are ranked by `image`, which for pycocotools is the order of the images' ids.
  void add(std::size_t image, std::span<const CocoTruth> truths, std::span<const Match> matches);
  Figures figures(int threads);

 private:
  /// Nearly all detections match nothing at any threshold, and need no masks.
  struct Unmatched {
    Ranking ranking;
    std::array<bool, kAreaRanges> counts{};
  };

  struct Class {
    std::array<std::size_t, kAreaRanges> truths{};
    std::vector<Match> matched;
    std::vector<Unmatched> unmatched;

    CocoFigures figures();
  };

  std::vector<Class> classes_;
};

}  // namespace nightglass
