#include <algorithm>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "base/file.h"
#include "base/label_ledger.h"
#include "base/options.h"
#include "base/output.h"
#include "base/strings.h"
#include "formats/names.h"
#include "formats/text.h"
#include "media/drawn_mark.h"
#include "nightglass/labels.h"
#include "pipeline/label_formats.h"
#include "pipeline/output_names.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNamesFile = "classes.txt";  // where labelImg looks
constexpr const char* kCocoFile = "annotations.json";

[[noreturn]] void fail_own_labels(const fs::path& path) {
  fail<OutputError>("{}: has labels from a person or of another picture, so it is kept. Choose another output",
                    path.string());
}

/// With the links among its folders followed.
fs::path real_path(const fs::path& folder, const fs::path& name = {}) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(fs::absolute(folder.empty() ? "." : folder, ignored), ignored);
  return name.empty() ? real : real / name;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path way = path.lexically_relative(folder);
  return !way.empty() && *way.begin() != "..";
}

/// Each image's path as the label folder mirrors it: from that folder if the image is in it, and else from the folder
/// that was searched. If that confuses images, paths start at the last folder that all have in common.
std::vector<fs::path> mirrored_names(std::span<const Input> inputs, const fs::path& label_folder) {
  const fs::path home = real_path(label_folder);
  std::vector<fs::path> names(inputs.size());
  std::map<std::size_t, fs::path> outside;
  std::map<fs::path, fs::path> folders_by_stem;
  std::optional<fs::path> common;
  bool is_confused = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    if (!input.is_image() || input.failure) continue;
    const fs::path real = real_path(input.path.parent_path(), input.path.filename());
    if (is_within(real, home)) {
      names[i] = real.lexically_relative(home);
    } else {
      names[i] = input.folder.empty() ? input.path.filename() : input.path.lexically_relative(input.folder);
      outside[i] = real;
      if (!common) common = real.parent_path();
      while (common->has_relative_path() && !is_within(real, *common)) common = common->parent_path();
    }
    const auto first = folders_by_stem.try_emplace(fs::path(names[i]).replace_extension(), real.parent_path()).first;
    is_confused |= first->second != real.parent_path();
  }
  for (const auto& [i, real] : outside) {
    if (is_confused) names[i] = is_within(real, *common) ? real.lexically_relative(*common) : real.relative_path();
  }
  return names;
}

}  // namespace

LabelFormat parse_label_format(std::string_view name) {
  const std::string word = lower_case(name);
  if (word == "yolo") return LabelFormat::yolo;
  if (word == "coco") return LabelFormat::coco;
  if (word == "voc") return LabelFormat::voc;
  fail<ArgumentError>("the label format is {}; expected yolo, coco or voc", excerpt(name));
}

void save_labels(const fs::path& path, const LabelledImage& image, std::span<const std::string> names,
                 std::optional<LabelFormat> format) {
  at_boundary([&] {
    check_size(image.size);
    const std::string extension = lower_case(path.extension().string());
    if (!format && extension != ".txt" && extension != ".json" && extension != ".xml") {
      fail<ArgumentError>("{}: expected a format, or a name that ends in .txt (YOLO), .json (COCO) or .xml (VOC)",
                          path.string());
    }
    std::string text;
    if (format ? format == LabelFormat::coco : extension == ".json") {
      CocoText coco;
      coco.add(image);
      text = coco.text(names);
    } else {
      text = (format ? format == LabelFormat::voc : extension == ".xml") ? voc_text(image) : yolo_text(image);
    }
    if (path.has_parent_path()) make_folder(path.parent_path());
    if (!LabelLedger().write(path, text)) fail_own_labels(path);
  });
}

class LabelFolder::State {
 public:
  State(fs::path folder, LabelFormat format, std::span<const Input> inputs, std::span<const std::string> names)
      : folder_(std::move(folder)),
        format_(format),
        inputs_(inputs.begin(), inputs.end()),
        class_names_(names.begin(), names.end()),
        stems_(unique_stems(inputs)),
        image_names_(mirrored_names(inputs, folder_)) {
    make_folder(folder_);
    for (const Input& input : inputs_) protected_.add(input.path);
    if (format_ == LabelFormat::coco && !ledger_.is_free(folder_ / kCocoFile)) fail_own_labels(folder_ / kCocoFile);
    if (format_ == LabelFormat::yolo) write_class_names();
  }

