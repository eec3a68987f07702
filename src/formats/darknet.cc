// Darknet's files and steps, one at a time.

#include "nightglass/darknet.h"

#include "base/errors.h"
#include "base/output.h"
#include "formats/data_file.h"
#include "formats/image_list.h"
#include "formats/model_files.h"
#include "formats/vocabulary.h"
#include "formats/weights.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

CfgSection with_defaults(const Section& section) {
  CfgSection result{std::string(section.name())};
  for (const std::string_view key : vocabulary::keys(section.name())) {
    if (const std::string_view value = section.text(key); !value.empty()) result.values.emplace(key, value);
  }
  return result;
}

}  // namespace

std::vector<CfgSection> read_cfg_sections(const fs::path& cfg) {
  return at_boundary([&] {
    const Cfg text = read_cfg(InputFile::open(cfg));
    std::vector<CfgSection> sections{with_defaults(text.net)};
    for (const Section& layer : text.layers) sections.push_back(with_defaults(layer));
    return sections;
  });
}

void write_backbone(const fs::path& cfg, const fs::path& weights, int layers, const fs::path& out) {
  at_boundary([&] {
    if (layers < 1) fail<ArgumentError>("the number of layers is {}; expected at least 1", layers);
    Network network = read_network(InputFile::open(cfg));
    const ProtectedInputs inputs{cfg, weights, network.tree_file};
    attach_leading_weights(network, InputFile::open(weights), layers);
    std::erase_if(network.arrays, [&](const StoredArray& array) { return array.layer >= layers; });
    const auto values_of = [&](const StoredArray& array) { return network.graph.read(array.parameter); };
    write_file(out, encode_weights(network, 0, values_of), os::Durability::power_cut);
  });
}

DataEntries read_data_entries(const fs::path& data) {
  return at_boundary([&] {
    Problems problems;
    const DataFile file = DataFile::read(data, problems);
    const auto place = [&](const char* key) { return file.has(key) ? first_existing(file.places(key)) : fs::path(); };
    const char* names = file.has("names") ? "names" : "labels";
    for (const char* key : {"train", "valid", names}) {
      try {
        if (file.has(key)) file.file(key);
      } catch (const InputError& absent) {
        problems.add(Severity::note, key == names ? "names" : key, absent.what());
      }
    }
    return DataEntries{.problems = problems.sorted(),
                       .classes = file.count("classes"),
                       .top = file.count("top"),
                       .train = place("train"),
                       .valid = place("valid"),
                       .names = place(names),
                       .results = place("results"),
                       .map = place("map"),
                       .eval = file.text("eval")};
  });
}

std::vector<std::string> read_class_names(const fs::path& names, int classes) {
  return at_boundary([&] {
    std::vector<std::string> warnings;
    return read_names(InputFile::open(names), classes, warnings);
  });
}

std::vector<fs::path> parse_listed_images(std::string_view lines) {
  return at_boundary([&] {
    return find_entries(list_entries(InputFile::from_memory("the list", std::as_bytes(std::span(lines)))), {});
  });
}

}  // namespace nightglass
