#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>

#include "base/file.h"
#include "dataset/file_index.h"
#include "formats/problems.h"
#include "nightglass/dataset.h"

namespace nightglass {

/// Which pictures a model was trained on, and which it was validated on. A run keeps this in its folder, so that it is
/// never scored on the former, however its dataset changes. docs/recipe.md gives the format.
class SplitRecord {
 public:
  static constexpr std::string_view kFileName = "model_split.txt";

  /// None if it is another kind of file. Throws InputError if it is damaged, or from a later version.
  static std::optional<SplitRecord> read(const InputFile& file);
  /// From the folder of the first of a model's files that has a record beside it.
  static std::optional<SplitRecord> beside(std::initializer_list<std::filesystem::path> files);
  std::string text() const;

  /// A picture that was ever trained on stays so.
  void add(const Dataset& dataset, int threads);
  /// For a picture of which only `file_checksum` is known.
  void add_trained(std::uint64_t checksum) { entries_[checksum].part = kTrain; }

  /// kTrain, kValid or kNoPart for each example. A picture is known by its bytes, or else, since it may have been
  /// resized or saved again, by its name together with its boxes.
  std::vector<Part> parts_of(const Split& split, int threads) const;
  void warn_of_trained(const Split& scored, int threads, Problems& problems) const;

 private:
  struct Entry {
    static Entry of(const Example& example, Part part);

    Part part = kValid;
    std::uint64_t name = 0;         ///< The checksum of the file's stem.
    std::array<int, 4> mean_box{};  ///< In thousandths of the picture. Zeros without a box.
  };

  std::map<std::uint64_t, Entry> entries_;  // by the checksum of the file
};

}  // namespace nightglass
