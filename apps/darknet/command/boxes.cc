#include "command/boxes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

namespace nightglass::compat {

std::vector<Candidate> survivors(std::vector<Candidate> candidates, const SuppressOptions& options) {
  const auto has_no_score = [](const Candidate& candidate) { return !(std::ranges::max(candidate.scores) > 0); };
  std::erase_if(candidates, has_no_score);
  std::vector<Candidate> ordered;
  for (const std::size_t index : darknet_order(candidates)) ordered.push_back(std::move(candidates[index]));
  suppress(ordered, options);
  std::erase_if(ordered, has_no_score);
  return ordered;
}

std::string coordinates_text(const Box& box) {
  return fmt::format("\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})", std::round(box.left),
                     std::round(box.top), std::round(box.width), std::round(box.height));
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::size_t length = cli::printable_length(text);
    if (text[0] == '"' || text[0] == '\\') quoted += '\\';
    // A control character keeps its number, and so does a byte that is not UTF-8, as if it were Latin-1.
    if (length == 0 && text.size() > 1 && text[0] == '\xC2' && (text[1] & 0xE0) == 0x80) text.remove_prefix(1);
    quoted += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\u{:04x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return quoted + '"';
}

std::string json_number(float value) {
  return fmt::format("{:f}", std::isnan(value) ? 0 : std::clamp(value, -FLT_MAX, FLT_MAX));
}

std::string frame_json(std::int64_t frame, const std::string& filename, std::span<const Candidate> boxes, Names names) {
  std::string objects;
  for (const auto& [box, objectness, scores] : boxes) {
    for (std::size_t id = 0; id < scores.size(); ++id) {
      if (!(scores[id] > 0) || is_hidden(names[id])) continue;
      objects += fmt::format(
          R"({}  {{"class_id":{}, "name":{}, "relative_coordinates":{{"center_x":{}, "center_y":{}, "width":{}, )"
          R"("height":{}}}, "confidence":{}}})",
          objects.empty() ? "" : ", \n", id, json_string(names[id]), json_number(box.x), json_number(box.y),
          json_number(box.width), json_number(box.height), json_number(scores[id]));
    }
  }
  const std::string source = filename.empty() ? "" : fmt::format(" \"filename\":{}, \n", json_string(filename));
  return fmt::format("{{\n \"frame_id\":{}, \n{} \"objects\": [ \n{}\n ] \n}}", frame, source, objects);
}

}  // namespace nightglass::compat
