#pragma once

#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/file.h"
#include "nightglass/image.h"

namespace nightglass {

/// The entries of a COCO file as they are written, as far as we read them.
struct CocoTables {
  /// Some tools write ids as text.
  using Id = std::variant<std::monostate, double, std::string>;

  struct Named {
    Id id{};
    std::string name{};    ///< An image's file, or a category's name.
    std::string parent{};  ///< A category's.
    Size size{};           ///< An image's.
  };

  struct Annotation {
    Id id{}, image_id{}, category_id{};
    std::vector<double> bbox{};  ///< If it has none, that of its outline.
    std::optional<double> area{};
    bool crowd = false;
  };

  /// Never holds the outlines, which are most of a file. Throws InputError.
  static CocoTables parse(const InputFile& file);

  std::deque<Named> images{}, categories{};
  std::deque<Annotation> annotations{};
};

}  // namespace nightglass
