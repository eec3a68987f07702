#include "distributed/ranks.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/errors.h"
#include "base/os.h"
#include "distributed/launcher.h"

namespace nightglass {
namespace {

/// Far from the end of the 32 bits that MPI counts in, and a bound on the memory that a call takes.
constexpr std::size_t kLargestPiece = 32 << 20;

// A message is empty, or begins with one of these: its text is the caller's, or that of an error of some kind.
constexpr char kFine = 0;
constexpr char kFirstErrorKind = 1;

struct ErrorKind {
  bool (*fits)(const std::exception*);
  std::exception_ptr (*make)(const std::string&);
};

template <class Caught, class Thrown = Caught>
constexpr ErrorKind kKindOf{[](const std::exception* error) { return dynamic_cast<const Caught*>(error) != nullptr; },
                            [](const std::string& text) { return std::make_exception_ptr(Thrown(text)); }};

constexpr std::array kErrorKinds{kKindOf<ArgumentError>,
                                 kKindOf<InputError>,
                                 kKindOf<OutputError>,
                                 kKindOf<DeviceError>,
                                 kKindOf<MemoryError>,
                                 kKindOf<DivergenceError>,
                                 kKindOf<std::bad_alloc, MemoryError>,
                                 kKindOf<std::exception, Error>};

std::string failure_message(const std::exception& error, int rank) {
  const auto* kind = std::ranges::find_if(kErrorKinds, [&](const ErrorKind& each) { return each.fits(&error); });
  const bool lacks_message = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return fmt::format("{}rank {} on {}: {}", static_cast<char>(kFirstErrorKind + (kind - kErrorKinds.begin())), rank,
                     os::host_name(), lacks_message ? "out of host memory" : error.what());
}

std::string current_failure_message(int rank) {
  try {
    throw;
  } catch (const std::exception& error) {
    return failure_message(error, rank);
  } catch (...) {
    return failure_message(Error("a callback threw an exception"), rank);
  }
}

}  // namespace

void Ranks::together(FunctionRef<void()> work) {
  failure_ = nullptr;
  has_succeeded_ = false;
  try {
    work();
    barrier();
    has_succeeded_ = true;
  } catch (...) {
    share_failure();
    throw;
  }
}

void Ranks::share_failure() {
  if (failure_ || count_ == 1) return;
  failure_ = std::current_exception();
  std::string message = current_failure_message(index_);
  try {
    exchange_messages(std::move(message));
  } catch (const RankError&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell, and the first error says more
  }
}

std::vector<std::string> Ranks::all_gather(std::string_view message) {
  std::vector<std::string> messages = exchange_or_throw(message);
  messages.resize(count_);
  return messages;
}

std::vector<std::string> Ranks::exchange_or_throw(std::string_view message) {
  if (failure_) std::rethrow_exception(failure_);
  std::vector<std::string> messages = exchange_messages(message.empty() ? "" : kFine + std::string(message));
  for (std::string& each : messages) {
    if (each.empty()) continue;
    const char kind = each.front();
    each.erase(0, 1);
    if (kind == kFine) continue;
    failure_ = kErrorKinds.at(kind - kFirstErrorKind).make(each);
    std::rethrow_exception(failure_);
  }
  return messages;
}

void Ranks::broadcast(std::vector<std::byte>& bytes) {
  bytes.resize(all_gather_value(bytes.size()).front());
  for (std::size_t first = 0; first < bytes.size(); first += kLargestPiece) {
    const std::span piece = std::span(bytes).subspan(first, std::min(kLargestPiece, bytes.size() - first));
    const std::string sent = std::move(all_gather(is_root() ? to_message<std::byte>(piece) : "").front());
    std::memcpy(piece.data(), sent.data(), piece.size());
  }
}

void Ranks::all_reduce(std::span<float> values) {
  while (!values.empty()) {
    const std::size_t count = std::min(values.size(), kLargestPiece / sizeof(float));
    barrier();
    all_reduce_piece(values.first(count));
    values = values.subspan(count);
  }
}

Ranks::Slice Ranks::slice_of(int rank, std::size_t values) const {
  const std::size_t first = values * rank / count_;
  return {first, values * (rank + 1) / count_ - first};
}

void await_ranks(FunctionRef<bool()> is_done, bool times_out) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!is_done()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < 100us) continue;  // ranks that are in step answer sooner than a sleep would end
    if (times_out && waited > 1s && waited > rank_timeout()) {
      fail<RankError>(
          "the other ranks have not answered for {} s. One of them has stopped, or the network is down. If a rank may "
          "take that long to start or to evaluate, raise NIGHTGLASS_RANK_TIMEOUT",
          rank_timeout().count());
    }
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 16, 20us, 1ms));
  }
}

}  // namespace nightglass
