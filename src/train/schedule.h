#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/cfg.h"

namespace nightglass {

/// The learning-rate schedule that `[net]` asks for: the burn-in (warm-up), and then the policy.
class Schedule {
 public:
  /// The first gradients of a network are huge, and it takes about this many small steps to leave them behind.
  static constexpr int kShortestBurnIn = 100;

  /// `iterations` replaces `max_batches`, and scales the other counts with it, but does not shrink the burn-in below
  /// `shortest_burn_in`. Throws InputError.
  explicit Schedule(Section& net, std::optional<int> iterations = {}, int shortest_burn_in = kShortestBurnIn);

  /// 0 if the cfg does not say.
  int iterations() const { return iterations_; }
  int burn_in() const { return burn_in_; }
  /// Iterations count from 1. The policy `random` uses `uniform`, a draw from 0 to 1.
  float rate(std::int64_t iteration, double uniform = 1) const;

 private:
  enum class Policy : std::uint8_t { constant, steps, step, exp, poly, sigmoid, random, sgdr };

  double factor(double t, double uniform) const;
  double restarted(double t) const;

  Policy policy_ = Policy::constant;
  int iterations_;
  int burn_in_ = 0;
  double rate_;
  double least_rate_;
  double power_;
  double gamma_;
  double scale_;
  int step_ = 1;
  int cycle_ = 1;
  int cycle_growth_ = 1;
  std::vector<int> steps_;
  std::vector<float> scales_;
};

}  // namespace nightglass
