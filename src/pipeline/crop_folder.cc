#include <algorithm>

#include "base/errors.h"
#include "base/output.h"
#include "base/strings.h"
#include "nightglass/inputs.h"
#include "pipeline/output_names.h"

namespace nightglass {
namespace {

/// The class's name, if every system takes that for one visible folder. Otherwise a tame form of it, with its number.
std::string class_folder(const Detection& found) {
  constexpr std::size_t kMostBytes = 100;
  const auto is_unsafe = [](unsigned char c) {
    return c < ' ' || c == 0x7f ||
           std::string_view(R"(/\:*?"<>|)").find(static_cast<char>(c)) != std::string_view::npos;
  };
  std::string name = found.name;
  std::size_t length = std::min(name.size(), kMostBytes);
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;  // not within a character
  name.resize(length);
  std::ranges::replace_if(name, is_unsafe, '_');

  const std::string stem = lower_case(name.substr(0, name.find('.')));
  const bool is_port = stem.size() == 4 && (stem.starts_with("com") || stem.starts_with("lpt")) && stem[3] <= '9';
  const bool is_device = is_port || stem == "con" || stem == "prn" || stem == "aux" || stem == "nul";
  if (name == found.name && !stem.empty() && !is_device && !name.ends_with('.') && !name.ends_with(' ')) return name;
  std::ranges::replace(name, '.', '_');
  return fmt::format("{}_{}", name, found.class_id);
}

}  // namespace

struct CropFolder::State {
  State(std::filesystem::path place, std::span<const Input> all)
      : folder(std::move(place)), inputs(all.begin(), all.end()) {
    make_folder(folder);
    for (const Input& input : inputs) protected_inputs.add(input.path);
  }

  std::filesystem::path folder;
  std::vector<Input> inputs;
  std::vector<std::string> stems = unique_stems(inputs);
  ProtectedInputs protected_inputs{};
};

CropFolder::CropFolder(const std::filesystem::path& folder, std::span<const Input> inputs)
    : state_(at_boundary([&] { return std::make_unique<State>(folder, inputs); })) {}

CropFolder::~CropFolder() = default;

std::vector<std::filesystem::path> CropFolder::write(std::size_t index, const ImageView& image,
                                                     std::span<const Detection> detections,
                                                     std::optional<std::int64_t> frame) {
  return at_boundary([&] {
    const Input& input = state_->inputs.at(index);
    const std::string stem = state_->stems[index] + (frame ? fmt::format("_{:06}", *frame) : "");
    const std::string extension = input.is_image() ? first_name_for(input).extension().string() : ".jpg";
    std::vector<std::filesystem::path> paths;
    for (const Detection& found : detections) {
      std::filesystem::path& path = paths.emplace_back();
      if (is_hidden(found.name) || !clip(found.box, {image.width, image.height})) continue;
      const std::string name = fmt::format("{}_{}{}", stem, paths.size(), extension);
      path = write_part(crop(image, found.box), input, state_->folder / class_folder(found) / name);
    }
    return paths;
  });
}

}  // namespace nightglass
