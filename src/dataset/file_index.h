#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the names of a dataset's files and folders say.
namespace nightglass {

/// A split, as a place in `DatasetLayout::splits`.
enum Part : std::uint8_t { kTrain, kValid, kTest, kNoPart };

/// "train", "valid" or "test".
const char* part_name(Part part);

/// Of a folder or a list that is called after a split and nothing else: "val2017" and "train_images", not "test tube".
Part part_called(std::string_view name);
/// That of the last such folder in a relative path.
Part part_of_folder(const std::filesystem::path& folder);

/// The split that one word of a name stands for, and the name in lower case without that word.
std::pair<Part, std::string> take_part_word(std::string_view name);

/// Finds files below one folder by how their paths end, whatever their case and extension.
class FileIndex {
 public:
  FileIndex(std::filesystem::path root, std::vector<std::filesystem::path> files);

  struct Found {
    std::filesystem::path file{};   ///< Empty if there is none.
    std::filesystem::path rival{};  ///< Another that fits as well, if any.
  };

  /// The file for each name, which may lack an extension. Of several with the same ending, one of `part` wins, and then
  /// the one nearest to `folder`. No file is given to a name if another name fits it better.
  std::vector<Found> find(std::span<const std::string> names, Part part, const std::filesystem::path& folder) const;

 private:
  /// The files that end like the name, and in how many parts.
  std::pair<std::vector<std::size_t>, std::size_t> candidates(const std::string& name) const;
  void narrow(std::vector<std::size_t>& found, const std::string& name, Part part,
              const std::filesystem::path& folder) const;

  std::filesystem::path root_;
  std::vector<std::filesystem::path> files_;
  std::vector<std::pair<std::size_t, std::size_t>> endings_;  // hashes, sorted, each with its file
};

}  // namespace nightglass
