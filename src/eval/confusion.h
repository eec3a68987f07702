#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "eval/average_precision.h"
#include "eval/top_list.h"

// Confusion matrices and the worst images. As for mAP, any thread may judge an image, and one adds the verdicts.
namespace nightglass {

/// Holds only the cells that are not 0, since there may be thousands of classes.
class ConfusionMatrix {
 public:
  void add(int labelled, int predicted) { ++counts_[{labelled, predicted}]; }
  /// Row by row.
  std::vector<ConfusionCell> cells() const;

 private:
  std::map<std::pair<int, int>, std::size_t> counts_;
};

inline constexpr std::size_t kWorstImages = 48;

/// A truth, a detection, or one of each. They are places in the image's truths and matches, or -1.
struct Pairing {
  Verdict verdict = Verdict::right;
  int truth = -1;
  int match = -1;
};

/// Gives each truth, and each detection above `threshold`, one verdict. What mAP takes as right is right. The other
/// detections, by falling score, take the free truth of another class that they overlap most, by more than `iou`.
std::vector<Pairing> judge(std::span<const Truth> truths, std::span<const DarknetMap::Match> matches, float threshold,
                           float iou);

LabelledBox as_labelled_box(const Truth& truth, Size image, std::span<const std::string> names);
Detection as_detection(const DarknetMap::Match& match, Size image, std::span<const std::string> names);

class DetectorErrors {
 public:
  /// The names must outlive this.
  explicit DetectorErrors(std::span<const std::string> names) : names_(names) {}

  /// The example has its size.
  void add(const Example& example, std::span<const DarknetMap::Match> matches, std::span<const Pairing> pairings);
  /// Sets `confusion` and `worst_images`.
  void fill(DetectorFigures& figures) const;

 private:
  std::span<const std::string> names_;
  ConfusionMatrix matrix_;
  TopList<WorstImage> worst_{kWorstImages};
};

class ClassifierErrors {
 public:
  /// The names must outlive this.
  explicit ClassifierErrors(std::span<const std::string> names) : names_(names) {}

  void add(const Example& example, int predicted, float score);
  /// Sets `confusion` and `worst_images`.
  void fill(ClassifierFigures& figures) const;

 private:
  std::span<const std::string> names_;
  ConfusionMatrix matrix_;
  TopList<MisclassifiedImage> worst_{kWorstImages};
};

}  // namespace nightglass
