#pragma once

#include <string_view>

namespace nightglass {

/// One of the things that a failed download leaves, such as a web page or a Git LFS pointer.
struct WrongFileType {
  std::string_view start;  ///< In lower case.
  std::string_view what;
  std::string_view remedy;
};

/// By a file's first bytes. Null if it is none.
const WrongFileType* find_wrong_file_type(std::string_view head);

}  // namespace nightglass
