#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dataset/dataset.h"

// The two measures of a detector. Each is told of images by their place, from any threads and in any order, and keeps
// a few bytes for each detection. The figures do not depend on that order.
namespace nightglass {

/// The best precision at this recall or a higher one, or 0 if it is never reached.
double precision_at(std::span<const CurvePoint> curve, double recall);

/// The figures of `darknet detector map`.
class DarknetMap {
 public:
  /// Decode with this.
  static constexpr float kLeastScore = 0.005F;

  struct Settings {
    int classes = 0;
    float nms_distance_power = 0;
    float iou = 0.5F;
    float threshold = 0.25F;
    int points = 0;
  };

  DarknetMap(std::size_t images, const Settings& settings);

  /// `candidates` have not been suppressed.
  void add(std::size_t image, const Example& example, std::vector<Candidate> candidates);
  /// All but COCO's.
  DetectorFigures figures() const;

 private:
  struct Outcome {
    float score = 0;
    int class_id = 0;
    float iou = 0;
    bool best_claim = false;   ///< No better detection has its truth, which is what AP asks.
    bool first_claim = false;  ///< No earlier one has, which is what the counts ask.
  };

  struct Record {
    std::vector<Outcome> outcomes;
    std::vector<int> truth_classes;
  };

  Settings settings_;
  std::vector<Record> records_;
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
  /// Decode with this.
  static constexpr float kLeastScore = 0.001F;

  /// Suppresses and clips as `darknet detector valid` does.
  static std::vector<CocoDetection> detections(std::vector<Candidate> candidates, Size image, float nms_distance_power);
  /// An example's labels. Difficult objects count as crowds do: for nothing.
  static std::vector<CocoTruth> truths(const Example& example);

  struct Figures {
    CocoFigures mean;
    std::vector<CocoFigures> classes;
  };

  CocoPrecision(std::size_t images, int classes);

  /// Equal scores are ranked by `order`, which for pycocotools is that of the images' ids.
  void add(std::size_t image, std::size_t order, std::span<const CocoTruth> truths,
           std::vector<CocoDetection> detections);
  Figures figures() const;

  /// The masks have a bit for each range of areas and each threshold of overlap.
  struct Outcome {
    float score = 0;
    int class_id = 0;
    int rank = 0;  ///< In its image and class.
    std::uint64_t matched = 0;
    std::uint64_t ignored = 0;
  };

 private:
  struct Record {
    std::size_t order = 0;
    std::vector<Outcome> outcomes;
    std::vector<CocoTruth> truths;
  };

  int classes_;
  std::vector<Record> records_;
};

}  // namespace nightglass
