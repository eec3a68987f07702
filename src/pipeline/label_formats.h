#pragma once

#include <span>
#include <string>
#include <vector>

#include "nightglass/labels.h"

// The text of label files. Boxes are clipped, and those with nothing left are dropped, as are hidden classes.
namespace nightglass {

std::string yolo_text(const LabelledImage& image);
std::string voc_text(const LabelledImage& image);

/// A COCO instances file. A category's id is its class's number plus 1.
class CocoText {
 public:
  void add(const LabelledImage& image);
  std::string text(std::span<const std::string> names) const;

 private:
  std::string images_;
  std::string annotations_;
  std::size_t image_count_ = 0;
  std::size_t annotation_count_ = 0;
};

}  // namespace nightglass
