#include "train/rolling_statistics.h"

#include <algorithm>
#include <cmath>

namespace nightglass {

RollingStatistics::RollingStatistics(const ExecutionPlan& plan, std::span<const ParameterId> ids, Queue& queue,
                                     Buffer& parameters)
    : queue_(queue), parameters_(parameters) {
  for (const ParameterId id : ids) {
    const auto moves = std::ranges::count_if(plan.graph.nodes, [id](const Node& node) {
      return std::holds_alternative<ops::BatchStatistics>(node.op) && std::ranges::count(node.parameters, id) > 0;
    });
    arrays_.push_back({plan.parameter_offsets[id] / sizeof(float), plan.graph.parameters[id].size(),
                       std::pow(1.0 - ops::BatchStatistics::kRollingRate, moves)});
  }
  if (!arrays_.empty()) agreed_ = read();
}

std::vector<float> RollingStatistics::read() const {
  std::vector<float> values(arrays_.back().first + arrays_.back().size);
  queue_.read({&parameters_}, std::as_writable_bytes(std::span(values)));
  return values;
}

void RollingStatistics::merge(Ranks& ranks, const MiniBatchRange& share) {
  if (arrays_.empty()) return;
  const std::vector<float> moved = read();
  std::vector<float> added(moved.size());
  for (const auto& [first, size, keep] : arrays_) {
    const double own = std::pow(keep, share.count);
    const double later = std::pow(keep, share.all - share.first - share.count);
    for (std::size_t i = first; i < first + size; ++i)
      added[i] = static_cast<float>(later * (moved[i] - own * agreed_[i]));
  }
  ranks.all_reduce(added);
  for (const auto& [first, size, keep] : arrays_) {
    const double all = std::pow(keep, share.all);
    for (std::size_t i = first; i < first + size; ++i) agreed_[i] = static_cast<float>(all * agreed_[i] + added[i]);
  }
  parameters_.write(0, std::as_bytes(std::span(agreed_)));
}

}  // namespace nightglass
