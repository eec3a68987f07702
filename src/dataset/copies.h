#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/problems.h"
#include "nightglass/dataset.h"

// Copies of a picture: with the same pixels, or saved again in another format or size.
namespace nightglass {

struct Fingerprint {
  static constexpr int kSide = 12;

  static Fingerprint of(const ImageView& image);

  std::size_t pixels = 0;                                 ///< A hash of all of them. It holds only in this process.
  std::array<std::uint8_t, kSide * kSide * 3> colours{};  ///< The mean of each cell of a grid.
};

/// A decoded example. Both parts must outlive it.
struct Picture {
  const Example* example = nullptr;
  const Fingerprint* fingerprint = nullptr;
};

/// The two are in step.
std::vector<Picture> pictures_of(const Split& split, std::span<const Fingerprint> fingerprints);

/// For each picture the place of one of its copies, which is the same for all of them.
std::vector<std::size_t> group_copies(std::span<const Picture> pictures);

/// Warns of those of `scored` that are also in `trained`. `split` is what they are called: "validation".
void check_overlap(std::span<const Picture> trained, std::span<const Picture> scored, std::string_view split,
                   Problems& problems);

}  // namespace nightglass
