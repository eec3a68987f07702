#include "backend/cuda/training_queue.h"

#include <cstring>
#include <utility>

namespace nightglass::cuda {

TrainingQueue::TrainingQueue(const Gpu& gpu, int batch)
    : StreamQueue(gpu, batch),
      // The host sleeps on it, and leaves its core to the data loader.
      copied_(make_event(gpu, cudaEventDisableTiming | cudaEventBlockingSync)),
      fork_began_(make_event(gpu, cudaEventDisableTiming)),
      branch_(gpu) {
  for (Event& event : forks_ended_) event = make_event(gpu, cudaEventDisableTiming);
}

TrainingQueue::~TrainingQueue() {
  trunk().gpu().release([this] { return cudaStreamSynchronize(trunk().handle()); });  // for the staging memory
}

void TrainingQueue::replay(int key, FunctionRef<void()> launches) {
  StreamQueue::replay(key, [&] {
    // A recording that was spoiled may have stopped anywhere.
    packings_.clear();
    updates_.clear();
    joined_ = forked_ = 0;
    is_forking_ = false;
    launches();
  });
}

std::byte* TrainingQueue::reserve_staging(std::size_t bytes) {
  constexpr std::size_t kSpare = 64 << 10;
  if (staged_ + bytes > staging_bytes_) {
    trunk().finish();
    staged_ = 0;
    if (const std::size_t ample = 2 * bytes + kSpare; ample > staging_bytes_) {
      staging_ = allocate_on_host(trunk().gpu(), ample);
      staging_bytes_ = ample;
    }
  }
  return static_cast<std::byte*>(staging_.get()) + std::exchange(staged_, staged_ + bytes);
}

void TrainingQueue::write(Address to, std::span<const std::byte> bytes) {
  const Gpu::Scope scope(trunk().gpu());
  std::byte* staged = reserve_staging(bytes.size());
  std::memcpy(staged, bytes.data(), bytes.size());
  trunk().copy(to.as<std::byte>(), staged, bytes.size(), cudaMemcpyHostToDevice);
}

void TrainingQueue::read_during(std::span<const Reading> readings, FunctionRef<void()> meanwhile) {
  std::size_t bytes = 0;
  for (const Reading& reading : readings) bytes += reading.to.size();
  std::byte* const staged = reserve_staging(bytes);
  for (std::byte* next = staged; const auto& [from, to] : readings)
    trunk().copy(std::exchange(next, next + to.size()), from.as<std::byte>(), to.size(), cudaMemcpyDeviceToHost);
  trunk().signal(copied_);
  meanwhile();
  trunk().gpu().check("finish its work", [&] { return cudaEventSynchronize(copied_.get()); });
  for (std::byte* next = staged; const Reading& reading : readings)
    std::memcpy(reading.to.data(), std::exchange(next, next + reading.to.size()), reading.to.size());
  staged_ = 0;
}

void TrainingQueue::copy(Address to, Address from, std::size_t bytes) {
  trunk().copy(to.as<std::byte>(), from.as<std::byte>(), bytes, cudaMemcpyDeviceToDevice);
  trunk().finish();
}

void TrainingQueue::fork(FunctionRef<void()> launches) {
  trunk().signal(fork_began_);
  branch_.await(fork_began_);
  is_forking_ = true;
  launches();
  is_forking_ = false;
  branch_.signal(forks_ended_.at(forked_++ % kMostForks));
}

void TrainingQueue::join(int open) {
  if (forked_ - joined_ > open) {
    joined_ = forked_ - open;
    trunk().await(forks_ended_.at((joined_ - 1) % kMostForks));
  }
  launch_updates(trunk(), std::exchange(updates_, {}));
  launch_packings(trunk(), std::exchange(packings_, {}));
}

}  // namespace nightglass::cuda
