#pragma once

#include <string>
#include <string_view>

#include "tensors.h"

namespace nightglass::serve {

/// The JSON part of a request to infer. Refuses what is not one, and says where.
InferRequest parse_infer_request(std::string_view text);

/// In quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// `write` gives the JSON of one item.
template <class Items, class Write>
std::string json_list(Items& items, const Write& write) {
  std::string list = "[";
  for (auto& item : items) {
    if (list.size() > 1) list += ',';
    list += write(item);
  }
  list += ']';
  return list;
}

inline std::string json_list(const Extents& shape) {
  return json_list(shape, [](std::int64_t extent) { return std::to_string(extent); });
}

}  // namespace nightglass::serve
