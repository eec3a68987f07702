#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/communicator.h"
#include "base/task_queue.h"
#include "distributed/ranks.h"
#include "runtime/execution_plan.h"
#include "train/training_graph.h"

namespace nightglass {

/// The mini-batches of an iteration that one rank takes. They follow those of the ranks before it.
struct MiniBatchRange {
  int first = 0;
  int count = 1;
  int all = 1;

  static MiniBatchRange of(int rank, int ranks, int subdivisions) {
    const int begin = rank * subdivisions / ranks;
    return {begin, (rank + 1) * subdivisions / ranks - begin, subdivisions};
  }
};

/// The gradient all-reduce (allreduce) of data-parallel training. It sums the ranks' gradients, which Darknet calls
/// deltas, and merges their rolling statistics.
///
/// The deltas travel in buckets, each as soon as the last mini-batch's backward pass is done with it. They go over the
/// devices' own communicator (NCCL) if they have one, and otherwise through the host, on a thread of their own.
class GradientReducer {
 public:
  /// All ranks call this, and the functions below, together.
  GradientReducer(Ranks& ranks, const Device& device, std::vector<std::string>& warnings);
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer() { host_thread_.drain(); }

  /// What must lie first among a plan's parameters, so that a bucket is one piece of memory.
  static std::vector<ParameterId> leading_parameters(const TrainingGraph& training);

  /// "NCCL 2.28.9", "MPI"
  std::string medium() const { return communicator_ ? communicator_->name() : ranks_.medium(); }
  /// The ranks that train on this very device, this one included.
  int sharers() const { return sharers_; }

  /// For each new plan, once its parameters are written.
  void prepare(const TrainingGraph& training, const ExecutionPlan& plan, Queue& queue, Buffer& parameters);
  /// Launches the rest of the last mini-batch in parts, which are the same each time, and sends the buckets between.
  void overlap(std::size_t launched, FunctionRef<void(int part, std::size_t first_step, std::size_t last_step)> launch);
  /// When the queue is idle. Leaves the device with the whole iteration's deltas and statistics.
  void finish(const MiniBatchRange& share);
  /// A delta that `iteration`'s update holds back is already the sum over all ranks. Only the root keeps it, so that
  /// the next sum counts it once.
  void drop_held_deltas(std::int64_t iteration);
  /// In a handler: tells the other ranks of the failure, and ends what is under way. Nothing else may be called after.
  void abandon();

 private:
  struct Delta {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::size_t ready = 0;          ///< The steps after which it is complete; 0 if none adds to it.
    std::int64_t first_update = 0;  ///< The first iteration that uses it up.
  };

  struct Bucket {
    std::size_t offset = 0;
    std::size_t bytes = 0;  ///< With the padding between its deltas, which is summed too and never read.
    std::size_t ready = 0;
    std::vector<float> on_host{};
  };

  /// An array of rolling statistics. These lie at the start of the parameters, and are counted in floats.
  struct Statistic {
    std::size_t first = 0;
    std::size_t size = 0;
    double keep = 1;  ///< In a mini-batch. It is 1 in a frozen layer, and less than usual where layers share weights.
  };

  void open_communicator(const CommunicatingDevice& device, bool any_is_shared, std::vector<std::string>& warnings);
  void await_communicator();
  void find_deltas(const TrainingGraph& training, const ExecutionPlan& plan);
  void fill_buckets();
  void send(Bucket& bucket);
  void find_statistics(const TrainingGraph& training, const ExecutionPlan& plan);
  std::vector<float> read_statistics() const;
  void merge_statistics(const MiniBatchRange& share);

  Ranks& ranks_;
  int sharers_ = 1;
  std::unique_ptr<Communicator> communicator_;

  // Of the current plan
  Queue* queue_ = nullptr;
  Buffer* parameters_ = nullptr;
  std::size_t steps_ = 0;
  std::vector<Delta> deltas_;
  std::vector<Bucket> buckets_;  // by when they are ready
  std::vector<Statistic> statistics_;
  std::vector<float> agreed_;  // their values, as all ranks had them before this iteration
  bool holds_back_ = false;    // the buckets, until `finish`

  TaskQueue host_thread_{1};
  std::exception_ptr host_failure_;
};

}  // namespace nightglass
