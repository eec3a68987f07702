#include "drawn_names.h"

#include <fmt/core.h>

#include <cctype>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace nightglass::cli {
namespace {

namespace fs = std::filesystem;

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

/// Equal for two paths that may be one file: through links, or on a file system that ignores case.
std::string identity(const fs::path& path) {
  std::error_code problem;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, problem), problem);
  return lower_case((problem ? path : resolved).string());
}

/// The input's own, if that format can be written.
std::string extension_for(const fs::path& input) {
  const std::string lower = lower_case(input.extension().string());
  const bool writable = lower == ".jpg" || lower == ".jpeg" || lower == ".png" || lower == ".webp" || lower == ".ppm";
  return writable ? input.extension().string() : ".png";
}

}  // namespace

std::vector<fs::path> name_drawn_pictures(std::span<const fs::path> inputs, const fs::path& folder) {
  std::unordered_set<std::string> taken;
  for (const fs::path& input : inputs) taken.insert(identity(input));

  std::unordered_map<std::string, int> last_numbers;
  std::vector<fs::path> outputs;
  for (const fs::path& input : inputs) {
    const std::string stem = input.stem().empty() ? "image" : input.stem().string();
    const std::string extension = extension_for(input);
    int& number = last_numbers[stem + extension];
    fs::path output;
    do {
      output = folder / (++number == 1 ? stem + extension : fmt::format("{}-{}{}", stem, number, extension));
    } while (!taken.insert(identity(output)).second);
    outputs.push_back(std::move(output));
  }
  return outputs;
}

}  // namespace nightglass::cli
