#include "train/darknet_dataset.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "base/strings.h"
#include "formats/model_files.h"
#include "media/codecs.h"
#include "media/image_file.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// The endings that Darknet replaces by .txt, of the formats that all its builds can read.
constexpr std::array kDarknetEndings{".jpg"sv, ".jpeg"sv, ".png"sv, ".bmp"sv, ".JPG"sv, ".JPEG"sv, ".PNG"sv, ".BMP"sv};
/// In these folders Darknet looks for no label beside the picture.
constexpr std::array kRewrittenFolders{"/JPEGImages/"sv, "/images/train2014/"sv, "/images/val2014/"sv,
                                       "/images/train2017/"sv, "/images/val2017/"sv};

constexpr int kNoNumberedWeights = 1'000'000;

/// How Darknet can be given one picture.
struct Placement {
  enum class Kind : std::uint8_t { in_place, linked, converted };

  Kind kind = Kind::converted;
  std::string_view ending = ".png";  ///< For the link or the copy.
};

/// Darknet's builds disagree on EXIF's orientation, so only upright pictures are the same to all.
Placement placement_of_pixels(const fs::path& image) {
  constexpr std::size_t kHeadBytes = 1 << 17;
  const std::string head = InputFile::open(image).head(kHeadBytes);
  const auto linked_if = [](bool upright, std::string_view ending) {
    return Placement{upright ? Placement::Kind::linked : Placement::Kind::converted, ending};
  };
  if (head.starts_with("\xff\xd8")) {
    const std::string_view exif = std::string_view(head).substr(std::min(head.find(kExifSignature), head.size()));
    return linked_if(exif_orientation({reinterpret_cast<const std::uint8_t*>(exif.data()), exif.size()}) <= kUpright,
                     ".jpg");
  }
  if (head.starts_with("\x89PNG")) return linked_if(head.find("eXIf") == head.npos, ".png");
  return head.starts_with("BM") ? linked_if(true, ".bmp") : Placement{};
}

/// The boxes as Darknet takes them: it drops those whose centre is outside the picture, or that are larger than it.
std::vector<Truth> within_picture(std::vector<Truth> truths) {
  const auto clip = [](float& centre, float& size) {
    if (centre > 0 && centre <= 1 && size <= 1) return;
    const float low = std::max(centre - size / 2, 0.F);
    const float high = std::min(centre + size / 2, 1.F);
    centre = (low + high) / 2;
    size = high - low;
  };
  for (Truth& truth : truths) {
    clip(truth.box.x, truth.box.width);
    clip(truth.box.y, truth.box.height);
  }
  return truths;
}

std::string label_file_text(const Example& example) {
  std::string text;
  for (const auto& [class_id, box] : within_picture(example.truths))
    text += fmt::format("{} {} {} {} {}\n", class_id, box.x, box.y, box.width, box.height);
  return text;
}

/// Whether Darknet would find the example's label file, and read just its boxes there.
bool has_darknet_labels(const Example& example, const std::string& path) {
  const auto is_in_path = [&](std::string_view part) { return path.find(part) != path.npos; };
  // It replaces an ending only where that first occurs.
  const auto ends_path = [&](std::string_view ending) {
    return path.ends_with(ending) && path.find(ending) == path.size() - ending.size();
  };
  if (is_in_path("\n") || is_in_path("\r") || std::ranges::any_of(kRewrittenFolders, is_in_path) ||
      std::ranges::none_of(kDarknetEndings, ends_path))
    return false;
  const std::optional<std::string> text = read_if_present(fs::path(example.image).replace_extension(".txt"));
  if (!text) return false;

  std::istringstream found(*text);
  found.imbue(std::locale::classic());
  for (const auto& [class_id, box] : within_picture(example.truths)) {
    int number = 0;
    if (!(found >> number) || number != class_id) return false;
    for (const float wanted : {box.x, box.y, box.width, box.height}) {
      constexpr float kRounding = 1e-6F;
      if (float value = 0; !(found >> value) || std::abs(value - wanted) > kRounding) return false;
    }
  }
  return (found >> std::ws).eof();
}

