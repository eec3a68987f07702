#include "command/boxes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "console.h"

namespace nightglass::compat {

std::vector<Candidate> apply_nms(std::vector<Candidate> candidates, const SuppressOptions& options) {
  const auto has_no_score = [](const Candidate& candidate) { return !(std::ranges::max(candidate.scores) > 0); };
  std::erase_if(candidates, has_no_score);
  std::vector<Candidate> ordered;
  for (const std::size_t index : darknet_order(candidates)) ordered.push_back(std::move(candidates[index]));
  suppress(ordered, options);
  std::erase_if(ordered, has_no_score);
  return ordered;
}

void scale_to_pixels(std::span<Candidate> candidates, Size image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  for (auto& [box, objectness, scores] : candidates) {
    box = {box.x * width, box.y * height, box.width * width, box.height * height};
  }
}

std::string coordinates_text(const Box& box) {
  return fmt::format("\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})", std::round(box.left),
                     std::round(box.top), std::round(box.width), std::round(box.height));
}

std::string json_string(std::string_view text) {
  // JSON allows some control characters as they are, and those could steer a terminal.
  const bool escapes_all = cli::printable(text) != text;
  return nlohmann::json(text).dump(-1, ' ', escapes_all, nlohmann::json::error_handler_t::replace);
}

std::string frame_json(std::int64_t frame, const std::string& filename, std::span<const Candidate> boxes, Names names) {
  // JSON has no infinity, which a box of a badly trained model may have.
  const auto finite = [](float value) { return std::isnan(value) ? 0 : std::clamp(value, -FLT_MAX, FLT_MAX); };
  std::string objects;
  for (const auto& [box, objectness, scores] : boxes) {
    for (std::size_t id = 0; id < scores.size(); ++id) {
      if (!(scores[id] > 0) || is_hidden(names[id])) continue;
      objects += fmt::format(
          R"({}  {{"class_id":{}, "name":{}, "relative_coordinates":{{"center_x":{:f}, "center_y":{:f}, "width":{:f}, )"
          R"("height":{:f}}}, "confidence":{:f}}})",
          objects.empty() ? "" : ", \n", id, json_string(names[id]), finite(box.x), finite(box.y), finite(box.width),
          finite(box.height), finite(scores[id]));
    }
  }
  const std::string source = filename.empty() ? "" : fmt::format(" \"filename\":{}, \n", json_string(filename));
  return fmt::format("{{\n \"frame_id\":{}, \n{} \"objects\": [ \n{}\n ] \n}}", frame, source, objects);
}

}  // namespace nightglass::compat
