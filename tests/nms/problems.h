#pragma once

#include <cstdint>
#include <string>

#include "nightglass/combined_nms.h"

namespace nightglass::test {

struct NmsProblem {
  Tensor boxes;
  Tensor scores;
  CombinedNmsOptions options;

  /// Through the host form.
  CombinedNmsResult solve(const std::string& device) const;
  /// A result of the right shape, full of values that no call returns.
  CombinedNmsResult blank_result() const;
};

struct NmsShape {
  std::int64_t images = 1;
  std::int64_t boxes = 1;
  std::int64_t classes = 1;
  bool box_per_class = false;
};

enum class Scores {
  distinct,
  tied,       ///< A few values, with both zeros among them.
  ascending,  ///< Each beats all before it.
  wild,       ///< With NaN and infinities, also among the coordinates.
};

/// Boxes that crowd round `objects` places in each image, some flipped and some flat. The options are left unset.
NmsProblem make_problem(unsigned seed, const NmsShape& shape, Scores scores, int objects);

/// A small one, with everything drawn from the seed.
NmsProblem random_problem(unsigned seed);

/// The first place where the two differ, or nothing. NaN equals NaN, and the two zeros differ.
std::string difference(const CombinedNmsResult& got, const CombinedNmsResult& expected);

CombinedNmsOutputs outputs_in(CombinedNmsResult& result);

}  // namespace nightglass::test
