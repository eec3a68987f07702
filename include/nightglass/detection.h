#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/export.h"

namespace nightglass {

/// A box in pixels of the source image. It is not clipped to the image.
struct Box {
  float left = 0;
  float top = 0;
  float width = 0;
  float height = 0;

  bool operator==(const Box&) const = default;
};

/// One class found in one box.
struct Detection {
  int class_id = 0;
  std::string name{};
  float score = 0;
  Box box{};

  bool operator==(const Detection&) const = default;
};

struct Classification {
  int class_id = 0;
  std::string name{};
  float score = 0;

  bool operator==(const Classification&) const = default;
};

/// Darknet's convention for a class that a model knows and its user does not want to see.
inline bool is_hidden(std::string_view class_name) {
  return class_name.starts_with("dont_show");
}

/// A box as Darknet gives it: centre and size, as fractions of the image.
struct CenterBox {
  float x = 0;
  float y = 0;
  float width = 0;
  float height = 0;
};

/// One object in a labelled image.
struct Truth {
  int class_id = 0;
  CenterBox box{};
};

/// A decoded box before suppression.
struct Candidate {
  CenterBox box{};
  float objectness = 0;
  std::vector<float> scores{};  ///< One for each class; 0 unless above the threshold.
};

struct SuppressOptions {
  float nms = 0.45F;  ///< The overlap above which a weaker box goes. 0 keeps all.
  /// Overlap is IoU - (d²/c²)^distance_power, as in `nms_kind=diounms`; 0 means plain IoU.
  /// `ModelInfo::nms_distance_power` has what the cfg asks for.
  float distance_power = 0;
  /// Rank by objectness and let any box suppress any other, in place of a pass for each class.
  bool class_blind = false;
};

/// Non-maximum suppression in place: the losers' scores become 0, and the order stays.
NIGHTGLASS_API void suppress(std::span<Candidate> candidates, const SuppressOptions& options = {});

}  // namespace nightglass
