// Which kind of dataset a folder holds.

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "dataset/examples.h"
#include "dataset/labelled_folder.h"
#include "formats/image_list.h"
#include "formats/model_files.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool is_description(const fs::path& file) {
  const std::string extension = extension_of(file);
  if (extension == ".data") return head_has_any(file, {"train", "valid"});
  const std::string name = lower_case(file.filename().string());
  if (extension != ".yaml" && extension != ".yml" && !name.ends_with(".yaml.txt")) return false;
  // A model's own YAML has nc too, and many others have names of some kind.
  return name.starts_with("data.") || head_has_any(file, {"\nnames:"}) ||
         (head_has_any(file, {"names", "\nnc:"}) && head_has_any(file, {"\ntrain:", "\"train\":"}));
}

/// The data.yaml or .data file that stands for the folder, if any. One further down must have most images below it.
std::optional<fs::path> find_description(const fs::path& root, const Paths& files) {
  std::map<fs::path, Paths> by_folder;
  for (const fs::path& file : files) {
    if (is_description(file)) by_folder[file.parent_path()].push_back(file);
  }
  Paths choices;
  if (const auto own = by_folder.find(root); own != by_folder.end()) {
    choices = own->second;
  } else if (!by_folder.empty()) {
    std::size_t images = 0;
    std::size_t described = 0;
    std::set<fs::path> with_images;
    for (const fs::path& file : files) {
      if (!has_image_extension(file)) continue;
      ++images;
      fs::path above = file.parent_path();
      while (above != root && above.has_relative_path() && !by_folder.contains(above)) above = above.parent_path();
      if (!by_folder.contains(above)) continue;
      ++described;
      with_images.insert(above);
    }
    if (2 * described <= images) return std::nullopt;
    for (const fs::path& folder : with_images) std::ranges::copy(by_folder[folder], std::back_inserter(choices));
  }
  if (choices.size() > 1) {
    fail<InputError>("{}: has several files that describe a dataset: {}. Name one of them in place of the folder",
                     root.string(), list_choices(choices));
  }
  return choices.empty() ? std::nullopt : std::optional(choices[0]);
}

/// A folder such as images/val or valid/images has its class names in the dataset's folder above it.
void find_names_above(const fs::path& root, DatasetLayout& layout, Problems& problems) {
  std::error_code ignored;
  fs::path folder = fs::absolute(root, ignored).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const auto is_inner = [](const std::string& name) {
    return lower_case(name) == "images" || part_called(name) != kNoPart;
  };
  while (layout.names.empty() && is_inner(folder.filename().string())) {
    folder = folder.parent_path();
    const Paths files = files_in(folder);
    const auto is_yaml = [](const fs::path& file) { return extension_of(file) != ".data" && is_description(file); };
    if (std::ranges::count_if(files, is_yaml) == 1) {
      layout = yaml_classes(*std::ranges::find_if(files, is_yaml), problems);
      layout.source = root;
      layout.format.clear();
    }
    find_names(files, {}, layout, problems);
  }
}

/// The JSON files that may be COCO's: not those that some tools write for each image.
Paths json_files_of(const Paths& files, const Paths& images) {
  Paths json;
  std::ranges::copy_if(files, std::back_inserter(json),
                       [](const fs::path& file) { return extension_of(file) == ".json"; });
  if (json.empty()) return json;
  std::unordered_set<std::string> stems;
  for (const fs::path& image : images) stems.insert(image.stem().string());
  std::erase_if(json, [&](const fs::path& file) { return stems.contains(file.stem().string()); });
  return json;
}

/// A sentence to append, if one of the files seems to have labels in a format that we do not read.
std::string hint_of_other_format(const Paths& files) {
  for (const fs::path& file : files) {
    const std::string extension = extension_of(file);
    const char* what = nullptr;
    if (extension == ".csv") what = "a table";
    if (extension == ".tfrecord" || extension == ".record") what = "a TFRecord file";
    if (extension == ".json") what = head_has_any(file, {"\"shapes\""}) ? "LabelMe's JSON" : "JSON other than COCO's";
    if (std::error_code ignored; extension == ".json" && fs::file_size(file, ignored) == 0)
      return fmt::format(". {} is empty", file.string());
    if (extension == ".xml" && head_has_any(file, {"<annotations>"})) what = "CVAT's own XML";
    if (extension == ".txt" && head_has_any(file, {".jpg ", ".png "})) what = "a list with boxes in its lines";
    if (what == nullptr) continue;
    return fmt::format(". {} is {}, which is not read: export the labels as YOLO, COCO or VOC", file.string(), what);
  }
  return "";
}

}  // namespace

DatasetLayout folder_layout(const fs::path& folder, const DatasetRequest& request, Problems& problems) {
  const fs::path root = (folder / "x").parent_path();  // without a last slash, as the files' parents are
  const Paths files = files_of_dataset(root);

  DatasetLayout layout{root};
  if (const std::optional<fs::path> file = find_description(root, files)) {
    if (extension_of(*file) == ".data") return data_layout(*file, request, problems);
    layout = yaml_layout(*file, request, problems);
    if (!layout.is_empty()) return layout;
  }
  const Paths images = images_among(files);
  if (images.empty()) {
    const auto archive = std::ranges::find(files, ".zip", extension_of);
    std::string hint = archive != files.end() ? ". Unpack " + archive->string() : "";
    if (hint.empty() && is_local_model(root)) hint = ". It holds a model, so check the order of the arguments";
    fail<InputError>("{}: there are no images in this folder or below it; expected files such as .jpg or .png{}",
                     root.string(), hint);
  }

  const Paths json = json_files_of(files, images);
  const bool has_names_file = !layout.names.empty() || (!request.options.names.empty() && !request.own_names_win) ||
                              std::ranges::any_of(files, is_names_file);
  LabelledFolder labelled(root, files, images, /*voc_first=*/!has_names_file);
  // A COCO file can be chosen by naming it, so label files come first if they are as good.
  const bool covers_most = 2 * labelled.count() > images.size();
  if (covers_most && (has_names_file || labelled.is_voc())) {
    const auto is_coco = [](const fs::path& file) { return head_has_any(file, {"\"images\"", "\"annotations\""}); };
    if (const auto coco = std::ranges::find_if(json, is_coco); coco != json.end()) {
      problems.warning(
          "{}: has a label file for each image, and also {}. The label files are used; name that file to use it",
          root.string(), coco->string());
    }
  } else if (std::optional<DatasetLayout> coco = coco_layout(root, json, images, request, problems)) {
    if (covers_most) {
      problems.warning(
          "{}: has a label file for each image, and also {}. That is used, as it names the classes; give "
          "--names to use the label files",
          root.string(), coco->files.back().string());
    }
    return std::move(*coco);
  }
  const std::string hint = covers_most ? "" : hint_of_other_format(files);
  if (labelled.count() == 0) {
    fail<InputError>(
        "{}: has {}, and no labels for them. Expected a data.yaml, a .data file, a COCO file, or a .txt or .xml file "
        "of each image's name; for {} {}{}",
        root.string(), count_of(images.size(), "image"), images[0].string(), explain_missing_labels(images[0]), hint);
  }
  if (!hint.empty())
    problems.warning("{}: only {} of its {} images have labels{}", root.string(), labelled.count(), images.size(),
                     hint);
  find_names(files, request, layout, problems);
  if (layout.source == root && !labelled.is_voc()) find_names_above(root, layout, problems);
  std::move(labelled).fill(layout, problems);
  return layout;
}

}  // namespace nightglass
