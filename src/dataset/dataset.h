#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/output.h"
#include "dataset/copies.h"
#include "dataset/split_record.h"
#include "formats/data_file.h"
#include "formats/labels.h"
#include "formats/problems.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// Whether `path` is to be read as Darknet's .data file. A folder is not, even if it holds one.
bool is_data_file(const std::filesystem::path& path);

/// What a caller needs of a dataset, where that is less than `Dataset::read` gives.
struct DatasetRequest {
  DatasetOptions options{};
  bool own_names_win = false;  ///< `options.names` serves only if the dataset has none.
  /// "train", "valid" or "test": the others may stay empty. "scored" stands for the one that `scored_split` gives.
  /// With "all", none is held out.
  std::string split{};
  std::filesystem::path list{};  ///< Images that take the place of all of the dataset's, as `valid`.
  /// Of the model to be measured. If the dataset has no split, `valid` is then all that the model was not trained on.
  const SplitRecord* record = nullptr;
  /// False if the caller decodes the images, leaves out those that fail, and calls `check_stated_size`: an example's
  /// size is then the one that its labels state, if any. Holding out decodes them all the same.
  bool decodes = true;
};

/// It is fit for use if no error was added, and its `problems` are left empty.
Dataset read_dataset(const std::filesystem::path& path, const DatasetRequest& request, Problems& problems);

/// The split that a model is measured on unless another is asked for: "valid", or that of a file that was named.
std::string scored_split(const Dataset& dataset);

/// The places of the examples in the order of their file names, which makes a training the same in every format.
std::vector<std::size_t> order_by_name(const Split& split);

/// Sorts the examples so, and with them a value for each.
template <class T>
void sort_by_name(Split& split, std::vector<T>& values) {
  const std::vector<std::size_t> order = order_by_name(split);
  const auto reorder = [&](auto& items) {
    auto unsorted = std::exchange(items, {});
    items.reserve(order.size());
    for (const std::size_t i : order) items.push_back(std::move(unsorted[i]));
  };
  reorder(split.examples);
  reorder(values);
}

/// Throws ArgumentError if a names file is given for a dataset that has been read.
void reject_late_names(const Dataset& dataset, const std::filesystem::path& names);

/// Adds all its images and files.
void protect(const Dataset& dataset, ProtectedInputs& inputs);

/// What the images are labelled for.
struct Task {
  bool detector = true;
  int classes = 0;                    ///< 0 if nothing says.
  std::vector<std::string> names{};   ///< One for each class, or none.
  std::vector<std::string> labels{};  ///< For a classifier: the part of a path that stands for each class.
};

Task task_of(const Dataset& dataset);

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
  LongRows rows{};
  bool voc = false;  ///< The other images have Pascal VOC files, so one without labels lacks that.
  std::vector<Fingerprint>* fingerprints = nullptr;  ///< Gets one for each example, if the images are decoded.
};

/// Reads a list file or a folder, decodes each image and reads its labels. It is fit for use if no error was added.
Split read_list(const DataFile& data, const std::filesystem::path& list, const Task& task, const ListOptions& options,
                Problems& problems);

// The problems that read_list reports, for a caller that decodes the images itself.
void report_unreadable(const std::filesystem::path& list, const Example& example, std::string_view why,
                       Problems& problems);
void report_no_usable_image(const Split& split, Problems& problems);
/// Compares the size that the example's labels state with the upright image's. Either may be zero.
void check_stated_size(const Example& example, Size stated, Size image, Problems& problems);

/// `given`, which may be beside the .data file, or else that file's `valid`. It need not exist.
std::filesystem::path validation_list(const DataFile& data, const std::filesystem::path& given);

/// The image's .txt label file, if it has one.
std::optional<std::filesystem::path> find_labels(const std::filesystem::path& image);

/// It has at least `task.classes` classes.
ListSummary summarize(const Split& dataset, const Task& task);

/// k-means over the dataset's box sizes, with 1 - IoU as the distance. Throws InputError if there are too few sizes.
Anchors cluster_boxes(const Split& dataset, int count, Size network, std::uint32_t seed);

}  // namespace nightglass
