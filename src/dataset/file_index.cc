#include "dataset/file_index.h"

#include <algorithm>
#include <array>

#include "formats/image_list.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// The runs of letters of a name in lower case.
std::vector<std::string_view> words_in(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c & 0x80) != 0; };
  std::vector<std::string_view> words;
  for (auto end = name.begin(); end != name.end();) {
    const auto first = std::find_if(end, name.end(), is_letter);
    end = std::find_if_not(first, name.end(), is_letter);
    if (first != end) words.emplace_back(first, end);
  }
  return words;
}

Part part_of_word(std::string_view word) {
  if (word.ends_with("set")) word.remove_suffix(3);
  if (word == "train" || word == "training" || word == "trainval") return kTrain;
  if (word == "val" || word == "valid" || word == "validation" || word == "validate") return kValid;
  return word == "test" || word == "testing" ? kTest : kNoPart;
}

/// The hashes of "a/b/c", "b/c" and "c".
std::vector<std::size_t> ending_hashes(std::string_view path) {
  constexpr std::size_t kMostParts = 8;
  const std::string text = lower_case(path);
  std::vector<std::size_t> hashes;
  for (std::size_t end = text.size(); end > 0 && end != text.npos && hashes.size() < kMostParts;) {
    end = text.rfind('/', end - 1);
    hashes.insert(hashes.begin(), std::hash<std::string_view>()(std::string_view(text).substr(end + 1)));
  }
  return hashes;
}

}  // namespace

const char* part_name(Part part) {
  return std::array{"train", "valid", "test"}.at(part);
}

Part part_called(std::string_view name) {
  static const std::vector<std::string_view> kFillers = split(
      "ann annotations annots anns coco data dataset image images img imgs label labels list obj photos pictures set "
      "split txt voc xml yolo",
      ' ');
  const std::string plain = lower_case(name);
  std::vector<std::string_view> words = words_in(plain);
  std::erase_if(words, [&](std::string_view word) { return std::ranges::count(kFillers, word) > 0; });
  return words.size() == 1 ? part_of_word(words[0]) : kNoPart;
}

Part part_of_folder(const fs::path& folder) {
  Part last = kNoPart;
  for (const fs::path& name : folder) {
    if (const Part part = part_called(name.string()); part != kNoPart) last = part;
  }
  return last;
}

std::pair<Part, std::string> take_part_word(std::string_view name) {
  std::string plain = lower_case(name);
  const std::vector<std::string_view> words = words_in(plain);
  for (std::size_t i = words.size(); i-- > 0;) {
    if (const Part part = part_of_word(words[i]); part != kNoPart)
      return {part, plain.erase(words[i].data() - plain.data(), words[i].size())};
  }
  return {kNoPart, plain};
}

FileIndex::FileIndex(fs::path root, std::vector<fs::path> files) : root_(std::move(root)), files_(std::move(files)) {
  for (std::size_t i = 0; i < files_.size(); ++i) {
    for (const std::size_t hash :
         ending_hashes(files_[i].lexically_relative(root_).replace_extension().generic_string()))
      endings_.emplace_back(hash, i);
  }
  std::ranges::sort(endings_);
}

std::pair<std::vector<std::size_t>, std::size_t> FileIndex::candidates(const std::string& name) const {
  // More namesakes than this are ambiguous in any case, and comparing them all would take quadratic time.
  constexpr std::ptrdiff_t kMostNamesakes = 64;
  const std::vector<std::size_t> hashes =
      ending_hashes(has_image_extension(name) ? std::string_view(name).substr(0, name.rfind('.')) : name);
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    const auto same = std::ranges::equal_range(endings_, hashes[i], {}, &std::pair<std::size_t, std::size_t>::first);
    std::vector<std::size_t> found;
    for (std::ptrdiff_t k = 0; k < std::min(std::ssize(same), kMostNamesakes); ++k) found.push_back(same[k].second);
    if (!found.empty()) return {found, hashes.size() - i};
  }
  return {};
}

void FileIndex::narrow(std::vector<std::size_t>& found, const std::string& name, Part part,
                       const fs::path& folder) const {
  const auto fit = [&](std::size_t i) {
    const fs::path& file = files_[i];
    const Part own = part_of_folder(file.parent_path().lexically_relative(root_));
    const auto shared = std::distance(file.begin(), std::ranges::mismatch(file, folder).in1);
    return std::tuple(file.filename() == fs::path(name).filename(), own == part, own == kNoPart, shared);
  };
  const auto best = fit(std::ranges::max(found, {}, fit));
  std::erase_if(found, [&](std::size_t i) { return fit(i) < best; });
}

std::vector<FileIndex::Found> FileIndex::find(std::span<const std::string> names, Part part,
                                              const fs::path& folder) const {
  std::vector<Found> results(names.size());
  std::vector<std::pair<std::size_t, std::size_t>> claims(names.size());  // a file, and the parts that fit
  std::vector<std::size_t> best_claims(files_.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    auto [found, parts] = candidates(names[i]);
    if (found.empty()) continue;
    if (found.size() > 1) narrow(found, names[i], part, folder);
    results[i] = {files_[found[0]], found.size() > 1 ? files_[found[1]] : fs::path()};
    claims[i] = {found[0], parts};
    best_claims[found[0]] = std::max(best_claims[found[0]], parts);
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!results[i].file.empty() && claims[i].second < best_claims[claims[i].first]) results[i] = {};
  }
  return results;
}

}  // namespace nightglass
