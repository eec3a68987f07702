#include "base/team.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/os.h"
#include "base/per_process.h"

namespace nightglass {
namespace {

/// Longer than the gap between two layers, and about what a sleep and a wake would cost ten times over.
constexpr std::chrono::microseconds kSpinTime{300};

/// Returns whether `ready` came true within the spin time.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      os::spin_pause();
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

}  // namespace

/// A thread that belongs to at most one team at a time, and lives as long as the process.
class alignas(64) Team::Helper {
 public:
  Helper() {
    std::thread([this] { serve(); }).detach();
  }

  void offer(Team& team, int member) {
    team_ = &team;
    member_ = member;
    change(State::offered);
  }

  /// Takes the offer back, or waits for the helper if it has begun. So a helper that the system has not scheduled holds
  /// up no one.
  void settle() {
    State expected = State::offered;
    if (!state_.compare_exchange_strong(expected, State::idle)) await(State::idle);
  }

 private:
  enum class State : std::uint8_t { idle, offered, working };

  [[noreturn]] void serve() {
    for (;;) {
      await(State::offered);
      State expected = State::offered;
      if (!state_.compare_exchange_strong(expected, State::working)) continue;
      team_->run_shares(member_);
      change(State::idle);
    }
  }

  void change(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void await(State state) {
    const auto ready = [&] { return state_ == state; };
    // After any wake it spins again: an offer that was taken back is soon followed by another.
    while (!spin_until(ready)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!ready()) changed_.wait(lock);
      --sleepers_;
    }
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  Team* team_ = nullptr;
  int member_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Team::Pool {
 public:
  static Pool& shared() {
    // Never destroyed, because callers may still be at work when the process exits.
    static const auto* const kPool = new PerProcess<Pool>;
    return kPool->get();
  }

  void enter() { ++teams_; }

  void leave(std::vector<Helper*>& helpers) {
    resize(helpers, 0, 0);
    --teams_;
  }

  /// Brings a team of up to `threads` to its fair share of the cores.
  void rebalance(std::vector<Helper*>& helpers, int threads) {
    const int cores = std::max(cores_, threads);
    const int wanted = std::clamp(cores / teams_.load(std::memory_order_relaxed), 1, threads) - 1;
    if (static_cast<int>(helpers.size()) != wanted) resize(helpers, wanted, cores - 1);
  }

 private:
  void resize(std::vector<Helper*>& helpers, std::size_t wanted, std::size_t most_in_pool) {
    const std::lock_guard lock(mutex_);
    for (; helpers.size() > wanted; helpers.pop_back()) idle_.push_back(helpers.back());
    while (helpers.size() < wanted && (!idle_.empty() || hire(most_in_pool))) {
      helpers.push_back(idle_.back());
      idle_.pop_back();
    }
  }

  bool hire(std::size_t most_in_pool) {
    if (all_.size() >= most_in_pool) return false;
    idle_.reserve(most_in_pool);  // so that handing helpers back cannot fail
    try {
      idle_.push_back(&all_.emplace_back());
    } catch (const std::system_error&) {
      return false;  // no more threads to be had; the work is the same with fewer
    }
    return true;
  }

  const int cores_ = os::usable_cores();
  std::atomic<int> teams_{0};
  std::mutex mutex_;
  std::deque<Helper> all_;
  std::vector<Helper*> idle_;
};

Team::Team(int threads) : shares_(threads) {
  helpers_.reserve(threads - 1);
}

void Team::work(FunctionRef<void()> loops) {
  if (pool_ != nullptr) return loops();
  struct Leave {
    Team& team;
    ~Leave() { std::exchange(team.pool_, nullptr)->leave(team.helpers_); }
  };
  pool_ = &Pool::shared();
  pool_->enter();
  const Leave leave{*this};
  loops();
}

int Team::muster() {
  if (pool_ != nullptr) pool_->rebalance(helpers_, threads());
  return static_cast<int>(helpers_.size()) + 1;
}

void Team::for_each(int tasks, Body body) {
  if (tasks < 1) return;
  members_ = tasks > 1 ? std::min(tasks, muster()) : 1;
  body_ = &body;
  const auto start = [&](int member) { return static_cast<int>(std::int64_t{tasks} * member / members_); };
  for (int member = 0; member < members_; ++member) {
    shares_[member].left.store({start(member), start(member + 1)}, std::memory_order_relaxed);
  }
  for (int member = 1; member < members_; ++member) helpers_[member - 1]->offer(*this, member);
  run_shares(0);
  for (int member = 1; member < members_; ++member) helpers_[member - 1]->settle();
  body_ = nullptr;
}

int Team::Share::take(bool from_the_end) {
  Range range = left.load(std::memory_order_relaxed);
  while (range.begin < range.end) {
    const Range rest = from_the_end ? Range{range.begin, range.end - 1} : Range{range.begin + 1, range.end};
    if (left.compare_exchange_weak(range, rest, std::memory_order_relaxed))
      return from_the_end ? rest.end : range.begin;
  }
  return -1;
}

void Team::run_shares(int index) {
  const Body body = *body_;
  const int members = members_;
  Member member{index};
  for (int i = 0; i < members; ++i) {
    Share& share = shares_[(index + i) % members];
    for (int task = share.take(i > 0); task >= 0; task = share.take(i > 0)) body(task, member);
  }
}

}  // namespace nightglass
