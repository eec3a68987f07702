#pragma once

#include <string>
#include <string_view>

#include "http.h"

namespace nightglass::serve {

struct Upload {
  std::string name = "image";  ///< A label for the answer, and never a path to open.
  std::string_view bytes{};
  Fields options{};
};

/// The picture that is the body, or the one file of a form. The result points into `request`.
Upload read_upload(const Request& request);

}  // namespace nightglass::serve
