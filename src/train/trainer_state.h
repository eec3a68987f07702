#pragma once

#include <functional>
#include <span>
#include <vector>

#include "train/training_plan.h"

namespace nightglass {

/// A trainer's weights and optimiser between two updates, and how to read them from where they lie.
class TrainerState {
 public:
  enum class Values : std::uint8_t { current, averaged };

  /// Reads from an offset among the plan's parameters.
  using Reader = std::function<void(std::size_t offset, std::span<std::byte> to)>;

  struct Moment {
    std::uint64_t seen = 0;
    std::int64_t iteration = 0;
    bool has_average = false;
  };

  /// Floats among the plan's parameters.
  struct Array {
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  TrainerState(Network network, const TrainingPlan& compiled, const Moment& moment, Reader read);

  bool has_average() const { return moment_.has_average; }
  /// A file in Darknet's format. Throws DivergenceError if a value is not finite.
  std::vector<std::byte> weights_file(Values values = Values::current) const;

  /// All that the weights file lacks in order to go on exactly: piled-up deltas, velocities, squares and averages.
  std::vector<float> optimizer_state() const;
  const std::vector<Array>& optimizer_arrays() const { return optimizer_; }
  std::size_t optimizer_size() const;

 private:
  Network network_;
  Moment moment_;
  Reader read_;
  std::vector<Array> current_;  // for each of the network's arrays
  std::vector<Array> averaged_;
  std::vector<Array> optimizer_;
};

}  // namespace nightglass
