#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/darknet.h"

// Boxes as Darknet lists them: each once, with a score for every class.
namespace nightglass::compat {

using Names = std::span<const std::string>;

/// Those that have a score left after suppression, in Darknet's order.
std::vector<Candidate> apply_nms(std::vector<Candidate> candidates, const SuppressOptions& options);

void scale_to_pixels(std::span<Candidate> candidates, Size image);

/// "\t(left_x:  122   top_y:  222   width:  244   height:  295)"
std::string coordinates_text(const Box& box);

/// In quotes, and valid UTF-8 whatever the bytes.
std::string json_string(std::string_view text);
/// One image's object in the file of `-out`.
std::string frame_json(std::int64_t frame, const std::string& filename, std::span<const Candidate> boxes, Names names);

}  // namespace nightglass::compat
