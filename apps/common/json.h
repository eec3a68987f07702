#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace nightglass::cli {

/// Keys stay in order, and numbers print with just the digits that tell one float from the next.
using Json =
    nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t, std::uint64_t, float>;

/// On one line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite become null.
inline std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Items, class Convert>
Json json_list(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(std::invoke(convert, item));
  return list;
}

}  // namespace nightglass::cli
