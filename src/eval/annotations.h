#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dataset/dataset.h"
#include "eval/average_precision.h"

namespace nightglass {

struct AnnotatedImage {
  std::string file_name{};
  Size size{};
  std::vector<CocoTruth> truths{};
};

/// A COCO instances file, without its outlines.
struct Annotations {
  std::string file{};
  std::vector<AnnotatedImage> images{};  ///< By rising id.
  int classes = 0;                       ///< Class N is the Nth category.
};

/// Throws InputError if it is no such file; entries that are wrong are added to `problems`.
Annotations read_annotations(const std::filesystem::path& path, Problems& problems);

/// For each example, its place among the annotated images, going by the file's name. An example without a label file
/// gets its boxes from there. The places are fit for use if no error was added.
std::vector<std::size_t> join_annotations(Dataset& dataset, const Annotations& annotations, Problems& problems);

}  // namespace nightglass
