#include "formats/paths.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "formats/text.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// A POSIX name is any bytes, as `find` writes them into a list. A Windows name is text.
constexpr bool kNamesAreBytes = std::is_same_v<fs::path::value_type, char>;

std::string without_percent_codes(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    unsigned char code = 0;
    const bool is_code = text.size() >= 3 && text[0] == '%' &&
                         std::from_chars(&text[1], text.data() + 3, code, 16).ptr == text.data() + 3 && code != 0;
    result += is_code ? static_cast<char>(code) : text[0];
    text.remove_prefix(is_code ? 3 : 1);
  }
  return result;
}

}  // namespace

fs::path plain_path(std::string_view written) {
  std::string path(unquote(trim(as_utf8(written))));
  if (constexpr std::string_view kScheme = "file://"; path.starts_with(kScheme)) {
    path = as_utf8(without_percent_codes(path.substr(kScheme.size())));
    // On Windows, as in file:///C:/photos.
    return path.starts_with('/') && fs::path(path.substr(1)).has_root_name() ? path.substr(1) : path;
  }
  // No folder's name starts with a blank, so this is a shell's escape and no separator.
  if (path.find("\\ ") != std::string::npos) {
    for (const std::string_view escape : {"\\ ", "\\(", "\\)", "\\[", "\\]", "\\&", "\\'"}) {
      path = replace_all(path, escape, escape.substr(1));
    }
  }
  path = replace_all(path, "\\", "/");
  const std::optional<std::string> home = path.starts_with("~/") ? os::environment("HOME") : std::nullopt;
  return home ? *home + path.substr(1) : path;
}

Paths places_for(std::string_view written, std::span<const fs::path> folders) {
  const fs::path plain = plain_path(written);
  const fs::path literal = kNamesAreBytes ? fs::path(unquote(written)) : plain;
  Paths places;
  const auto add = [&](const fs::path& folder) {
    fs::path place = folder / (literal != plain && is_there(folder / literal) ? literal : plain);
    if (std::ranges::count(places, place) == 0) places.push_back(std::move(place));
  };
  add({});
  std::ranges::for_each(folders, add);
  return places;
}

fs::path FileFinder::find(std::span<const fs::path> places) const {
  if (const auto found = std::ranges::find_if(places, is_there); found != places.end()) return *found;
  for (const fs::path& place : places) {
    if (std::optional<fs::path> found = in_any_case(place)) return std::move(*found);
  }
  return places.front();
}

std::optional<fs::path> FileFinder::in_any_case(const fs::path& path) const {
  fs::path found = path.root_path();
  for (const fs::path& part : path.relative_path()) {
    if (is_there(found / part)) {
      found /= part;
      continue;
    }
    const Names& names = names_in(found);
    const auto name = names.find(lower_case(part.string()));
    if (name == names.end() || name->second.empty()) return std::nullopt;
    found /= name->second;
  }
  return found;
}

const FileFinder::Names& FileFinder::names_in(const fs::path& folder) const {
  const std::lock_guard lock(mutex_);
  if (const auto known = folders_.find(folder); known != folders_.end()) return known->second;
  Names names;
  std::error_code error;
  for (fs::directory_iterator it(folder.empty() ? "." : folder, error), end; !error && it != end; it.increment(error)) {
    const fs::path name = it->path().filename();
    if (const auto [entry, is_new] = names.emplace(lower_case(name.string()), name); !is_new) entry->second.clear();
  }
  return folders_.emplace(folder, std::move(names)).first->second;
}

fs::path first_existing(std::span<const fs::path> places) {
  return FileFinder().find(places);
}

std::string hint_if_moved(std::string_view written, std::span<const fs::path> folders) {
  constexpr int kMostFolders = 32;
  const std::string path = plain_path(written).generic_string();
  std::size_t slash = path.find('/', 1);
  for (int cut = 0; cut < kMostFolders && slash + 1 > 0 && slash + 1 < path.size(); ++cut) {
    const Paths places = places_for(std::string_view(path).substr(slash + 1), folders);
    if (const auto found = std::ranges::find_if(places, is_there); found != places.end()) {
      return fmt::format(". If {} is meant, remove \"{}\" from the start", found->string(), path.substr(0, slash + 1));
    }
    slash = path.find('/', slash + 1);
  }
  return "";
}

std::string list_places(std::span<const fs::path> places) {
  std::string text;
  for (const fs::path& place : places) {
    if (!text.empty()) text += &place == &places.back() ? " and " : ", ";
    text += place.string();
  }
  return text;
}

}  // namespace nightglass
