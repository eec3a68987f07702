// detector valid: the files that each benchmark's own scorer reads.

#include <algorithm>
#include <map>
#include <memory>

#include "base/errors.h"
#include "base/file.h"
#include "command/boxes.h"
#include "command/image_loop.h"
#include "command/inputs.h"
#include "command/messages.h"
#include "command/outputs.h"

namespace nightglass::compat {
namespace {

namespace fs = std::filesystem;

/// One class in one box, in pixels and clipped to the image.
struct Entry {
  int class_id = 0;
  float score = 0;
  float left = 0, top = 0, right = 0, bottom = 0;
};

using Entries = std::span<const Entry>;

struct Format {
  /// How the files refer to an image. `index` is its place in the list.
  std::function<std::string(const fs::path& image, std::size_t index)> id;
  std::function<void(const std::string& id, Entries)> add;
  std::function<void()> commit = [] {};
  int origin = 0;  ///< The number of the first row and column.
};

/// `origin` is where counting starts. The far edges stay at the size all the same.
std::vector<Entry> entries_of(std::span<const Candidate> boxes, Size image, int origin) {
  const auto from = [&](float centre, float extent) {
    return std::max(static_cast<float>(centre - extent / 2. + origin), static_cast<float>(origin));
  };
  const auto to = [&](float centre, float extent, int size) {
    return std::min(static_cast<float>(centre + extent / 2. + origin), static_cast<float>(size));
  };
  std::vector<Entry> entries;
  for (const auto& [box, objectness, scores] : boxes) {
    for (int id = 0; id < std::ssize(scores); ++id) {
      if (!(scores[id] > 0)) continue;
      entries.push_back({id, scores[id], from(box.x, box.width), from(box.y, box.height),
                         to(box.x, box.width, image.width), to(box.y, box.height, image.height)});
    }
  }
  return entries;
}

std::string corners(const Entry& entry, std::string_view separator) {
  return fmt::format("{1:f}{0}{2:f}{0}{3:f}{0}{4:f}", separator, entry.left, entry.top, entry.right, entry.bottom);
}

std::string stem_of(const fs::path& image, std::size_t /*index*/) {
  return image.stem().string();
}

/// Many text files that grow in turn, with bounded memory and two open files. What does not fit in memory waits in one
/// temporary file.
class SpooledFiles {
 public:
  explicit SpooledFiles(const fs::path& beside) : spool_(beside) {}

  void add_file(const fs::path& path) {
    require_not_input(path);
    files_[path];
  }

  void append(const fs::path& path, std::string_view text) {
    constexpr std::size_t kMaxBuffered = 16 << 20;
    files_.at(path).buffer += text;
    buffered_ += text.size();
    if (buffered_ > kMaxBuffered) spill();
  }

  void commit() {
    const InputFile spool = InputFile::open(spool_.temporary_path());
    for (const auto& [path, file] : files_) {
      OutputFile out(path);
      for (const auto& [offset, size] : file.chunks) out.append(spool.slice(offset, size));
      out.append(file.buffer);
      out.commit();
    }
  }

 private:
  struct File {
    std::vector<std::pair<std::uint64_t, std::size_t>> chunks;  ///< Offsets and sizes in the spool.
    std::string buffer;
  };

  void spill() {
    for (auto& [path, file] : files_) {
      if (file.buffer.empty()) continue;
      file.chunks.emplace_back(spooled_, file.buffer.size());
      spooled_ += file.buffer.size();
      spool_.append(file.buffer);
      std::string().swap(file.buffer);
    }
    buffered_ = 0;
  }

