// MPI without its header, since that would tie the build to one family. The two differ in the type and the values of
// their handles, and only three handles are needed here.

#include "distributed/launcher.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <future>
#include <numeric>
#include <thread>

#include "base/errors.h"
#include "base/os.h"
#include "base/strings.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define NIGHTGLASS_MPI(name, ...) int (*name)(__VA_ARGS__) = library.function<int(__VA_ARGS__)>(#name)

namespace nightglass {
namespace {

constexpr int kThreadSerialized = 2;

/// A started MPI, and a communicator of our own. Open MPI's handles are addresses, and MPICH's are ints.
template <class Handle>
struct Session {
  os::SharedLibrary library;
  NIGHTGLASS_MPI(MPI_Initialized, int*);
  NIGHTGLASS_MPI(MPI_Init_thread, int*, char***, int, int*);
  NIGHTGLASS_MPI(MPI_Query_thread, int*);
  NIGHTGLASS_MPI(MPI_Finalized, int*);
  NIGHTGLASS_MPI(MPI_Finalize, void);
  NIGHTGLASS_MPI(MPI_Error_string, int, char*, int*);
  NIGHTGLASS_MPI(MPI_Comm_rank, Handle, int*);
  NIGHTGLASS_MPI(MPI_Comm_size, Handle, int*);
  NIGHTGLASS_MPI(MPI_Comm_dup, Handle, Handle*);
  NIGHTGLASS_MPI(MPI_Comm_set_errhandler, Handle, Handle);
  NIGHTGLASS_MPI(MPI_Iallgather, const void*, int, Handle, void*, int, Handle, Handle, Handle*);
  NIGHTGLASS_MPI(MPI_Iallgatherv, const void*, int, Handle, void*, const int*, const int*, Handle, Handle, Handle*);
  NIGHTGLASS_MPI(MPI_Ialltoallv, const void*, const int*, const int*, Handle, void*, const int*, const int*, Handle,
                 Handle, Handle*);
  NIGHTGLASS_MPI(MPI_Test, Handle*, int*, void*);

  explicit Session(os::SharedLibrary loaded) : library(std::move(loaded)) {
    check(MPI_Initialized(&was_running));
    int threading = 0;
    check(was_running != 0 ? MPI_Query_thread(&threading)
                           : MPI_Init_thread(nullptr, nullptr, kThreadSerialized, &threading));
    if (threading < kThreadSerialized) fail<RankError>("it was started without MPI_THREAD_SERIALIZED");

    Handle world{};
    Handle errors_return{};
    if constexpr (std::is_pointer_v<Handle>) {
      // Their numbers for Fortran are fixed, and hold wherever a linker has put the objects.
      world = library.function<Handle(int)>("MPI_Comm_f2c")(0);
      byte = library.function<Handle(int)>("MPI_Type_f2c")(1);
      errors_return = library.function<Handle(int)>("MPI_Errhandler_f2c")(2);
    } else {
      world = 0x44000000;
      byte = 0x4C00010D;
      errors_return = 0x54000001;
    }
    check(MPI_Comm_dup(world, &group));
    check(MPI_Comm_set_errhandler(group, errors_return));
    check(MPI_Comm_rank(group, &rank));
    check(MPI_Comm_size(group, &ranks));
  }

  void check(int code) const {
    if (code == 0) return;
    std::array<char, 1024> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    throw RankError(text.data());
  }

  int was_running = 0;
  int rank = 0;
  int ranks = 1;
  Handle group{};
  Handle byte{};
};

/// The bytes of each rank's part of a buffer, and where they begin.
struct Parts {
  std::vector<int> sizes{};
  std::vector<int> offsets{};

  explicit Parts(std::vector<int> bytes) : sizes(std::move(bytes)), offsets(sizes.size()) {
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
  }
  std::size_t total() const { return std::size_t{0} + offsets.back() + sizes.back(); }
};

/// Calls never block inside MPI, which would spin on a core that the backward pass wants.
template <class Handle>
class MpiRanks final : public Ranks {
 public:
  /// The one instance, which lasts as long as the process.
  static Ranks* start(const os::SharedLibrary& library) {
    static auto* const kInstance = new MpiRanks(Session<Handle>(library));
    std::atexit([] { kInstance->leave(); });
    return kInstance;
  }

