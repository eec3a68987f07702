#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/file.h"
#include "nightglass/image.h"

namespace nightglass {

/// One iteration, as the chart and the CSV file show it.
struct IterationRecord {
  static constexpr float kNoScore = -1;

  std::int32_t iteration = 0;
  float loss = 0;
  float average_loss = 0;
  float rate = 0;
  float score = kNoScore;
};

/// All that a run needs to go on exactly. It holds the weights too: one file can be replaced in one step, and two
/// cannot. docs/training.md gives the format.
struct Checkpoint {
  std::uint64_t seed = 0;
  std::int32_t iterations = 0;
  std::int32_t batch = 0;
  std::int32_t subdivisions = 0;
  std::int32_t follows_cfg = 0;      ///< 1 if `iterations` is `max_batches`, and not an option.
  Size size{};                       ///< The option, or 0x0.
  std::vector<std::byte> weights{};  ///< A file in Darknet's format.
  std::vector<float> optimizer{};
  std::vector<IterationRecord> history{};

  /// Throws InputError if it is damaged, or from a later version.
  static Checkpoint read(const InputFile& file);
  std::vector<std::byte> encode() const;
};

}  // namespace nightglass
