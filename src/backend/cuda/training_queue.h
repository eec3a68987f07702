#pragma once

#include <array>
#include <vector>

#include "backend/cuda/kernels/trainable_weights.h"
#include "backend/cuda/kernels/updates.h"
#include "backend/cuda/queue.h"

namespace nightglass::cuda {

/// The queue of a device that trains. Forks go to a second stream, and small copies through page-locked memory. The
/// work on each array of weights is gathered into a few launches.
class TrainingQueue final : public StreamQueue {
 public:
  TrainingQueue(const Gpu& gpu, int batch);
  TrainingQueue(const TrainingQueue&) = delete;
  TrainingQueue& operator=(const TrainingQueue&) = delete;
  ~TrainingQueue() override;

  const Stream& stream() const override { return is_forking_ ? branch_ : trunk(); }
  void replay(int key, FunctionRef<void()> launches) override;
  void write(Address to, std::span<const std::byte> bytes) override;
  void read_during(std::span<const Reading> readings, FunctionRef<void()> meanwhile) override;
  void copy(Address to, Address from, std::size_t bytes) override;
  void fork(FunctionRef<void()> launches) override;
  void join(int open) override;

  void gather(const Packing& packing) { packings_.push_back(packing); }
  void gather(const ArrayUpdate& update) { updates_.push_back(update); }

 private:
  const Stream& trunk() const { return StreamQueue::stream(); }
  std::byte* reserve_staging(std::size_t bytes);

  std::vector<Packing> packings_;
  std::vector<ArrayUpdate> updates_;

  HostMemory staging_;
  std::size_t staging_bytes_ = 0;
  std::size_t staged_ = 0;  // the bytes that queued copies may still use
  Event copied_;

  Event fork_began_;
  std::array<Event, kMostForks> forks_ended_;  // in turn
  int forked_ = 0;
  int joined_ = 0;
  bool is_forking_ = false;
  Stream branch_;
};

/// Trainable kernels are only ever given such queues.
inline TrainingQueue& training_queue(Queue& queue) {
  return static_cast<TrainingQueue&>(queue);
}

}  // namespace nightglass::cuda