  OutputFile spool_;  // never committed, so it leaves no trace
  std::map<fs::path, File> files_;
  std::uint64_t spooled_ = 0;
  std::size_t buffered_ = 0;
};

Format voc_format(const std::string& stem, Names names) {
  const auto files = std::make_shared<SpooledFiles>(stem + ".spool");
  std::vector<fs::path> paths;
  std::map<fs::path, std::string> owners;  // classes of one name share a file
  for (const std::string& name : names) {
    std::string safe = name;
    // On any system, so that no name leads out of the folder.
    std::ranges::replace_if(safe, [](unsigned char c) { return c < ' ' || c == '/' || c == '\\' || c == ':'; }, '_');
    const fs::path& path = paths.emplace_back(stem + safe + ".txt");
    if (const std::string& owner = owners.try_emplace(path, name).first->second; owner != name) {
      fail<InputError>(R"(the classes "{}" and "{}" would share {}. Rename one of them)", owner, name, path.string());
    }
    files->add_file(path);
  }
  const auto add = [files, paths](const std::string& id, Entries entries) {
    for (const Entry& entry : entries) {
      files->append(paths[entry.class_id], fmt::format("{} {:f} {}\n", id, entry.score, corners(entry, " ")));
    }
  };
  return {stem_of, add, [files] { files->commit(); }, 1};
}

Format json_format(const std::string& stem, decltype(Format::id) id_of,
                   const std::function<std::string(const std::string& id, const Entry&)>& object) {
  const auto file = std::make_shared<JsonArrayFile>(stem + ".json", ",\n", "\n]\n");
  const auto add = [file, object](const std::string& id, Entries entries) {
    std::string objects;
    for (const Entry& entry : entries) objects += (objects.empty() ? "" : ",\n") + object(id, entry);
    if (!objects.empty()) file->add(objects);
  };
  return {std::move(id_of), add, [file] { file->commit(); }};
}

/// The number in 000000000042.jpg or COCO_val2014_000000000042.jpg. Any other name is its own id, as a string.
std::string coco_image_id(const fs::path& image, std::size_t /*index*/) {
  const std::string stem = image.stem().string();
  const auto number = parse_number<std::int64_t>(stem.starts_with("COCO_") ? stem.substr(stem.rfind('_') + 1) : stem);
  return number ? std::to_string(*number) : json_string(stem);
}

/// Other models' categories count from 1. COCO's own skip ten numbers.
int coco_category(int class_id, bool has_coco_classes) {
  int category = class_id + 1;
  if (!has_coco_classes) return category;
  for (const int unused : {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}) category += category >= unused ? 1 : 0;
  return category;
}

/// The names may be absent or translated, so images that are named as COCO's count too.
bool has_coco_classes(Names names, std::span<const fs::path> images) {
  const auto has_coco_name = [](const fs::path& image) {
    const std::string stem = image.stem().string();
    return stem.starts_with("COCO_") || (stem.size() == 12 && parse_number<std::int64_t>(stem));
  };
  return names.size() == 80 && (names[0] == "person" || names[0] == "0" || std::ranges::any_of(images, has_coco_name));
}

Format coco_format(const std::string& stem, bool is_coco) {
  if (!is_coco) cli::note("The classes are not COCO's 80, so category_id is the class's number plus 1");
  return json_format(stem, coco_image_id, [is_coco](const std::string& id, const Entry& entry) {
    return fmt::format(R"({{"image_id":{}, "category_id":{}, "bbox":[{:f}, {:f}, {:f}, {:f}], "score":{:f}}})", id,
                       coco_category(entry.class_id, is_coco), entry.left, entry.top, entry.right - entry.left,
                       entry.bottom - entry.top, entry.score);
  });
}

/// The model's names. A model without a names file is taken to have the benchmark's classes, if it has as many.
std::vector<std::string> names_or(Names names, std::vector<std::string> official) {
  if (names.size() == official.size() && names[0] == "0") return official;
  return {names.begin(), names.end()};
}

Format bdd_format(const std::string& stem, Names model_names) {
  const std::vector<std::string> names = names_or(model_names, {"bike", "bus", "car", "motor", "person", "rider",
                                                                "traffic light", "traffic sign", "train", "truck"});
  const auto id_of = [](const fs::path& image, std::size_t /*index*/) {
    return json_string((image.extension() == ".jpg" ? image.stem() : image.filename()).string());
  };
  return json_format(stem, id_of, [names](const std::string& id, const Entry& entry) {
    return fmt::format("\t{{\n\t\t\"name\":{},\n\t\t\"category\":{},\n\t\t\"bbox\":[{}],\n\t\t\"score\":{:f}\n\t}}", id,
                       json_string(names[entry.class_id]), corners(entry, ", "), entry.score);
  });
}

Format kitti_format(const fs::path& folder, Names model_names) {
  std::vector<std::string> names = names_or(model_names, {"car", "pedestrian", "cyclist"});
  for (std::string& name : names) std::ranges::replace(name, ' ', '_');  // spaces separate the fields
  make_folder(folder / "data");
  return {stem_of, [folder, names](const std::string& id, Entries entries) {
            std::string lines;
            for (const Entry& entry : entries) {
              lines += fmt::format("{} -1 -1 -10 {} -1 -1 -1 -1000 -1000 -1000 -10 {:f}\n", names[entry.class_id],
                                   corners(entry, " "), entry.score);
            }
            write_file(folder / "data" / (id + ".txt"), lines);
          }};
}

Format imagenet_format(const std::string& stem) {
  const auto file = std::make_shared<OutputFile>(stem + ".txt");
  const auto add = [file](const std::string& id, Entries entries) {
    std::string lines;
    for (const Entry& entry : entries) {
      lines += fmt::format("{} {} {:f} {}\n", id, entry.class_id + 1, entry.score, corners(entry, " "));
    }
    file->append(lines);
  };
  return {[](const fs::path& /*image*/, std::size_t index) { return std::to_string(index + 1); }, add,
          [file] { file->commit(); }};
}

Format open_format(const Options& options, const DataEntries& data, Names names, std::span<const fs::path> images) {
  const fs::path folder = data.results.empty() ? "results" : data.results;
  make_folder(folder);
  const auto stem = [&](const char* usual) {
    return folder.string() + "/" + (options.out.empty() ? usual : options.out);
  };
  if (data.eval == "coco") return coco_format(stem("coco_results"), has_coco_classes(names, images));
  if (data.eval == "bdd") return bdd_format(stem("bdd_results"), names);
  if (data.eval == "kitti") return kitti_format(stem("kitti_results"), names);
  if (data.eval == "imagenet") return imagenet_format(stem("imagenet-detection"));
  if (!data.eval.empty() && data.eval != "voc") {
    warn(fmt::format("{}: eval={} is none of voc, coco, bdd, kitti and imagenet, so voc is used", options.data,
                     data.eval));
  }
  return voc_format(stem("comp4_det_test_"), names);
}

/// The listed images, each once. A scorer would mix the boxes of two with one id, so those are refused.
std::vector<fs::path> distinct_images(std::span<const fs::path> listed, const Format& format, const fs::path& list) {
  std::vector<fs::path> images;
  std::map<std::string, const fs::path*> by_id;
  for (const fs::path& image : listed) {
    const auto [entry, is_new] = by_id.try_emplace(format.id(image, images.size()), &image);
    if (is_new) {
      images.push_back(image);
    } else if (std::error_code absent; image == *entry->second || fs::equivalent(image, *entry->second, absent)) {
      warn(fmt::format("{}: lists {} again. It is used once", list.string(), image.string()));
    } else {
      fail<InputError>("{}: {} and {} would both be {} in the results. Rename one of them", list.string(),
                       entry->second->string(), image.string(), entry->first);
    }
  }
  return images;
}

/// It applies only to a head with a class tree.
std::vector<int> read_class_map(const Options& options, const DataEntries& data, std::size_t classes) {
  const auto has_tree = [](const CfgSection& section) { return section.values.contains("tree"); };
  if (data.map.empty() || std::ranges::none_of(read_cfg_sections(options.cfg), has_tree)) return {};
  require_file(data.map);
  std::vector<int> nodes;
  for (const std::string& line : read_class_names(data.map, 0)) {
    const int node = parse_number<int>(line).value_or(-1);
    if (node < 0 || std::cmp_greater_equal(node, classes)) {
      fail<InputError>("{}:{}: expected the number of a node on each line, from 0 to {}", data.map.string(),
                       nodes.size() + 1, classes - 1);
    }
    nodes.push_back(node);
  }
  if (nodes.empty() || nodes.size() > classes) {
    fail<InputError>("{}: has {} lines; expected 1 to {}", data.map.string(), nodes.size(), classes);
  }
  return nodes;
}

}  // namespace

bool detector_valid(const Options& options) {
  const DataEntries data = open_data(options);
  const std::vector<fs::path> listed = open_list(options, data.valid, "valid");
  const Model model = open_model(options, data, Kind::detector);
  const ModelInfo& info = model.info();
  const DecodeOptions decoding{.threshold = 0.001F, .class_map = read_class_map(options, data, info.names.size())};
  std::vector<std::string> names = decoding.class_map.empty() ? info.names : std::vector<std::string>();
  for (const int node : decoding.class_map) names.push_back(info.names[node]);
  const Format format = open_format(options, data, names, listed);
  const std::vector<fs::path> images = distinct_images(listed, format, data.valid);
  cli::print(head_lines(info));

  const Clock::time_point start = Clock::now();
  const auto detect = [&](const fs::path& path, const Image& image, std::size_t index) -> Delivery {
    const Size size{image.width(), image.height()};
    std::vector<Candidate> candidates = model.predict(image).decode(decoding);
    scale_to_pixels(candidates, size);
    const std::vector<Candidate> boxes = apply_nms(std::move(candidates), {0.6F, info.nms_distance_power});
    return [&, index, id = format.id(path, index), entries = entries_of(boxes, size, format.origin)] {
      constexpr std::size_t kProgressPeriod = 4;
      if (index % kProgressPeriod == 0) cli::note(std::to_string(index + kProgressPeriod));
      format.add(id, entries);
    };
  };
  const ImageCounts counts = for_each_image(images, model, detect);
  if (counts.has_result()) format.commit();
  cli::note(fmt::format("Total Detection Time: {:f} Seconds", seconds_since(start)));
  return counts.failed == 0;
}

}  // namespace nightglass::compat
