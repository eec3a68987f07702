#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/dataset.h"
#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model.h"
#include "nightglass/tensor.h"

// Darknet's files and steps one at a time, for programs that put them together in their own way.
namespace nightglass {

struct CfgSection {
  std::string name{};                           ///< Never an alias.
  std::map<std::string, std::string> values{};  ///< With the defaults of the keys that are left out.
};

/// `[net]`, and then a section for each layer.
NIGHTGLASS_API std::vector<CfgSection> read_cfg_sections(const std::filesystem::path& cfg);

/// Writes the weights of the first `layers` layers, as a start for training: `darknet partial`.
NIGHTGLASS_API void write_backbone(const std::filesystem::path& cfg, const std::filesystem::path& weights, int layers,
                                   const std::filesystem::path& out);

/// What a .data file says. A path is empty if its key is absent, and need not exist.
struct DataEntries {
  std::vector<Problem> problems{};  ///< Warnings of ignored lines. For a missing file, a note with its key as the kind.
  std::optional<int> classes{};
  std::optional<int> top{};
  std::filesystem::path train{};
  std::filesystem::path valid{};
  std::filesystem::path names{};  ///< Or else `labels`.
  std::filesystem::path results{};
  std::filesystem::path map{};
  std::string eval{};
};

NIGHTGLASS_API DataEntries read_data_entries(const std::filesystem::path& data);

/// The lines of a names file, however many. `classes` settles whether blank ones count.
NIGHTGLASS_API std::vector<std::string> read_class_names(const std::filesystem::path& names, int classes);

/// The images of a list that the file `data` names, found as `evaluate` finds them. None is opened.
NIGHTGLASS_API std::vector<std::filesystem::path> read_listed_images(const std::filesystem::path& data,
                                                                     const std::filesystem::path& list);

/// The images in some lines of a list, such as one that was typed. None is opened.
NIGHTGLASS_API std::vector<std::filesystem::path> parse_listed_images(std::string_view lines);

/// The boxes in an image's label file, or nothing if it has no such file. An InputError lists its wrong lines.
NIGHTGLASS_API std::optional<std::vector<Truth>> read_truths(const std::filesystem::path& image);

/// The 1xCxHxW input that `Model::predict` makes of an image, for `forward` or for a Trainer.
NIGHTGLASS_API Tensor to_input(const ImageView& image, const Shape& input, bool letterbox = false,
                               Resize resize = Resize::darknet);

/// Intersection over union, as Darknet computes it.
NIGHTGLASS_API float iou(const CenterBox& a, const CenterBox& b);

/// The candidates' indices in the order that Darknet's suppression would leave them in, and that its files have.
/// Ask before `suppress`.
NIGHTGLASS_API std::vector<std::size_t> darknet_order(std::span<const Candidate> candidates, bool class_blind = false);

}  // namespace nightglass
