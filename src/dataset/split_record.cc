#include "dataset/split_record.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/checksum.h"
#include "base/options.h"
#include "base/strings.h"
#include "formats/text.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSplitHeading = "nightglass split ";
constexpr int kSplitVersion = 1;

/// None for a file that cannot be read, which whoever decodes it will report.
std::vector<std::optional<std::uint64_t>> checksums_of(const Split& split, int threads) {
  std::vector<std::optional<std::uint64_t>> checksums(split.examples.size());
  for_each_index(checksums.size(), thread_count(threads), {}, [&](std::size_t i) {
    Problems().attempt([&] { checksums[i] = file_checksum(InputFile::open(split.examples[i].image)); });
  });
  return checksums;
}

}  // namespace

SplitRecord::Entry SplitRecord::Entry::of(const Example& example, Part part) {
  const std::string stem = example.image.stem().string();
  Entry entry{part, checksum(std::as_bytes(std::span(stem)))};
  std::array<double, 4> sums{};
  for (const auto& [class_id, box] : example.truths)
    sums = {sums[0] + box.x, sums[1] + box.y, sums[2] + box.width, sums[3] + box.height};
  const auto count = static_cast<double>(std::max<std::size_t>(example.truths.size(), 1));
  for (std::size_t i = 0; i < sums.size(); ++i)
    entry.mean_box[i] = static_cast<int>(std::lround(1000 * sums[i] / count));
  return entry;
}

std::optional<SplitRecord> SplitRecord::read(const InputFile& file) {
  if (file.head(kSplitHeading.size()) != kSplitHeading) return std::nullopt;
  const std::string text = file.read_all(std::uint64_t{1} << 30);
  const std::vector<std::string_view> lines = split(text, '\n');
  if (const std::string_view version = trim(lines[0].substr(kSplitHeading.size()));
      parse_number<int>(version) != kSplitVersion) {
    fail<InputError>("{}: has format version {}, and this nightglass reads {}. Use a later one", file.name(),
                     excerpt(version), kSplitVersion);
  }
  SplitRecord record;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (trim(lines[i]).empty()) continue;
    const auto require = [&](bool holds) {
      if (!holds) fail<InputError>("{}:{}: is damaged. Restore the file, or remove it", file.name(), i + 1);
    };
    const auto number = [&]<class T>(T& value, std::string_view field) {
      const std::optional<T> parsed = parse_number<T>(field);
      require(parsed.has_value());
      value = parsed.value_or(0);
    };
    const std::vector<std::string_view> fields = split(trim(lines[i]), ' ');
    require(fields.size() == 7 && (fields[0] == part_name(kTrain) || fields[0] == part_name(kValid)));
    std::uint64_t checksum = 0;
    Entry entry{fields[0] == part_name(kTrain) ? kTrain : kValid};
    number(checksum, fields[1]);
    number(entry.name, fields[2]);
    for (std::size_t k = 0; k < entry.mean_box.size(); ++k) number(entry.mean_box[k], fields[3 + k]);
    record.entries_[checksum] = entry;
  }
  return record;
}

std::optional<SplitRecord> SplitRecord::beside(std::initializer_list<fs::path> files) {
  for (const fs::path& file : files) {
    const fs::path path = file.parent_path() / kFileName;
    if (std::error_code ignored; !is_there(file) || !fs::is_regular_file(path, ignored)) continue;
    if (std::optional<SplitRecord> record = read(InputFile::open(path))) return record;
  }
  return std::nullopt;
}

std::string SplitRecord::text() const {
  std::string text = fmt::format("{}{}\n", kSplitHeading, kSplitVersion);
  for (const auto& [checksum, entry] : entries_)
    text += fmt::format("{} {} {} {}\n", part_name(entry.part), checksum, entry.name, join(entry.mean_box, " "));
  return text;
}

void SplitRecord::add(const Dataset& dataset, int threads) {
  const std::vector<Part> earlier = parts_of(dataset.valid, threads);
  for (const Part part : {kValid, kTrain}) {
    const Split& split = part == kTrain ? dataset.train : dataset.valid;
    const std::vector<std::optional<std::uint64_t>> checksums = checksums_of(split, threads);
    for (std::size_t i = 0; i < checksums.size(); ++i) {
      const Part known = part == kTrain || earlier[i] == kTrain ? kTrain : kValid;
      if (const auto& checksum = checksums[i]) entries_[*checksum] = Entry::of(split.examples[i], known);
    }
  }
}

std::vector<Part> SplitRecord::parts_of(const Split& split, int threads) const {
  // A name that more pictures share says nothing, and comparing them all would take quadratic time.
  constexpr std::size_t kMostNamesakes = 64;
  constexpr int kTolerance = 10;  // what rounding to the pixels of a small picture may do
  std::vector<Part> parts(split.examples.size(), kNoPart);
  if (entries_.empty()) return parts;
  std::unordered_map<std::uint64_t, std::vector<const Entry*>> by_name;
  for (const auto& [checksum, entry] : entries_) by_name[entry.name].push_back(&entry);

  const auto is_near = [](std::int64_t a, std::int64_t b) { return std::abs(a - b) <= kTolerance; };
  const std::vector<std::optional<std::uint64_t>> checksums = checksums_of(split, threads);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto& checksum = checksums[i];
    if (const auto same = checksum ? entries_.find(*checksum) : entries_.end(); same != entries_.end()) {
      parts[i] = same->second.part;
      continue;
    }
    const Entry own = Entry::of(split.examples[i], kNoPart);
    const auto namesakes = by_name.find(own.name);
    if (split.examples[i].truths.empty() || namesakes == by_name.end() || namesakes->second.size() > kMostNamesakes)
      continue;
    for (const Entry* other : namesakes->second) {
      if (parts[i] != kTrain && std::ranges::equal(own.mean_box, other->mean_box, is_near)) parts[i] = other->part;
    }
  }
  return parts;
}

void SplitRecord::warn_of_trained(const Split& scored, int threads, Problems& problems) const {
  const std::vector<Part> parts = parts_of(scored, threads);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] != kTrain) continue;
    problems.add(Severity::warning, "images that the model was trained on, so that figures on them flatter it",
                 scored.examples[i].image.string());
  }
}

}  // namespace nightglass
