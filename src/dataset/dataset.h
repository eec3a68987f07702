#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/data_file.h"
#include "formats/labels.h"
#include "formats/problems.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// What the images are labelled for.
struct Task {
  bool detector = true;
  int classes = 0;                    ///< 0 if nothing says.
  std::vector<std::string> names{};   ///< One for each class, or none.
  std::vector<std::string> labels{};  ///< For a classifier: the part of a path that stands for each class.
};

/// What a cfg says of the task.
struct NetworkClasses {
  bool detector = true;
  int classes = 0;    ///< 0 if the cfg is absent or broken.
  std::string cfg{};  ///< What messages call it.
};

/// Checks that the .data file, the names and the network agree. `names` replaces the .data file's unless it is empty.
Task read_task(const DataFile& data, const std::filesystem::path& names, const NetworkClasses& network,
               Problems& problems);

struct ListOptions {
  std::filesystem::path difficult{};  ///< A list in step with the images, whose labels are the difficult objects.
  bool needs_labels = true;           ///< False if the boxes may come from elsewhere.
  bool decodes = true;                ///< False if the caller decodes the images, and leaves out those that fail.
  int threads = 0;                    ///< 0 for all.
  ReadOptions read{};
  Progress progress{};
};

/// Reads a list file or a folder, decodes each image and reads its labels. It is fit for use if no error was added.
Split read_list(const DataFile& data, const std::filesystem::path& list, const Task& task, const ListOptions& options,
                Problems& problems);

// The problems that read_list reports, for a caller that decodes the images itself.
void report_unreadable(const std::filesystem::path& list, const Example& example, std::string_view why,
                       Problems& problems);
void report_no_usable_image(const Split& dataset, Problems& problems);

/// `given`, which may be beside the .data file, or else that file's `valid`. It need not exist.
std::filesystem::path validation_list(const DataFile& data, const std::filesystem::path& given);

/// The image's .txt label file, if it has one.
std::optional<std::filesystem::path> find_labels(const std::filesystem::path& image);

/// It has at least `task.classes` classes.
ListSummary summarize(const Split& dataset, const Task& task);

/// k-means over the dataset's box sizes, with 1 - IoU as the distance. Throws InputError if there are too few sizes.
Anchors cluster_boxes(const Split& dataset, int count, Size network, std::uint32_t seed);

}  // namespace nightglass
