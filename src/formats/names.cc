#include "formats/names.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/file_kind.h"
#include "formats/text.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;
using Names = std::vector<std::string>;

/// Other tools keep their names in files of many lines too, each of which would pass for a class.
void reject_other_formats(const InputFile& file, const Names& lines) {
  const auto has_line = [&](std::string_view start) {
    return std::ranges::any_of(lines, [&](std::string_view line) { return line.starts_with(start); });
  };
  const auto reject = [&](std::string_view what) {
    fail<InputError>("{}: is {}; expected the names alone, one on each line", file.name(), what);
  };
  if (has_line("names:")) reject("a YAML file, as Ultralytics and Roboflow write");
  if (has_line("item {") || has_line("item{")) reject("a TensorFlow label map");
  if (has_line("names=") || has_line("names =")) reject("a .data file");
  // A model that reads characters may have brackets for classes, but no quotes with them.
  const bool in_brackets = !lines.empty() && lines.front().find_first_of("[{") == 0 &&
                           (lines.back().ends_with(']') || lines.back().ends_with('}'));
  const auto has_string = [](std::string_view line) {
    return std::ranges::count(line, '"') >= 2 || std::ranges::count(line, '\'') >= 2;
  };
  if (in_brackets && std::ranges::any_of(lines, has_string)) reject("a JSON or Python list");
}

/// What a spreadsheet adds to every row: the separators of empty columns, and quotes.
void remove_csv_marks(Names& names) {
  const auto all = [&](const auto& test) {
    return names.size() > 1 && std::ranges::all_of(names, [&](std::string_view n) { return n.empty() || test(n); });
  };
  if (all([](std::string_view name) { return name.ends_with(',') || name.ends_with(';'); }) &&
      !without_empty_cells(names.front()).empty()) {
    for (std::string& name : names) name = without_empty_cells(name);
  }
  if (all([](std::string_view name) { return name.size() > 2 && name.front() == '"' && name.back() == '"'; })) {
    for (std::string& name : names) name = replace_all(unquote(name), "\"\"", "\"");
  }
}

/// A column's title, a comment, or a class that other frameworks count before the real ones.
bool is_heading(const std::string& line) {
  constexpr std::array kHeadings{"name"sv,       "names"sv,        "class"sv,          "classes"sv,
                                 "class_name"sv, "label"sv,        "labels"sv,         "__ignore__"sv,
                                 "background"sv, "_background_"sv, "__background__"sv, "???"sv};
  return (line.starts_with('#') && line.size() > 1) || std::ranges::count(kHeadings, lower_case(line)) > 0;
}

}  // namespace

Names read_names(const InputFile& file, std::size_t classes, std::vector<std::string>& warnings) {
  reject_other_kinds(file, FileKind::names);
  Names names;
  bool all_utf8 = true;
  for_each_line(file, describe(FileKind::names), [&](const TextLine& line) {
    if (line.text.empty()) return;
    if (line.number > limits::kClasses) {
      fail<InputError>("{}: has more than {} names, which is the limit", file.name(), limits::kClasses);
    }
    names.resize(line.number - 1);
    names.emplace_back(line.text);
    if (line.text != line.stored && std::exchange(all_utf8, false)) {
      warnings.push_back(
          fmt::format("{}:{}: is not UTF-8, and reads as {} in Windows-1252. If that is wrong, save it as UTF-8",
                      file.name(), line.number, excerpt(line.text)));
    }
  });
  reject_other_formats(file, names);
  remove_csv_marks(names);
  while (!names.empty() && names.back().empty()) names.pop_back();

  // Every line is a class, unless the count shows that it is not.
  const auto blank = static_cast<std::size_t>(std::ranges::count(names, ""));
  if (classes == 0 || names.size() - blank < classes) return names;
  Names written = names;
  std::erase(written, "");
  const auto first_class = written.end() - static_cast<std::ptrdiff_t>(classes);
  if (names.size() == classes || !std::all_of(written.begin(), first_class, is_heading)) return names;
  const std::string skipped =
      first_class == written.begin() ? "its blank lines are" : fmt::format("all before {} is", excerpt(*first_class));
  warnings.push_back(fmt::format("{}: {} skipped, which leaves a name for each class", file.name(), skipped));
  return {first_class, written.end()};
}

std::string describe_name_count(std::string_view file, std::size_t names, std::string_view source, int classes) {
  return fmt::format("{}: has {}, and {} has {}", file, count_of(names, "name"), source, count_of(classes, "class"));
}

Names with_numbers(Names names, int classes) {
  names.resize(classes);
  for (int id = 0; id < classes; ++id) {
    if (names[id].empty()) names[id] = std::to_string(id);
  }
  return names;
}

std::string list_names(std::span<const std::string> names) {
  constexpr std::size_t kMostListed = 20;
  const std::string first = join(names.first(std::min(names.size(), kMostListed)), ", ");
  return names.size() > kMostListed ? fmt::format("{} and {} more", first, names.size() - kMostListed) : first;
}

std::string plain_name(std::string_view name) {
  std::string plain = lower_case(with_plain_signs(name));
  std::erase_if(plain, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return plain.empty() ? std::string(name) : plain;
}

ClassIndex::ClassIndex(Names names) : names_(std::move(names)) {
  for (int id = 0; id < std::ssize(names_); ++id) {
    ++exact_.try_emplace(names_[id], Namesakes{id}).first->second.count;
    ++plain_.try_emplace(plain_name(names_[id]), Namesakes{id}).first->second.count;
  }
}

int ClassIndex::find(const std::string& name) const {
  if (const auto same = exact_.find(name); same != exact_.end() && same->second.count == 1) return same->second.first;
  const auto alike = plain_.find(plain_name(name));
  return alike != plain_.end() && alike->second.count == 1 ? alike->second.first : kNoClass;
}

int ClassIndex::find_first(const std::string& name) const {
  const auto same = exact_.find(name);
  return same != exact_.end() ? same->second.first : find(name);
}

}  // namespace nightglass
