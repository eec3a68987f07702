#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "dataset/dataset.h"

namespace nightglass {

struct ExampleChecksums {
  std::uint64_t image = 0;
  std::uint64_t labels = 0;

  bool operator==(const ExampleChecksums&) const = default;
};

/// What a run trains, and on what. A checkpoint stores it, so that no other job takes the checkpoint for its own.
struct JobIdentity {
  std::string cfg_name{};  ///< Without its folder. Empty in a checkpoint of format 2, which has none of these fields.
  std::string cfg_text{};
  std::string class_names{};
  std::vector<ExampleChecksums> examples{};  ///< In the order of the training list.

  static JobIdentity of(const std::filesystem::path& cfg, const InputFile& cfg_text,
                        const std::vector<std::string>& names, const Split& train, int threads);

  /// How `now` differs from this. The errors make it another job. The rest are edits that a run can go on with.
  Problems differences(const JobIdentity& now) const;
};

}  // namespace nightglass
