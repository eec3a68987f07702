#include "distributed/crew.h"

#include <algorithm>
#include <array>
#include <barrier>
#include <functional>
#include <future>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "distributed/mpi.h"
#include "nightglass/ranks.h"

namespace nightglass {
namespace {

/// Where the threads of one process meet.
struct Table {
  explicit Table(int count) : barrier(count), values(count) { messages.fill(std::vector<std::string>(count)); }

  std::barrier<> barrier;
  /// Used in turn, so that one thread can write its next message while another still reads the last.
  std::array<std::vector<std::string>, 2> messages;
  std::vector<float*> values;
};

class ThreadRank final : public Ranks {
 public:
  ThreadRank(int index, int count, std::shared_ptr<Table> table) : Ranks(index, count), table_(std::move(table)) {}

  std::string medium() const override { return "host memory"; }

 private:
  std::vector<std::string> swap_messages(std::string message) override {
    std::vector<std::string>& messages = table_->messages[swaps_++ % 2];
    messages[index()] = std::move(message);
    table_->barrier.arrive_and_wait();
    // Allocating could fail, and nothing may between a meeting and the sum that follows it.
    if (std::ranges::all_of(messages, &std::string::empty)) return {};
    return messages;
  }

  void add_up(std::span<float> values) override {
    table_->values[index()] = values.data();
    table_->barrier.arrive_and_wait();
    const auto [first, size] = slice_of(index(), values.size());
    float* const total = table_->values.front() + first;
    const std::span others = std::span(table_->values).subspan(1);
    for (const float* terms : others) std::transform(total, total + size, terms + first, total, std::plus());
    for (float* sums : others) std::copy_n(total, size, sums + first);
    table_->barrier.arrive_and_wait();
  }

  std::shared_ptr<Table> table_;
  unsigned swaps_ = 0;
};

}  // namespace

int launched_rank() {
  return at_boundary([] {
    const std::optional<Launch> launch = find_launch();
    return launch ? join_mpi(*launch).ranks.index() : 0;
  });
}

Crew::Crew(int ranks) {
  if (const std::optional<Launch> launch = find_launch()) {
    const MpiWorld world = join_mpi(*launch);
    members_ = {&world.ranks};
    turn_ = &world.turn;
    return;
  }
  const auto table = std::make_shared<Table>(ranks);
  for (int index = 0; index < ranks; ++index)
    members_.push_back(threads_.emplace_back(std::make_unique<ThreadRank>(index, ranks, table)).get());
}

void Crew::run(FunctionRef<void(Ranks&, int)> work) {
  std::unique_lock<std::mutex> lock;
  if (turn_ != nullptr) lock = std::unique_lock(*turn_, std::try_to_lock);
  if (turn_ != nullptr && !lock) {
    fail<ArgumentError>("another call is training in this process. Under mpirun, ranks make one call at a time");
  }
  const auto serve = [&](int member) { members_[member]->together([&] { work(*members_[member], member); }); };

  // None begins before all have a thread, since it would wait for the rest for ever.
  std::vector<std::jthread> threads;
  std::promise<void> all_started;
  try {
    const std::shared_future<void> start = all_started.get_future();
    for (int member = 1; member < size(); ++member) {
      threads.emplace_back([&serve, start, member] {
        try {
          start.get();
          serve(member);
        } catch (...) {  // NOLINT(bugprone-empty-catch): member 0 has heard of it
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
