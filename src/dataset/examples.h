#pragma once

#include "base/function_ref.h"
#include "dataset/coco_file.h"
#include "dataset/dataset.h"
#include "formats/names.h"

// What all formats share: from an image's path and its labels' place to a checked Example.
namespace nightglass {

/// "train.txt:3", or the list alone for line 0.
std::string cite_entry(const std::filesystem::path& list, int line);
/// "tried a.txt and labels/a.txt"
std::string explain_missing_labels(const std::filesystem::path& image, bool voc = false);

/// The image's Pascal VOC file, if it has one.
std::optional<std::filesystem::path> find_voc(const std::filesystem::path& image);
bool is_voc_file(const std::filesystem::path& path);

/// Sets the example's size, unless it has one. Throws InputError.
Size decode_example(Example& example, const ReadOptions& read, Fingerprint* fingerprint = nullptr);

/// Reads label files of either kind, on any thread. `options` must outlive it.
class LabelReader {
 public:
  LabelReader(const Task& task, const ListOptions& options);

  /// Reads the example's `label_file`, or warns that it has none. Throws InputError if the labels need the
  /// image's size, and the image cannot be read.
  void read(const std::filesystem::path& list, Example& example, Problems& problems) const;

 private:
  ClassIndex classes_;
  const ListOptions& options_;
};

/// The example has been decoded unless `image` has a size, and the objects' categories are its classes.
void take_coco_boxes(const CocoImage& image, Example& example, Problems& problems);

/// Appends what `read` gives for 0 to `count` - 1, on several threads. An example without an image is left out.
void add_examples(Split& split, std::size_t count, const ListOptions& options, Problems& problems,
                  FunctionRef<Example(std::size_t, Fingerprint*, Problems&)> read);

/// What only a whole split shows. `problems` holds those of its examples, and no others.
void check_split(const Split& split, const Task& task, const ListOptions& options, Problems& problems);

}  // namespace nightglass
