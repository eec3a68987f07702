#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/problems.h"
#include "nightglass/image.h"

namespace nightglass {

struct CocoObject {
  int category = 0;             ///< A place in `CocoFile::categories`.
  std::array<double, 4> box{};  ///< Left, top, width and height, in pixels.
  double area = 0;              ///< Of the outline, if the file says.
  bool crowd = false;
};

struct CocoImage {
  std::string file_name{};
  Size size{};  ///< Zero if the file does not say.
  std::vector<CocoObject> objects{};

  bool has_size() const { return size.width > 0 && size.height > 0; }
};

struct CocoCategory {
  std::string id{};
  std::string name{};
  std::string parent{};
  bool has_boxes = false;
  std::size_t rank = 0;  ///< Of its id.
};

/// A COCO instances file, without its outlines.
struct CocoFile {
  std::filesystem::path path{};
  std::vector<CocoImage> images{};         ///< By rising id.
  std::vector<CocoCategory> categories{};  ///< As they are written.
};

/// Throws InputError if it is no such file. Entries that are wrong are added to `problems`.
CocoFile read_coco(const std::filesystem::path& path, Problems& problems);
/// The same, but none for JSON that lacks images, annotations or categories.
std::optional<CocoFile> read_if_coco(const std::filesystem::path& path, Problems& problems);

/// The class of each category, or kNoClass. Names decide. The order serves for the rest, unless names contradict it.
std::vector<int> match_categories(const CocoFile& coco, const std::vector<std::string>& names, Problems& problems);

/// Gives each object its category's class, and removes those that have none.
void renumber_objects(CocoFile& coco, std::span<const int> classes);

}  // namespace nightglass
