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
};

/// `names` are the classes that its categories have to be matched with. Throws InputError if it is no such file;
/// entries that are wrong are added to `problems`.
Annotations read_annotations(const std::filesystem::path& path, const std::vector<std::string>& names,
                             Problems& problems);

/// For each example, its place among the annotated images, going by the file's name. The places are fit for use if no
/// error was added.
std::vector<std::size_t> join_annotations(const Split& dataset, const Annotations& annotations, Problems& problems);

/// An image's boxes as its label file would have them.
std::vector<Truth> as_labels(const AnnotatedImage& image, Size size);

}  // namespace nightglass
