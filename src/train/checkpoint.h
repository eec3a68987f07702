#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "nightglass/image.h"
#include "train/history.h"
#include "train/job_identity.h"

namespace nightglass {

/// All that a run needs to resume exactly. It holds the weights too, because one file can be replaced atomically and
/// two cannot. docs/training.md gives the format.
struct Checkpoint {
  std::uint64_t seed = 0;
  std::int32_t iterations = 0;
  std::int32_t batch = 0;
  std::int32_t subdivisions = 0;
  std::int32_t follows_cfg = 0;      ///< 1 if `iterations` is `max_batches`, and not an option.
  Size size{};                       ///< The option, or 0x0.
  std::vector<std::byte> weights{};  ///< A file in Darknet's format.
  std::vector<float> optimizer{};
  History history{};
  // Format 2 ends here.
  std::int32_t shortest_burn_in = 0;  ///< As for Schedule. A run keeps the schedule that it began with.
  JobIdentity job{};
  std::int32_t tile = 0;  ///< 1 if the run cuts tiles.

  /// Throws InputError if it is damaged, or from a later version.
  static Checkpoint read(const InputFile& file);
  std::vector<std::byte> encode() const;
};

}  // namespace nightglass
