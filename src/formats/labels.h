#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/problems.h"
#include "nightglass/detection.h"

namespace nightglass {

/// Whether part of the box lies outside the image, by more than rounding explains.
bool is_over_edge(const CenterBox& box);

/// Where an image's labels may be, best first: beside it, then in each `labels` folder that matches an `images` or
/// `JPEGImages` folder of its path.
std::vector<std::filesystem::path> label_places(const std::filesystem::path& image);
/// The same for a Pascal VOC file, which may also be in an `Annotations` folder.
std::vector<std::filesystem::path> voc_places(const std::filesystem::path& image);

/// What a line of more than five numbers is. Darknet knows none.
struct LongRows {
  bool outlines = false;   ///< A class and the corners of a polygon or a turned box. It gives the box around them.
  bool keypoints = false;  ///< A class, a box, and points that are passed over.
};

/// The boxes of the lines that are right: each has a size and touches the image, and is not clipped. `classes` is 0 if
/// the number is not known.
std::vector<Truth> read_labels(const std::filesystem::path& path, int classes, Problems& problems, LongRows rows = {});

/// Whether any of the box is in the image.
bool touches_image(const CenterBox& box);

/// The classes whose label is a word of a classifier's image path: "cat" is in "cats/1.png" and not in "vacation".
/// Where several are, the name of the image's own folder wins, and "hot dog" beats "dog".
std::vector<int> classes_in_path(std::string_view path, std::span<const std::string> labels);

/// A finite number that is all of `text`, with a decimal point or a decimal comma.
std::optional<double> parse_decimal(std::string_view text);

}  // namespace nightglass