  Written write(std::size_t index, Size size, std::span<const Detection> detections) {
    const fs::path& image = inputs_.at(index).path;
    const LabelledImage labelled{image_names_[index], size, detections};
    const std::string owner = drawn_mark(image, folder_);
    const std::lock_guard lock(mutex_);
    const fs::path key = format_ == LabelFormat::coco ? labelled.file : path_for(labelled);
    const auto [first, is_new] = owners_.try_emplace(key, owner, image);
    if (first->second.first != owner) {
      fail<OutputError>("{}: its labels would replace {} in {}. Rename the picture", image.string(),
                        first->second.second.string(), path_for(labelled).string());
    }
    return is_new || format_ != LabelFormat::coco ? store(labelled, owner) : Written{path_for(labelled)};
  }

  Written write_frame(std::size_t index, const VideoFrame& frame) {
    const fs::path first = folder_ / fmt::format("{}_{:06}.jpg", stems_.at(index), frame.index);
    const fs::path picture = write_part(frame.image, inputs_[index], first);
    const std::lock_guard lock(mutex_);
    return store({picture.filename(), {frame.image.width(), frame.image.height()}, frame.detections},
                 drawn_mark(picture, folder_));
  }

  void finish() {
    const std::lock_guard lock(mutex_);
    if (format_ != LabelFormat::coco || !has_images_) return;
    if (!ledger_.write(folder_ / kCocoFile, coco_.text(class_names_))) fail_own_labels(folder_ / kCocoFile);
  }

 private:
  /// Labels that are there already have the numbers of the classes.txt that is there.
  void write_class_names() {
    const fs::path path = folder_ / kNamesFile;
    owners_.try_emplace(path, "", "the names of the classes");
    if (ledger_.write(path, join(class_names_, "\n") + "\n")) return;
    std::vector<std::string> warnings;
    const std::vector<std::string> theirs = read_names(InputFile::open(path), class_names_.size(), warnings);
    if (theirs.size() >= class_names_.size() && std::equal(class_names_.begin(), class_names_.end(), theirs.begin()))
      return;
    fail<OutputError>(
        "{}: has other classes than the model, so the labels' numbers would be wrong. Choose another folder",
        path.string());
  }

  fs::path path_for(const LabelledImage& image) const {
    if (format_ == LabelFormat::coco) return folder_ / kCocoFile;
    return (folder_ / image.file).replace_extension(format_ == LabelFormat::voc ? ".xml" : ".txt");
  }

  Written store(const LabelledImage& image, const std::string& owner) {
    const fs::path path = path_for(image);
    has_images_ = true;
    if (format_ == LabelFormat::coco) {
      coco_.add(image);
      return {path};
    }
    make_folder(path.parent_path());
    return {path, !ledger_.write(path, format_ == LabelFormat::voc ? voc_text(image) : yolo_text(image), owner)};
  }

  const fs::path folder_;
  const LabelFormat format_;
  const std::vector<Input> inputs_;
  const std::vector<std::string> class_names_;
  const std::vector<std::string> stems_;
  const std::vector<fs::path> image_names_;
  ProtectedInputs protected_;
  std::mutex mutex_;
  std::map<fs::path, std::pair<std::string, fs::path>> owners_;  // the mark and the path of each label file's image
  LabelLedger ledger_;
  CocoText coco_;
  bool has_images_ = false;
};

LabelFolder::LabelFolder(const fs::path& folder, LabelFormat format, std::span<const Input> inputs,
                         std::span<const std::string> names)
    : state_(at_boundary([&] { return std::make_unique<State>(folder, format, inputs, names); })) {}

LabelFolder::~LabelFolder() = default;

LabelFolder::Written LabelFolder::write(std::size_t index, Size size, std::span<const Detection> detections) {
  return at_boundary([&] { return state_->write(index, size, detections); });
}

LabelFolder::Written LabelFolder::write_frame(std::size_t index, const VideoFrame& frame) {
  return at_boundary([&] { return state_->write_frame(index, frame); });
}

void LabelFolder::finish() {
  at_boundary([&] { state_->finish(); });
}

}  // namespace nightglass