/// The picture's own, unless Darknet would stumble over it or `taken` has it.
std::string free_stem(const fs::path& image, std::set<std::string>& taken) {
  std::string stem = image.stem().string();
  std::ranges::replace_if(stem, [](char c) { return c == '\n' || c == '\r' || c == '\\'; }, '_');
  for (const std::string_view ending : kDarknetEndings)
    stem = replace_all(stem, ending, fmt::format("_{}", ending.substr(1)));
  while (!taken.insert(lower_case(stem)).second) stem += fmt::format("_{}", taken.size());
  return stem;
}

/// Returns the number of pictures that are not listed in place.
std::size_t add_split(const Split& split, const std::string& key, const fs::path& folder, int threads,
                      PreparedFiles& files) {
  const auto whole_path = [&](std::size_t i) { return fs::absolute(split.examples[i].image); };
  std::vector<Placement> placements(split.examples.size());
  for_each_index(placements.size(), threads, {}, [&](std::size_t i) {
    placements[i] = placement_of_pixels(split.examples[i].image);
    if (placements[i].kind == Placement::Kind::linked &&
        has_darknet_labels(split.examples[i], whole_path(i).generic_string()))
      placements[i].kind = Placement::Kind::in_place;
  });

  std::string list;
  std::set<std::string> stems;
  for (std::size_t i = 0; i < placements.size(); ++i) {
    if (placements[i].kind == Placement::Kind::in_place) {
      list += whole_path(i).generic_string() + "\n";
      continue;
    }
    const fs::path stem = fs::path(fmt::format("{}_dataset", kPreparedName)) / key / free_stem(whole_path(i), stems);
    const fs::path name = fs::path(stem) += placements[i].ending;
    list += (folder / name).generic_string() + "\n";
    files.add(fs::path(stem) += ".txt", label_file_text(split.examples[i]));
    if (placements[i].kind == Placement::Kind::linked) {
      files.add_link(name, whole_path(i));
      continue;
    }
    files.add_made(name, [&split, i, name] {
      const std::vector<std::uint8_t> bytes = encode_image(split.image(i), name);
      return std::string(bytes.begin(), bytes.end());
    });
  }
  files.add(fmt::format("{}_{}.txt", kPreparedName, key), std::move(list));
  return stems.size();
}

}  // namespace

void add_darknet_dataset(const Dataset& dataset, const fs::path& folder, int save_period, int threads,
                         PreparedFiles& files, Problems& problems) {
  const fs::path whole = fs::weakly_canonical(fs::absolute(folder));
  const std::size_t moved = add_split(dataset.train, "train", whole, threads, files) +
                            add_split(dataset.valid, "valid", whole, threads, files);
  if (moved > 0) {
    problems.note("{}: has links to {}, or copies, with the labels beside them as Darknet needs",
                  (folder / fmt::format("{}_dataset", kPreparedName)).string(), count_of(moved, "picture"));
  }

  std::string names;
  for (const std::string& name : dataset.names) names += replace_all(replace_all(name, "\n", " "), "\r", " ") + "\n";
  files.add(fmt::format("{}.names", kPreparedName), std::move(names));

  // Darknet removes the blanks from a .data file's lines. It can then be run only from within the folder.
  const std::string base = whole.string().find_first_of(" \t\n\r") == std::string::npos ? whole.generic_string() : "";
  files.add(fmt::format("{}.data", kPreparedName),
            fmt::format("classes={0}\ntrain={1}_train.txt\nvalid={1}_valid.txt\nnames={1}.names\nbackup={2}\n"
                        "savelast={3}\nsaveweights={4}\n",
                        dataset.names.size(), (fs::path(base) / kPreparedName).generic_string(),
                        base.empty() ? "." : base, save_period, kNoNumberedWeights));
}

}  // namespace nightglass
