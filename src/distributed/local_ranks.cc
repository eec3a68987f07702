#include "distributed/local_ranks.h"

#include <algorithm>
#include <array>
#include <barrier>
#include <functional>
#include <future>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "distributed/launcher.h"
#include "nightglass/ranks.h"

namespace nightglass {
namespace {

/// What the ranks of one process share.
struct SharedState {
  explicit SharedState(int count) : barrier(count), values(count) { messages.fill(std::vector<std::string>(count)); }

  std::barrier<> barrier;
  /// Used in turn, so that one thread can write its next message while another still reads the last.
  std::array<std::vector<std::string>, 2> messages;
  std::vector<float*> values;
};

class ThreadRank final : public Ranks {
 public:
  ThreadRank(int index, int count, std::shared_ptr<SharedState> shared)
      : Ranks(index, count), shared_(std::move(shared)) {}

  std::string medium() const override { return "host memory"; }

 private:
  std::vector<std::string> exchange_messages(std::string message) override {
    std::vector<std::string>& messages = shared_->messages[exchanges_++ % 2];
    messages[index()] = std::move(message);
    shared_->barrier.arrive_and_wait();
    // Allocating could fail, and nothing may between a barrier and the all-reduce that follows it.
    if (std::ranges::all_of(messages, &std::string::empty)) return {};
    return messages;
  }

  void all_reduce_piece(std::span<float> values) override {
    shared_->values[index()] = values.data();
    shared_->barrier.arrive_and_wait();
    const auto [first, size] = slice_of(index(), values.size());
    float* const total = shared_->values.front() + first;
    const std::span others = std::span(shared_->values).subspan(1);
    for (const float* terms : others) std::transform(total, total + size, terms + first, total, std::plus());
    for (float* sums : others) std::copy_n(total, size, sums + first);
    shared_->barrier.arrive_and_wait();
  }

  std::shared_ptr<SharedState> shared_;
  unsigned exchanges_ = 0;
};

}  // namespace

int launched_rank() {
  return at_boundary([] {
    const std::optional<Launch> launch = find_launch();
    return launch ? join_mpi(*launch).index() : 0;
  });
}

LocalRanks::LocalRanks(int ranks) {
  if (const std::optional<Launch> launch = find_launch()) {
    ranks_ = {&join_mpi(*launch)};
    return;
  }
  const auto shared = std::make_shared<SharedState>(ranks);
  for (int index = 0; index < ranks; ++index)
    ranks_.push_back(threads_.emplace_back(std::make_unique<ThreadRank>(index, ranks, shared)).get());
}

void LocalRanks::run(FunctionRef<void(Ranks&, int)> work) {
  const std::unique_lock lock(ranks_.front()->in_use, std::try_to_lock);
  if (!lock) fail<ArgumentError>("another call is training with these ranks, which make one call at a time");
  const auto serve = [&](int local_rank) {
    ranks_[local_rank]->together([&] { work(*ranks_[local_rank], local_rank); });
  };

  // None begins before all have a thread, since it would wait for the rest for ever.
  std::vector<std::jthread> threads;
  std::promise<void> all_started;
  try {
    const std::shared_future<void> start = all_started.get_future();
    for (int local_rank = 1; local_rank < size(); ++local_rank) {
      threads.emplace_back([&serve, start, local_rank] {
        try {
          start.get();
          serve(local_rank);
        } catch (...) {  // NOLINT(bugprone-empty-catch): local rank 0 has heard of it
        }
      });
    }
  } catch (const std::system_error& error) {
    fail<MemoryError>("cannot start a thread: {}", error.code().message());
  }
  all_started.set_value();
  serve(0);
}

}  // namespace nightglass
