#pragma once

#include <array>

#include "dataset/coco_file.h"
#include "dataset/dataset.h"
#include "dataset/file_index.h"

// Which images and label files make a dataset, and which split each is in. No image is opened for that.
namespace nightglass {

/// The images that one folder, list or COCO file stands for.
struct Listing {
  std::filesystem::path path{};
  std::vector<Example> examples{};     ///< With `image`, `line` and `label_file`.
  std::vector<CocoImage> annotated{};  ///< In step with them, from a COCO file. Its categories are classes.
};

struct DatasetLayout {
  std::filesystem::path source{};  ///< The folder or file that settles it.
  std::string format{};
  std::vector<std::string> names{};  ///< Empty if nothing names the classes.
  std::filesystem::path names_file{};
  int classes = 0;  ///< Their number, if a file says that and no more.
  LongRows rows{.outlines = true};
  std::array<std::vector<Listing>, 3> splits{};
  std::vector<std::filesystem::path> files{};
  bool only_darknet_reads = false;  ///< `source` is a .data file, and nothing else is set.

  bool has(Part part) const { return !splits[part].empty(); }
  bool is_empty() const { return !has(kTrain) && !has(kValid) && !has(kTest); }
};

/// Throws InputError for what is ambiguous, and for what is no dataset.
DatasetLayout find_layout(const std::filesystem::path& path, const DatasetRequest& request, Problems& problems);

// One function for each kind of dataset.

DatasetLayout folder_layout(const std::filesystem::path& folder, const DatasetRequest& request, Problems& problems);
DatasetLayout yaml_layout(const std::filesystem::path& file, const DatasetRequest& request, Problems& problems);
/// Only what it says of the classes and the labels' rows, without any images.
DatasetLayout yaml_classes(const std::filesystem::path& file, Problems& problems);
/// For a .data file that was found in a folder. Its paths are mended if they come from another machine.
DatasetLayout data_layout(const std::filesystem::path& file, const DatasetRequest& request, Problems& problems);
/// With the lists of the other splits that lie beside it.
DatasetLayout list_layout(const std::filesystem::path& file, const DatasetRequest& request, Problems& problems);
/// With the files of the other splits that lie beside it.
DatasetLayout coco_layout(const std::filesystem::path& file, const DatasetRequest& request, Problems& problems);
/// None if no file is COCO's. `images` are all that are below `root`.
std::optional<DatasetLayout> coco_layout(const std::filesystem::path& root,
                                         std::span<const std::filesystem::path> json_files,
                                         const std::vector<std::filesystem::path>& images,
                                         const DatasetRequest& request, Problems& problems);

// What those share.

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);
/// The folder that the file is in, which for a bare name is ".".
std::filesystem::path folder_of(const std::filesystem::path& file);
/// The files directly in a folder, sorted, without hidden ones.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);
/// The files in and below a folder, without those of training runs: a run has lists, labels and images of its own.
std::vector<std::filesystem::path> files_of_dataset(const std::filesystem::path& root);
/// Those that are images, without the drawn copies that we write.
std::vector<std::filesystem::path> images_among(std::span<const std::filesystem::path> files);
/// Whether one of the texts is in the first 64 KiB of the file. "\nkey" finds a key at the start of any line. False if
/// the file cannot be read.
bool head_has_any(const std::filesystem::path& file, std::initializer_list<std::string_view> texts);
/// "a, b and 3 more"
std::string list_choices(std::span<const std::filesystem::path> paths);

/// Whether it is called like classes.txt or obj.names.
bool is_names_file(const std::filesystem::path& path);
/// Takes the names from the request, or else from the names files among `files`, unless the layout has its own.
void find_names(std::span<const std::filesystem::path> files, const DatasetRequest& request, DatasetLayout& layout,
                Problems& problems);
/// Reads `file` into the layout.
void take_names(const std::filesystem::path& file, DatasetLayout& layout, Problems& problems);

/// Gives each example the label file that is in one of the usual places: a .txt file, or else Pascal VOC's.
void attach_labels(std::span<Example> examples, bool voc_first = false);

/// The images of a folder or a list, with their label files. A list's entries are sought beside it and in `folders`.
Listing listing_of(const std::filesystem::path& path, std::span<const std::filesystem::path> folders,
                   Problems& problems);

}  // namespace nightglass
