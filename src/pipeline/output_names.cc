#include "pipeline/output_names.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/output.h"
#include "base/strings.h"
#include "media/drawn_mark.h"
#include "media/image_file.h"

namespace nightglass {

namespace fs = std::filesystem;

fs::path first_name_for(const Input& input) {
  // No part of an address is used, since any may be a secret. Matroska stays playable if the process is killed.
  if (input.is_stream()) return input.kind == InputKind::camera ? "camera.mkv" : "stream.mkv";
  const std::string stem = input.path.stem().empty() ? "image" : input.path.stem().string();
  const std::string own = input.path.extension().string();
  const auto own_or = [&](std::initializer_list<std::string_view> writable, const char* other) {
    return stem + (std::ranges::count(writable, lower_case(own)) > 0 ? own : other);
  };
  return input.is_image() ? own_or({".jpg", ".jpeg", ".png", ".webp", ".ppm"}, ".png")
                          : own_or({".mp4", ".mov", ".mkv", ".webm", ".avi"}, ".mp4");
}

fs::path numbered_name(const fs::path& first, int number) {
  if (number == 1) return first;
  return first.parent_path() / fmt::format("{}-{}{}", first.stem().string(), number, first.extension().string());
}

std::vector<std::string> unique_stems(std::span<const Input> inputs) {
  std::vector<std::string> stems;
  std::map<std::string, int> last_numbers;  // by the stems that are given out
  for (const Input& input : inputs) {
    const fs::path first = first_name_for(input);
    int& number = last_numbers[lower_case(first.stem().string())];
    std::string stem = numbered_name(first, ++number).stem().string();
    while (number > 1 && !last_numbers.try_emplace(lower_case(stem), 1).second) {
      stem = numbered_name(first, ++number).stem().string();
    }
    stems.push_back(std::move(stem));
  }
  return stems;
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_replaceable(const fs::path& path, const std::string& mark) {
  return read_mark(path) == mark && !fs::is_symlink(path) && !ProtectedInputs::contains(path);
}

fs::path write_marked(const ImageView& image, const std::string& mark, fs::path first,
                      FunctionRef<fs::path()> next_name, bool may_replace) {
  std::vector<std::uint8_t> bytes = encode_image(image, first);
  add_mark(bytes, mark);
  for (fs::path path = std::move(first);; path = next_name()) {
    const bool is_earlier_copy = may_replace && is_replaceable(path, mark);
    if (!is_earlier_copy && is_taken(path)) continue;
    OutputFile file(path);
    file.append(std::as_bytes(std::span(bytes)));
    if (is_earlier_copy) file.commit();
    if (is_earlier_copy || file.commit_as_new(path)) return path;
  }
}

fs::path write_part(const ImageView& image, const Input& input, const fs::path& first) {
  const fs::path folder = first.parent_path();
  make_folder(folder);
  // The name is part of the mark, so that no crop replaces a drawn copy, or another crop.
  const std::string mark = drawn_mark((input.is_stream() ? folder : input.path) / first.filename(), folder);
  int number = 1;
  return write_marked(image, mark, first, [&] { return numbered_name(first, ++number); }, !input.is_stream());
}

}  // namespace nightglass
