#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/binding.h"
#include "runtime/program.h"

namespace nightglass {

/// One image's way through a program. It asks for boxes or for the outputs.
struct Request {
  Frame frame;
  std::optional<DetectionJob> detection{};
  std::vector<std::span<float>> outputs{};  ///< Where each output goes, unless there is a detection job.
  Upload* upload = nullptr;                 ///< Already started on `frame` when a context gets the request.
  bool failed_to_decode = false;            ///< Set by the Scheduler. The results then mean nothing.
};

/// All that changes while a program runs: an arena and a queue. One thread uses it at a time.
/// After an exception it is only fit to be destroyed.
class Context {
 public:
  /// `program` must outlive it.
  Context(const Program& program, int capacity);

  int capacity() const { return capacity_; }

  /// The requests of one batch all ask for the same kind of result.
  void run(std::span<Request* const> batch);
  /// The same for outputs, `runs` times over. Returns the milliseconds of each run, without the transfers.
  std::vector<double> time_runs(std::span<Request* const> batch, int runs);
  /// Returns the milliseconds of each step in one run.
  std::vector<double> time_steps(std::span<Request* const> batch);
  /// Runs the trunk, and shows each step's first input just before the step reads it.
  void run_watched(std::span<Request* const> batch, FunctionRef<void(std::size_t step, const DeviceTensor&)> watch);

  // For tests that watch the guard zones.
  Address arena() const { return {arena_.get(), 0}; }
  Queue& queue() const { return *queue_; }

 private:
  Context(const Program& program, int capacity, const ArenaPlan& arena_plan);

  void sample(std::span<Request* const> batch);
  void launch(int batch, bool with_outputs);
  void read_outputs(std::span<Request* const> batch);

  const ExecutionPlan& plan_;
  int capacity_;
  std::unique_ptr<Buffer> arena_;
  std::unique_ptr<Queue> queue_;  // after the arena, so that its work ends before the arena goes
  Binding binding_;
  DetectionPlan detection_;
};

}  // namespace nightglass
