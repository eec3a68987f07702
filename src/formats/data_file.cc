#include "formats/data_file.h"

#include <algorithm>
#include <array>

#include "base/limits.h"
#include "formats/file_kind.h"
#include "formats/labels.h"
#include "formats/paths.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::array kKeys{"classes"sv, "train"sv,   "valid"sv, "names"sv, "labels"sv,      "backup"sv,  "difficult"sv,
                           "top"sv,     "results"sv, "eval"sv,  "map"sv,   "saveweights"sv, "savelast"sv};

/// A path may hold '#' and ';', so within a line they start a comment only after a blank, and outside quotes.
std::string_view entry_text(std::string_view line) {
  bool quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    quoted = quoted != (line[at] == '"');
    const bool after_blank = at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t';
    const std::string_view rest = line.substr(at);
    // "My set #2/train.txt" goes on after the sign.
    const bool in_path = at > 0 && rest.size() > 1 && rest[1] != ' ' && rest.find_first_of("/\\") != rest.npos;
    if (!quoted && after_blank && !in_path && (rest[0] == '#' || rest[0] == ';')) return trim(line.substr(0, at));
  }
  return line;
}

}  // namespace

DataFile DataFile::read(const fs::path& path, Problems& problems) {
  const InputFile file = InputFile::open(path);
  reject_other_kinds(file, FileKind::data);
  DataFile data;
  data.path_ = path;
  Problems found;
  bool is_yaml = false;
  for_each_line(file, describe(FileKind::data), [&](const TextLine& line) {
    is_yaml = is_yaml || line.text.starts_with("train:") || line.text.starts_with("names:");
    if (const std::string_view text = entry_text(line.stored); !text.empty()) data.add(text, line.number, found);
  });
  if (data.entries_.empty()) {
    fail<InputError>(
        "{}: has none of the keys of a .data file; expected lines such as classes=2 and train=train.txt. {}",
        file.name(),
        is_yaml ? "This is YAML, which the nightglass command reads if its name ends in .yaml"
                : "Check the order of the arguments");
  }
  problems.add(std::move(found));
  return data;
}

void DataFile::add(std::string_view text, int line, Problems& problems) {
  const auto ignore = [&](const std::string& why) {
    problems.add(Severity::warning, "lines of the .data file that are ignored",
                 fmt::format("{}:{}: {}", path_.string(), line, why));
  };
  const std::size_t equals = text.find('=');
  if (equals == text.npos) return ignore(fmt::format("found {}; expected key=value", excerpt(text)));
  const std::string key = lower_case(trim(text.substr(0, equals)));
  const std::string value(unquote(trim(text.substr(equals + 1))));
  if (std::ranges::count(kKeys, key) == 0) {
    // Other tools say "val", which is too short to count as a slip.
    const auto [meant, close] = key.starts_with("val") ? NearestWord{"valid", true} : nearest_word(key, kKeys);
    ignore(fmt::format("unknown key {}{}", excerpt(key), close ? fmt::format(". Did you mean {}?", meant) : ""));
  } else if (value.empty()) {
    ignore(key + " has no value");
  } else if (const auto [first, is_new] = entries_.emplace(key, Entry{value, line}); !is_new) {
    ignore(
        fmt::format("{}={} on line {} comes first. Remove one of them", key, first->second.value, first->second.line));
  }
}

std::optional<int> DataFile::count(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  const double value = parse_decimal(text(key)).value_or(0);
  if (value < 1 || value > limits::kClasses || value != static_cast<int>(value)) {
    fail<InputError>("{}; expected a whole number from 1 to {}", cite(key), limits::kClasses);
  }
  return static_cast<int>(value);
}

fs::path DataFile::file(const std::string& key) const {
  if (!has(key))
    fail<InputError>("{}: has no {} entry; expected a line such as {}={}.txt", path_.string(), key, key, key);
  std::vector<fs::path> tried = places(key);
  fs::path found = first_existing(tried);
  if (is_there(found)) return found;
  // In full, since the working folder is the usual surprise.
  std::error_code ignored;
  for (fs::path& place : tried) place = fs::absolute(place, ignored);
  fail<InputError>("{}: there is no such file. Tried {}{}", cite(key), list_places(tried),
                   hint_if_moved(text(key), std::array{path_.parent_path()}));
}

std::vector<fs::path> DataFile::places(const std::string& key) const {
  return places_for(text(key), std::array{path_.parent_path()});
}

std::string DataFile::cite(const std::string& key) const {
  const Entry& entry = entries_.at(key);
  return fmt::format("{}:{}: {}={}", path_.string(), entry.line, key, entry.value);
}

}  // namespace nightglass
