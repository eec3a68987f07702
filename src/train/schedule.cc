#include "train/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/errors.h"
#include "formats/text.h"

namespace nightglass {

using namespace std::string_view_literals;

Schedule::Schedule(Section& net, std::optional<int> iterations, int shortest_burn_in)
    : iterations_(iterations.value_or(net.integer("max_batches", 0))),
      rate_(net.real("learning_rate")),
      least_rate_(net.real("learning_rate_min")),
      power_(net.real("power")),
      gamma_(net.real("gamma")),
      scale_(net.real("scale")) {
  constexpr std::array kPolicies{"constant"sv, "steps"sv,   "step"sv,   "exp"sv,
                                 "poly"sv,     "sigmoid"sv, "random"sv, "sgdr"sv};
  const std::string_view policy = net.text("policy");
  if (const auto* known = std::ranges::find(kPolicies, policy); known != kPolicies.end()) {
    policy_ = static_cast<Policy>(known - kPolicies.begin());
  } else {
    net.warn(net.line_of("policy"), fmt::format("unknown policy {} means a constant rate; the nearest known one is {}",
                                                excerpt(policy), nearest_word(policy, kPolicies).word));
  }
  if (!(rate_ >= 0)) net.reject("learning_rate", fmt::format("found learning_rate={}; expected 0 or more", rate_));

  const int written = net.integer("max_batches");
  const auto scaled = [&](int count) {
    if (written == 0) return count;
    return static_cast<int>(
        std::min<std::int64_t>(std::int64_t{count} * iterations_ / written, Section::kLargestInteger));
  };
  const int burn_in = net.integer("burn_in", 0);
  burn_in_ = std::max(scaled(burn_in), std::min(burn_in, shortest_burn_in));
  if (policy_ == Policy::step || policy_ == Policy::sigmoid) step_ = std::max(1, scaled(net.integer("step", 1)));
  if (policy_ == Policy::sgdr) {
    cycle_ = std::max(1, net.has("sgdr_cycle") ? scaled(net.integer("sgdr_cycle", 1)) : iterations_);
    cycle_growth_ = net.integer("sgdr_mult", 1);
  }
  if (policy_ == Policy::poly && iterations_ == 0) net.reject("policy", "policy=poly needs max_batches");
  if (policy_ == Policy::steps) {
    steps_ = net.integers("steps");
    scales_ = net.reals("scales");
    if (steps_.empty() || scales_.size() < steps_.size()) {
      net.reject(
          "policy",
          fmt::format("policy=steps has {} steps and {} scales; expected at least one step, and a scale for each",
                      steps_.size(), scales_.size()));
    }
    std::ranges::transform(steps_, steps_.begin(), scaled);
  }
}

float Schedule::rate(std::int64_t iteration, double uniform) const {
  const auto t = static_cast<double>(iteration);
  if (iteration < burn_in_) return static_cast<float>(rate_ * std::pow(t / burn_in_, power_));
  return static_cast<float>(policy_ == Policy::sgdr ? restarted(t) : rate_ * factor(t, uniform));
}

double Schedule::factor(double t, double uniform) const {
  switch (policy_) {
    case Policy::steps: {
      double product = 1;
      for (std::size_t k = 0; k < steps_.size() && steps_[k] <= t; ++k) product *= scales_[k];
      return product;
    }
    case Policy::step:
      return std::pow(scale_, std::floor(t / step_));
    case Policy::exp:
      return std::pow(gamma_, t);
    case Policy::poly:
      return std::pow(std::max(0.0, 1 - t / iterations_), power_);
    case Policy::sigmoid:
      return 1 / (1 + std::exp(gamma_ * (t - step_)));
    case Policy::random:
      return std::pow(uniform, power_);
    default:
      return 1;
  }
}

double Schedule::restarted(double t) const {
  double cycle = cycle_;
  if (cycle_growth_ == 1) t -= cycle * std::max(0.0, std::ceil(t / cycle) - 1);
  while (cycle < t) t -= std::exchange(cycle, cycle * cycle_growth_);
  return least_rate_ + (rate_ - least_rate_) * (1 + std::cos(std::numbers::pi * t / cycle)) / 2;
}

}  // namespace nightglass
