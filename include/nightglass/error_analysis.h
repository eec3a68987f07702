#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"

// Where a model fails. `evaluate` of nightglass/dataset.h finds all of this. Boxes are in pixels of the upright image.
namespace nightglass {

/// How the detections with a score above `threshold` do. A ratio of nothing is 0.
struct OperatingPoint {
  float threshold = 0;
  double precision = 0;
  double recall = 0;
  double f1 = 0;
};

/// A cell of a confusion matrix that is not 0. For a detector, the number of classes stands for the background.
struct ConfusionCell {
  int labelled = 0;
  int predicted = 0;
  std::size_t count = 0;

  bool operator==(const ConfusionCell&) const = default;
};

struct LabelledBox {
  int class_id = 0;
  std::string name{};
  Box box{};
};

enum class Verdict {
  confused,        ///< A label that was found as another class.
  missed,          ///< A label without a detection.
  false_positive,  ///< A detection without a label.
  right,
};

/// "confused", "missed", "false_positive" or "right".
NIGHTGLASS_API std::string verdict_name(Verdict verdict);

/// A label, a detection, or one of each that belong together.
struct JudgedBox {
  Verdict verdict = Verdict::right;
  std::optional<LabelledBox> label{};
  std::optional<Detection> detection{};
};

struct WorstImage {
  std::filesystem::path source{};
  Size size{};
  std::size_t right = 0;
  std::size_t missed = 0;
  std::size_t false_positives = 0;
  std::size_t confused = 0;
  std::vector<JudgedBox> boxes{};  ///< At most 500, in the order of `Verdict`.
};

enum class Suspicion {
  missing_label,  ///< A confident detection where nothing is labelled.
  wrong_class,    ///< A confident detection of another class, and none of the label's.
  loose_box,      ///< A confident detection of the label's class that overlaps it too little.
  duplicate,      ///< Two labels with nearly the same box.
  nothing_there,  ///< A label without a trace of a detection, in a class that the model seldom overlooks.
};

/// "missing_label", "wrong_class", "loose_box", "duplicate" or "nothing_there".
NIGHTGLASS_API std::string suspicion_name(Suspicion kind);

/// A likely mistake in the labels.
struct SuspectLabel {
  Suspicion kind = Suspicion::missing_label;
  std::filesystem::path source{};      ///< The image.
  std::filesystem::path label_file{};  ///< Empty if the image has none.
  std::optional<LabelledBox> label{};
  std::optional<Detection> detection{};
  std::optional<LabelledBox> twin{};  ///< Of a duplicate: the label that it repeats.
};

/// An image that a classifier got wrong.
struct MisclassifiedImage {
  std::filesystem::path source{};
  int class_id = 0;  ///< The labelled one.
  std::string name{};
  Classification predicted{};
};

}  // namespace nightglass