  std::string medium() const override { return "MPI"; }

 private:
  explicit MpiRanks(const Session<Handle>& mpi) : Ranks(mpi.rank, mpi.ranks), mpi_(mpi), lengths_(mpi.ranks) {}

  void leave() noexcept {
    const std::unique_lock lock(in_use, std::try_to_lock);
    // An exit without MPI_Finalize makes the launcher end the other ranks.
    if (!lock || mpi_.was_running != 0 || generation_ != os::fork_generation() || is_finalized()) return;
    try {
      if (closed_reason_.empty()) exchange_lengths(kExiting);
    } catch (const std::exception&) {
      return;
    }
    if (!is_cut_off_) mpi_.MPI_Finalize();
  }

  /// In place of a message's length, so that ranks which go on to train do not wait for one that will not.
  static constexpr int kExiting = -1;

  std::vector<std::string> exchange_messages(std::string message) override {
    if (generation_ != os::fork_generation()) fail<RankError>("the child of a fork cannot take its parent's rank");
    if (!closed_reason_.empty()) throw RankError(closed_reason_);
    if (is_finalized()) fail<RankError>("this program has ended MPI, so its ranks cannot train together");
    exchange_lengths(static_cast<int>(message.size()));
    if (const auto gone = std::ranges::find(lengths_, kExiting); gone != lengths_.end()) {
      closed_reason_ = fmt::format("rank {} has exited, and training needs all {}", gone - lengths_.begin(), count());
      throw RankError(closed_reason_);
    }
    std::vector<std::string> messages;
    communicate([&] {
      const Parts parts(lengths_);
      texts_.resize(parts.total());
      if (!texts_.empty()) gather_parts(message.data(), texts_.data(), parts);
      for (int rank = 0; rank < count(); ++rank) messages.emplace_back(texts_, parts.offsets[rank], parts.sizes[rank]);
    });
    return messages;
  }

  /// Each rank gets its slice from all, adds that up, and gives it to all: the least traffic that a sum can take.
  void all_reduce_piece(std::span<float> values) override {
    communicate([&] {
      std::vector<int> bytes(count());
      for (int rank = 0; rank < count(); ++rank)
        bytes[rank] = static_cast<int>(slice_of(rank, values.size()).size * sizeof(float));
      const Parts slices(bytes);
      const Parts terms(std::vector(count(), bytes[index()]));
      const std::size_t own = slice_of(index(), values.size()).size;
      terms_.resize(std::max(terms_.size(), own * count() + 1));
      sums_.resize(std::max(sums_.size(), values.size()));

      mpi_.check(mpi_.MPI_Ialltoallv(values.data(), slices.sizes.data(), slices.offsets.data(), mpi_.byte,
                                     terms_.data(), terms.sizes.data(), terms.offsets.data(), mpi_.byte, mpi_.group,
                                     &request_));
      await();
      float* const total = terms_.data();
      for (int rank = 1; rank < count(); ++rank)
        std::transform(total, total + own, total + rank * own, total, std::plus());
      gather_parts(total, sums_.data(), slices);
      std::copy_n(sums_.begin(), values.size(), values.begin());
    });
  }

  void exchange_lengths(int length) {
    communicate([&] {
      length_ = length;
      mpi_.check(mpi_.MPI_Iallgather(&length_, sizeof length_, mpi_.byte, lengths_.data(), sizeof length_, mpi_.byte,
                                     mpi_.group, &request_));
      // After training has succeeded, another rank may go on working alone for any time, and must not be ended.
      await(length != kExiting || !has_succeeded());
    });
  }

  void gather_parts(const void* own, void* all, const Parts& parts) {
    mpi_.check(mpi_.MPI_Iallgatherv(own, parts.sizes[index()], mpi_.byte, all, parts.sizes.data(), parts.offsets.data(),
                                    mpi_.byte, mpi_.group, &request_));
    await();
  }

  void await(bool times_out = true) {
    await_ranks(
        [this] {
          std::array<std::int64_t, 8> status{};  // larger than either family's
          int done = 0;
          mpi_.check(mpi_.MPI_Test(&request_, &done, status.data()));
          return done != 0;
        },
        times_out);
  }

