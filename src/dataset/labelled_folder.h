#pragma once

#include <map>

#include "dataset/layout.h"

namespace nightglass {

/// A folder with a YOLO or Pascal VOC file for each image, and no file that describes it.
class LabelledFolder {
 public:
  /// `files` are all that are below `root`, and must outlive it. `voc_first` is for an image with both kinds of file.
  LabelledFolder(std::filesystem::path root, const std::vector<std::filesystem::path>& files,
                 const std::vector<std::filesystem::path>& images, bool voc_first);

  /// Of the images that have a label file.
  std::size_t count() const;
  bool is_voc() const;

  /// Divides the images by the lists or the folders that are called after splits.
  void fill(DatasetLayout& layout, Problems& problems) &&;

 private:
  using Folders = std::map<std::filesystem::path, std::vector<Example>>;

  void find_labels_elsewhere(bool voc_first);
  std::array<std::vector<std::filesystem::path>, 3> find_lists() const;
  bool fill_from_lists(DatasetLayout& layout, Problems& problems);
  void fill_from_folders(DatasetLayout& layout, Problems& problems);

  std::filesystem::path root_;
  const std::vector<std::filesystem::path>& files_;
  Folders labelled_;
  Folders unlabelled_;  // where no image has a label file
  Problems problems_;
};

}  // namespace nightglass
