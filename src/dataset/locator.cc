#include "dataset/locator.h"

#include <algorithm>
#include <array>

#include "dataset/file_index.h"
#include "formats/image_list.h"
#include "formats/text.h"

namespace nightglass {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

fs::path without_dots(const fs::path& path) {
  fs::path plain;
  for (const fs::path& part : path) {
    if (part != "." && !part.empty()) plain /= part;
  }
  return plain.empty() ? "." : plain;
}

std::optional<fs::path> find_moved(const fs::path& written, std::span<const fs::path> folders) {
  constexpr std::ptrdiff_t kMostParts = 16;
  const fs::path relative = without_dots(written.relative_path());
  const Paths parts(relative.begin(), relative.end());
  const Part part = part_of_folder(relative);
  for (auto first = parts.end() - std::min(std::ssize(parts) - 1, kMostParts); first != parts.end(); ++first) {
    fs::path rest;
    for (auto next = first; next != parts.end(); ++next) rest /= *next;
    if (*first == ".." || (!has_image_extension(rest) && part_of_folder(rest) != part)) continue;
    for (const fs::path& folder : folders) {
      if (is_there(folder / rest)) return without_dots(folder / rest);
    }
  }
  return std::nullopt;
}

Paths Locator::places(std::string_view written) const {
  const fs::path plain = plain_path(written);
  Paths all;
  const auto add = [&](const fs::path& place) {
    if (std::ranges::count(all, without_dots(place)) == 0) all.push_back(without_dots(place));
  };
  // Roboflow writes ../train/images for a folder that lies beside the file.
  if (root.empty() && plain.generic_string().starts_with("../")) add(folder / plain.generic_string().substr(3));
  add(folder / root / plain);
  add(folder / plain);
  return all;
}

fs::path Locator::find(std::string_view written, const std::string& cited, Problems& problems) const {
  if (fs::path found = first_existing(places(written)); is_there(found)) return found;
  const fs::path whole = root / plain_path(written);
  std::optional<fs::path> found = find_moved(whole, std::array{folder});
  // Ultralytics counts from the working folder, or from a folder called datasets.
  for (const fs::path& base : {folder / "datasets", folder / "..", folder / ".." / "datasets", fs::path()}) {
    if (!found && (!root.empty() || base.empty()) && is_there(base / whole)) found = without_dots(base / whole);
  }
  if (found) problems.note("{}: {} is taken as {}", cited, whole.string(), found->string());
  return found.value_or("");
}

}  // namespace nightglass
