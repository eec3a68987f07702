// The same bytes as each of a dataset's text files. The paths in them are parsed, and never followed.

#include <cmath>

#include "dataset/yaml_file.h"
#include "eval/annotations.h"
#include "formats/image_list.h"
#include "formats/names.h"
#include "formats/text.h"
#include "formats/voc.h"
#include "harness.h"

namespace nightglass::fuzz {
namespace {

void try_lines(const InputFile& file) {
  for_each_line(file, "text", [](const TextLine& line) {
    require(as_utf8(line.text) == line.text, "a line is not UTF-8");
    require(trim(line.text) == line.text, "a line is not trimmed");
    require(as_utf8(excerpt(line.text)) == excerpt(line.text), "an excerpt ends inside a character");
  });
}

void try_names_and_list(const InputFile& file) {
  std::vector<std::string> warnings;
  const std::vector<std::string> names = read_names(file, 2, warnings);
  const std::span labels = std::span(names).first(std::min<std::size_t>(names.size(), 8));
  for (const ListEntry& entry : list_entries(file)) {
    plain_path(entry.written);
    classes_in_path(entry.written, labels);
  }
}

void try_labels(const std::filesystem::path& path) {
  Problems problems;
  std::vector<Truth> truths = read_labels(path, 3, problems, {.outlines = true});
  const ClassIndex names({"a", "b", "c"});
  const VocLabels voc = read_voc(path, names, [] { return Size{128, 96}; }, problems);
  truths.insert(truths.end(), voc.truths.begin(), voc.truths.end());
  for (const auto& [class_id, box] : truths) {
    require(class_id >= 0 && class_id < 3, "a class is out of range");
    require(box.width > 0 && box.height > 0 && std::isfinite(box.x + box.y + box.width + box.height), "a box is void");
  }
}

void try_data(const std::filesystem::path& path) {
  Problems problems;
  require(DataFile::read(path, problems).count("classes").value_or(1) >= 1, "there are no classes");
}

void try_yaml(const std::filesystem::path& path) {
  for (const auto& [key, value] : read_yaml(path)) require(value != nullptr, "a key has no value");
}

void try_annotations(const std::filesystem::path& path) {
  Problems problems;
  const Annotations annotations = read_annotations(path, std::vector<std::string>{"red square", "blue disc"}, problems);
  for (const std::size_t place : join_annotations({.examples = {{"set/0.png"}}}, annotations, problems)) {
    for (const Truth& truth : as_labels(annotations.images[place], {128, 96})) {
      require(truth.class_id >= 0 && truth.class_id < 2, "a category is out of range");
    }
  }
}

}  // namespace

void test_one(std::string_view bytes) {
  constexpr const char* kName = "a.txt";
  for (const auto parse : {try_lines, try_names_and_list}) attempt(kName, [&] { parse(in_memory(kName, bytes)); });
  const std::filesystem::path path = on_disk(kName, bytes);
  for (const auto parse : {try_labels, try_data, try_yaml, try_annotations}) attempt(kName, [&] { parse(path); });
}

}  // namespace nightglass::fuzz
