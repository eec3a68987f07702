#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/inputs.h"

// Detections as files for labelling tools and for training. Boxes are clipped to their picture.
//
// A file is replaced only if nightglass wrote it and nobody has changed it since. Each folder has a hidden list of
// checksums for that.
namespace nightglass {

enum class LabelFormat { yolo, coco, voc };

/// "yolo", "coco" or "voc". Throws ArgumentError.
NIGHTGLASS_API LabelFormat parse_label_format(std::string_view name);

struct LabelledImage {
  std::filesystem::path file{};  ///< As COCO and VOC files name it.
  Size size{};
  std::span<const Detection> detections{};
};

/// One picture's labels. Without a format, the extension decides: .txt, .json or .xml. `names` are all classes', for
/// COCO. Throws OutputError if the file holds someone's own labels.
NIGHTGLASS_API void save_labels(const std::filesystem::path& path, const LabelledImage& image,
                                std::span<const std::string> names, std::optional<LabelFormat> format = {});

/// A folder for the labels of some inputs, laid out as they are. Any thread may call it.
class NIGHTGLASS_API LabelFolder {
 public:
  /// Makes the folder. Throws OutputError if its classes.txt or annotations.json is someone's own and would change.
  LabelFolder(const std::filesystem::path& folder, LabelFormat format, std::span<const Input> inputs,
              std::span<const std::string> names);
  ~LabelFolder();

  struct Written {
    std::filesystem::path path{};
    bool was_kept = false;  ///< The file holds other labels, such as a person's, and is unchanged.
  };

  /// For the image with this index among the inputs. Throws OutputError if another image has its label file.
  Written write(std::size_t index, Size size, std::span<const Detection> detections);
  /// For a frame of a video, which is saved too, since labels are of no use without it.
  Written write_frame(std::size_t index, const VideoFrame& frame);
  /// Writes COCO's one file.
  void finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace nightglass
