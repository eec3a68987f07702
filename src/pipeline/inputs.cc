// What a folder or a list file stands for.

#include "nightglass/inputs.h"

#include <algorithm>

#include "base/errors.h"
#include "base/numeric.h"
#include "base/options.h"
#include "formats/image_list.h"
#include "media/drawn_mark.h"
#include "media/image_file.h"
#include "nightglass/system.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// Takes the inputs for which `is_drawn` holds out of the list, unless they are all that there is.
void leave_out_drawn(InputList& list, FunctionRef<bool(const Input&)> is_drawn) {
  // In blocks, since one file takes only microseconds.
  constexpr std::size_t kBlock = 64;
  std::vector<Input>& inputs = list.inputs;
  std::vector<std::uint8_t> drawn(inputs.size());
  for_each_index(ceil_div(inputs.size(), kBlock), thread_count(0), {}, [&](std::size_t block) {
    for (std::size_t i = block * kBlock; i < std::min((block + 1) * kBlock, inputs.size()); ++i) {
      drawn[i] = is_drawn(inputs[i]) ? 1 : 0;
    }
  });
  if (std::ranges::count(drawn, 0) == 0) return;
  list.drawn_left_out += std::erase_if(inputs, [&](const Input& input) { return drawn[&input - inputs.data()] != 0; });
}

/// Every file that would be taken if it were named alone, by its extension or by its content.
InputList search_folder(const fs::path& folder, bool with_videos) {
  InputList found;
  for (fs::path& path : files_below(folder)) {
    if (has_list_extension(path)) continue;
    const bool is_image = has_image_extension(path) || starts_as_image(path);
    // Some videos start as a JPEG does.
    const InputKind kind = is_image || with_videos ? input_kind(path.string()) : InputKind::other;
    if (kind == InputKind::other ? is_image : with_videos)
      found.inputs.push_back({std::move(path), kind, nullptr, folder});
  }
  if (found.inputs.empty()) {
    fail<InputError>("{}: there are no images in this folder or below it; expected files such as .jpg or .png",
                     folder.string());
  }
  std::ranges::stable_partition(found.inputs, &Input::is_image);
  leave_out_drawn(found, [](const Input& input) { return !read_mark(input.path).empty(); });
  return found;
}

InputList expand(const std::string& given) try {
  std::error_code ignored;
  if (fs::is_directory(given, ignored)) return search_folder(given, /*with_videos=*/true);
  if (const InputKind kind = input_kind(given); kind != InputKind::other || !has_list_extension(given)) {
    return {{{given, kind}}};
  }
  InputList listed;
  for (const fs::path& path : list_images(given)) listed.inputs.push_back({path, input_kind(path.string())});
  return listed;
} catch (const InputError&) {
  return {{{.path = given, .failure = std::current_exception()}}};
}

}  // namespace

InputList list_inputs(std::span<const std::string> given, const fs::path& draw_folder) {
  return at_boundary([&] {
    InputList all;
    for (const std::string& one : given) {
      InputList part = expand(one);
      std::ranges::move(part.inputs, std::back_inserter(all.inputs));
      all.drawn_left_out += part.drawn_left_out;
    }
    const auto is_earlier_output = [&](const Input& input) {
      std::error_code ignored;
      return fs::equivalent(fs::absolute(input.path, ignored).parent_path(), draw_folder, ignored) &&
             !read_mark(input.path).empty();
    };
    if (!draw_folder.empty()) leave_out_drawn(all, is_earlier_output);
    return all;
  });
}

std::vector<fs::path> list_images(const fs::path& input) {
  return at_boundary([&] {
    std::error_code ignored;
    if (!fs::is_directory(input, ignored)) {
      return has_list_extension(input) ? find_entries(read_image_list(input), std::array{input.parent_path()})
                                       : std::vector{input};
    }
    std::vector<fs::path> paths;
    for (Input& image : search_folder(input, /*with_videos=*/false).inputs) paths.push_back(std::move(image.path));
    return paths;
  });
}

}  // namespace nightglass
