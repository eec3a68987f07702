#include "train/gradient_reducer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <set>

#include "base/errors.h"
#include "base/os.h"

namespace nightglass {
namespace {

// The last bucket's all-reduce overlaps with nothing, so it should be small. But each bucket adds latency.
constexpr std::size_t kFewestBuckets = 16;
constexpr std::size_t kLargestBucket = 16 << 20;

template <class T>
bool all_equal(const std::vector<T>& values) {
  return std::ranges::count(values, values.front()) == std::ssize(values);
}

}  // namespace

GradientReducer::GradientReducer(Ranks& ranks, const Device& device, std::vector<std::string>& warnings)
    : ranks_(ranks) {
  const auto* communicating = dynamic_cast<const CommunicatingDevice*>(&device);
  const std::vector<std::string> devices =
      ranks.all_gather(communicating != nullptr ? communicating->identity() : os::host_name() + " " + device.info().id);
  sharers_ = static_cast<int>(std::ranges::count(devices, devices[ranks.index()]));
  if (communicating != nullptr)
    open_communicator(*communicating, std::set(devices.begin(), devices.end()).size() < devices.size(), warnings);
}

void GradientReducer::open_communicator(const CommunicatingDevice& device, bool any_is_shared,
                                        std::vector<std::string>& warnings) {
  std::string obstacle = any_is_shared ? "several ranks share a card" : "";
  try {
    if (obstacle.empty()) communicator_ = device.make_communicator();
  } catch (const DeviceError& error) {
    obstacle = fmt::format("on {}, {}", os::host_name(), error.what());
  }
  obstacle = std::ranges::max(ranks_.all_gather(obstacle));
  if (obstacle.empty()) {
    const std::vector<std::string> names = ranks_.all_gather(communicator_->name());
    if (all_equal(names)) {
      const std::string group_id = ranks_.all_gather(ranks_.is_root() ? communicator_->make_group_id() : "").front();
      communicator_->join(group_id, ranks_.index(), ranks_.count());
      return await_communicator();
    }
    obstacle = fmt::format("the ranks have both {} and {}", std::ranges::min(names), std::ranges::max(names));
  }
  communicator_.reset();
  warnings.push_back(fmt::format("the cards exchange by {}, which is slower than directly: {}", medium(), obstacle));
}

std::vector<ParameterId> GradientReducer::leading_parameters(const TrainingGraph& training) {
  std::vector<ParameterId> ids = training.rolling_statistics;
  for (const TrainingGraph::Learnable& learnable : training.learnables) ids.push_back(learnable.delta);
  return ids;
}

void GradientReducer::prepare(const TrainingGraph& training, const ExecutionPlan& plan, Queue& queue,
                              Buffer& parameters) {
  queue_ = &queue;
  parameters_ = &parameters;
  steps_ = plan.entries.size() - training.update_nodes;
  find_deltas(training, plan);
  fill_buckets();
  find_statistics(training, plan);
  if (!all_equal(ranks_.all_gather_value(deltas_.empty() ? 0 : deltas_.back().offset))) {
    fail<DeviceError>("the ranks' devices lay the network out differently, since their largest allocations differ");
  }
  // A plan's first run loads kernels and allocates, which can wait for a sum that in turn waits for another card.
  holds_back_ = communicator_ != nullptr;
}

void GradientReducer::find_deltas(const TrainingGraph& training, const ExecutionPlan& plan) {
  const Graph& graph = plan.graph;
  std::vector<std::size_t> ready(graph.parameters.size());
  std::vector first_update(graph.parameters.size(), std::numeric_limits<std::int64_t>::max());
  for (std::size_t step = 0; step < plan.entries.size(); ++step) {
    const Node& node = plan.entries[step].step.node;
    const auto* update = std::get_if<ops::Update>(&node.op);
    for (const ParameterId id : node.parameters) {
      if (update != nullptr) first_update[id] = update->first_iteration;
      if (update == nullptr) ready[id] = step + 1;
    }
  }
  deltas_.clear();
  for (const TrainingGraph::Learnable& learnable : training.learnables) {
    const ParameterId id = learnable.delta;
    deltas_.push_back(
        {plan.parameter_offsets[id], graph.parameters[id].size() * sizeof(float), ready[id], first_update[id]});
  }
}

void GradientReducer::fill_buckets() {
  std::size_t total = 0;
  for (const Delta& delta : deltas_) total += delta.ready > 0 ? delta.bytes : 0;
  const std::size_t enough = std::min(total / kFewestBuckets, kLargestBucket);

  buckets_.clear();
  bool is_open = false;
  for (const Delta& delta : std::views::reverse(deltas_)) {
    if (delta.ready > 0) {
      if (!is_open) buckets_.push_back({delta.offset + delta.bytes});
      Bucket& bucket = buckets_.back();
      bucket = {delta.offset, bucket.offset + bucket.bytes - delta.offset, std::max(bucket.ready, delta.ready)};
    }
    is_open = delta.ready > 0 && buckets_.back().bytes < enough;
  }
  std::ranges::stable_sort(buckets_, {}, &Bucket::ready);
}

void GradientReducer::overlap(std::size_t launched, FunctionRef<void(int, std::size_t, std::size_t)> launch) {
  int part = 0;
  const auto launch_up_to = [&](std::size_t step) {
    if (step > launched) launch(part++, std::exchange(launched, step), step);
  };
  for (Bucket& bucket : buckets_) {
    launch_up_to(bucket.ready);
    if (!holds_back_) send(bucket);
  }
  launch_up_to(steps_);
}

void GradientReducer::send(Bucket& bucket) {
  const Address address{parameters_, bucket.offset};
  if (communicator_) return communicator_->start_sum(*queue_, address, bucket.bytes / sizeof(float));

  bucket.on_host.resize(bucket.bytes / sizeof(float));
  queue_->read(address, std::as_writable_bytes(std::span(bucket.on_host)));
  host_thread_.submit([this, &bucket](bool /*overdue*/) {
    try {
      if (!host_failure_) ranks_.all_reduce(bucket.on_host);
    } catch (...) {
      host_failure_ = std::current_exception();
    }
  });
}

/// All ask together, since a failure may show on one rank alone.
void GradientReducer::await_communicator() {
  await_ranks([this] { return std::ranges::min(ranks_.all_gather_value(communicator_->is_idle() ? 1 : 0)) == 1; });
}

void GradientReducer::finish(const MiniBatchRange& share) {
  host_thread_.drain();
  if (host_failure_) std::rethrow_exception(host_failure_);
  if (std::exchange(holds_back_, false)) {
    ranks_.barrier();
    for (Bucket& bucket : buckets_) send(bucket);
  }
  // A communicator would wait for ever for a rank that has failed. The barrier throws that rank's error first.
  if (communicator_) ranks_.barrier();
  merge_statistics(share);
  if (communicator_) return await_communicator();
  for (const Bucket& bucket : buckets_) parameters_->write(bucket.offset, std::as_bytes(std::span(bucket.on_host)));
}

void GradientReducer::find_statistics(const TrainingGraph& training, const ExecutionPlan& plan) {
  statistics_.clear();
  for (const ParameterId id : training.rolling_statistics) {
    const auto moves = std::ranges::count_if(plan.graph.nodes, [id](const Node& node) {
      return std::holds_alternative<ops::BatchStatistics>(node.op) && std::ranges::count(node.parameters, id) > 0;
    });
    statistics_.push_back({plan.parameter_offsets[id] / sizeof(float), plan.graph.parameters[id].size(),
                           std::pow(1.0 - ops::BatchStatistics::kRollingRate, moves)});
  }
  if (!statistics_.empty()) agreed_ = read_statistics();
}

std::vector<float> GradientReducer::read_statistics() const {
  std::vector<float> values(statistics_.back().first + statistics_.back().size);
  queue_->read({parameters_}, std::as_writable_bytes(std::span(values)));
  return values;
}

/// Gives batch norm's rolling statistics the values that one rank would reach by taking all mini-batches in turn.
///
/// A mini-batch makes R into q·R + (1 - q)·statistic. That is linear, so a rank that took n of them from R to R' has
/// added R' - qⁿ·R, and each mini-batch of a later rank would have multiplied that by q.
void GradientReducer::merge_statistics(const MiniBatchRange& share) {
  if (statistics_.empty()) return;
  const std::vector<float> moved = read_statistics();
  std::vector<float> added(moved.size());
  for (const auto& [first, size, keep] : statistics_) {
    const double own = std::pow(keep, share.count);
    const double later = std::pow(keep, share.all - share.first - share.count);
    for (std::size_t i = first; i < first + size; ++i)
      added[i] = static_cast<float>(later * (moved[i] - own * agreed_[i]));
  }
  ranks_.all_reduce(added);
  for (const auto& [first, size, keep] : statistics_) {
    const double all = std::pow(keep, share.all);
    for (std::size_t i = first; i < first + size; ++i) agreed_[i] = static_cast<float>(all * agreed_[i] + added[i]);
  }
  parameters_->write(0, std::as_bytes(std::span(agreed_)));
}

void GradientReducer::drop_held_deltas(std::int64_t iteration) {
  if (ranks_.is_root()) return;
  for (const Delta& delta : deltas_) {
    if (delta.ready > 0 && iteration < delta.first_update)
      parameters_->write(delta.offset, std::vector<std::byte>(delta.bytes));
  }
}

void GradientReducer::abandon() {
  host_thread_.drain();
  ranks_.share_failure();
  communicator_.reset();
}

}  // namespace nightglass
