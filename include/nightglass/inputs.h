#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/video.h"

// From what a user names to the files that it stands for, and to the names of their drawn copies.
namespace nightglass {

/// One image, video, camera or address.
struct Input {
  std::filesystem::path path{};
  InputKind kind = InputKind::other;
  std::exception_ptr failure{};    ///< Why a folder or a list gave nothing. It keeps its place among the others.
  std::filesystem::path folder{};  ///< The one whose search found it, if any.

  /// Without passwords.
  std::string name() const { return hide_passwords(path.string()); }
  bool is_image() const { return kind == InputKind::other; }
  /// It may never end.
  bool is_stream() const { return kind == InputKind::camera || kind == InputKind::address; }
};

struct InputList {
  std::vector<Input> inputs{};
  std::size_t drawn_left_out = 0;
};

/// Replaces each list file by its entries, and each folder by the images and then the videos in and below it.
///
/// Files that a DrawFolder wrote are left out of a folder, and so are those named singly in `draw_folder`, as a shell's
/// `*.jpg` names them. They are kept where there is nothing else.
NIGHTGLASS_API InputList list_inputs(std::span<const std::string> given, const std::filesystem::path& draw_folder = {});

/// A folder for the drawn copies of some inputs. Each has its input's name, with a number if that name is taken.
///
/// A copy carries a mark that says which input it was made from. It replaces an earlier copy of the same input, and no
/// other file. Several threads and several processes may write into one folder.
class NIGHTGLASS_API DrawFolder {
 public:
  /// Makes the folder. Throws OutputError.
  DrawFolder(const std::filesystem::path& folder, std::span<const Input> inputs);
  ~DrawFolder();

  /// Writes the copy of the input with this index, and returns its path.
  std::filesystem::path write(std::size_t index, const ImageView& drawn);

  struct Video {
    std::filesystem::path path;
    std::shared_ptr<const void> reservation;  ///< Of the name, until the writer is done.
    VideoWriter writer;
  };
  Video open_video(std::size_t index, Size size, double frame_rate);

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// A folder for a picture of each box: CLASS/STEM_N.jpg, where N counts an image's detections from 1. Crops have marks
/// and take numbered names as drawn copies do. Several threads and several processes may write into one folder.
class NIGHTGLASS_API CropFolder {
 public:
  /// Makes the folder. Throws OutputError.
  CropFolder(const std::filesystem::path& folder, std::span<const Input> inputs);
  ~CropFolder();

  /// For the input with this index, or a frame of it. Returns each detection's path: empty if it is outside the image.
  std::vector<std::filesystem::path> write(std::size_t index, const ImageView& image,
                                           std::span<const Detection> detections,
                                           std::optional<std::int64_t> frame = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace nightglass