  /// After a failure in the middle of an exchange, the ranks are out of step for good.
  void communicate(FunctionRef<void()> calls) {
    try {
      calls();
    } catch (const std::exception& error) {
      is_cut_off_ = true;
      closed_reason_ = fmt::format("rank {} has lost touch with the job: {}", index(), error.what());
      throw RankError(closed_reason_);
    }
  }

  bool is_finalized() const {
    int ended = 0;
    mpi_.MPI_Finalized(&ended);
    return ended != 0;
  }

  Session<Handle> mpi_;
  unsigned generation_ = os::fork_generation();
  std::string closed_reason_;  // why there will be no more messages
  bool is_cut_off_ = false;

  // An exchange that was given up cannot be cancelled, so all that MPI writes to lasts as long as the process.
  Handle request_{};
  int length_ = 0;
  std::vector<int> lengths_;
  std::string texts_;
  std::vector<float> terms_;
  std::vector<float> sums_;
};

os::SharedLibrary load(MpiFamily family) {
  if (family == MpiFamily::open_mpi) return {"mpi", 40};
  try {
    return {"mpich", 12};  // Debian's name for it
  } catch (const std::runtime_error&) {
    return {"mpi", 12};
  }
}

/// One of the few calls that may come before MPI_Init.
std::string checked_version(const os::SharedLibrary& library, MpiFamily family) {
  std::array<char, 8192> text{};
  int length = 0;
  library.function<int(char*, int*)>("MPI_Get_library_version")(text.data(), &length);
  // Before version 2, Open MPI's library had the very name of MPICH's.
  if (family == MpiFamily::mpich && std::string_view(text.data()).starts_with("Open MPI"))
    fail<RankError>("the library found is Open MPI's");
  return text.data();
}

Ranks* start_mpi(MpiFamily family) {
  const os::SharedLibrary library = load(family);
  checked_version(library, family);
  return family == MpiFamily::open_mpi ? MpiRanks<void*>::start(library) : MpiRanks<int>::start(library);
}

std::string unusable(MpiFamily family, const std::runtime_error& reason) {
  return fmt::format("{} cannot be used: {}", family == MpiFamily::open_mpi ? "Open MPI" : "MPICH", reason.what());
}

std::string how_to_install(MpiFamily family) {
  return fmt::format("Install it (on Debian: apt install {}), or add its folder to LD_LIBRARY_PATH",
                     family == MpiFamily::open_mpi ? "openmpi-bin" : "mpich");
}

[[noreturn]] void refuse(const Launch& launch, std::string_view reason, std::string_view remedy) {
  fail<RankError>(
      "this process is one rank of several ({}), but {}. {}. For processes that are each to train alone, set "
      "NIGHTGLASS_MPI=off",
      launch.evidence, reason, remedy);
}

}  // namespace

Ranks& join_mpi(const Launch& launch) {
  rank_timeout();  // a wrong one is refused now, and not at the first long wait
  // MPI_Init waits for ever for a rank that has exited, and cannot be cancelled. So it gets a thread to be left behind.
  static const std::shared_future<Ranks*> kStarted = [&] {
    std::packaged_task task(start_mpi);
    std::future<Ranks*> started = task.get_future();
    std::thread(std::move(task), launch.family).detach();
    return started;
  }();
  await_ranks([] { return kStarted.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });

  try {
    Ranks& ranks = *kStarted.get();
    if (ranks.count() == launch.ranks.value_or(ranks.count()) && ranks.index() == launch.rank) return ranks;
  } catch (const std::runtime_error& error) {
    refuse(launch, unusable(launch.family, error), how_to_install(launch.family));
  }
  refuse(launch, "MPI does not find the others",
         "Start it with the mpirun that belongs to the MPI library, or with srun --mpi=pmix or --mpi=pmi2");
}

std::string mpi_library(MpiFamily family) try {
  // "Open MPI v4.1.4, package: ...", or "MPICH Version:\t4.0.2" and more lines.
  const std::string text = checked_version(load(family), family);
  const std::string line =
      replace_all(replace_all(text.substr(0, text.find_first_of(",\n")), "Version:", ""), "\t", " ");
  std::vector<std::string_view> words = split(line, ' ');
  std::erase(words, "");
  return replace_all(join(words, " "), "MPI v", "MPI ");
} catch (const std::runtime_error& error) {
  fail<RankError>("{}. {}", unusable(family, error), how_to_install(family));
}

}  // namespace nightglass
