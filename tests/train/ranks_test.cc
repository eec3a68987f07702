// Ranks on threads of one process. tests/cli/test_ranks.py has those of mpirun.

#include <algorithm>
#include <deque>
#include <mutex>

#include "backend/nms.h"
#include "distributed/local_ranks.h"
#include "support/files.h"
#include "train/fixture.h"

namespace nightglass::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

TEST(Ranks, AddUpInTheirOrderWhateverTheLength) {
  for (const int count : {1, 2, 5}) {
    LocalRanks(count).run([&](Ranks& ranks, int local_rank) {
      for (const std::size_t length : {0, 1, 3, 1001}) {
        std::vector<float> values(length);
        std::vector<float> expected(length);
        for (std::size_t i = 0; i < length; ++i) {
          values[i] = static_cast<float>(RandomStream(1, local_rank).normal(i));
          for (int rank = 0; rank < count; ++rank) expected[i] += static_cast<float>(RandomStream(1, rank).normal(i));
        }
        ranks.all_reduce(values);
        EXPECT_EQ(values, expected);
      }
    });
  }
}

TEST(Ranks, AllGetTheErrorOfOneWhereverItFailsAndCanGoOn) {
  LocalRanks local_ranks(3);
  for (int calls = 0; calls <= 4; ++calls) {
    const auto work = [&](Ranks& ranks, int local_rank) {
      std::vector<float> values(10);
      for (int call = 0; call <= 4; ++call) {
        if (local_rank == 2 && call == calls) throw OutputError("the disk is full");
        if (call < 4) call % 2 == 0 ? ranks.all_reduce(values) : ranks.barrier();
      }
    };
    EXPECT_THAT(message_of<OutputError>([&] { local_ranks.run(work); }),
                testing::MatchesRegex("rank 2 on .*: the disk is full"));
  }
}

using Opener = std::function<std::shared_ptr<const Device>(int rank)>;

Opener opener_of(const Target& target) {
  return [target](int /*rank*/) { return open_device(target.device, target.precision, 1, Use::training); };
}

/// Runs `steps` on a trainer for each rank, and returns the weights, which must be the same on all.
Arrays train_on_ranks(int count, const Opener& open, const std::string& cfg, const DeviceTrainerOptions& options,
                      const std::function<void(TrainerFixture&)>& steps) {
  std::vector<Arrays> results(count);
  LocalRanks(count).run([&](Ranks& ranks, int local_rank) {
    DeviceTrainerOptions own = options;
    own.ranks = &ranks;
    TrainerFixture run(open(local_rank), cfg, own);
    steps(run);
    results[local_rank] = run.arrays();
  });
  EXPECT_TRUE(std::ranges::count(results, results.front()) == count);
  return results.front();
}

/// Over two sizes, so that the plans change.
void expect_the_weights_of_one_rank(int count, const Opener& open, const std::string& cfg) {
  const DeviceTrainerOptions options{.largest_size = Size{12, 12}};
  const auto losses_of = [](TrainerFixture& run) {
    std::vector losses{run.step(), run.step()};
    run.use_size({12, 12});
    losses.insert(losses.end(), {run.step(), run.step()});
    return losses;
  };
  TrainerFixture alone(open(0), cfg, options);
  const Arrays start = alone.arrays();
  const std::vector<float> expected = losses_of(alone);
  const Arrays got = train_on_ranks(count, open, cfg, options, [&](TrainerFixture& run) {
    const std::vector<float> losses = losses_of(run);
    for (std::size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], expected[i], 2e-5 * expected[i]);
    EXPECT_EQ(run.trainer.iteration(), 4);
    EXPECT_EQ(run.trainer.head_reports().size(), alone.trainer.head_reports().size());
  });
  expect_same_change(start, got, alone.arrays(), 2e-4);
}

const std::string kFourMiniBatches = "batch=8\nsubdivisions=4\n";

class OnRanks : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()) }
};

TEST_P(OnRanks, TrainingMakesDarknetsUpdates) {
  // Without batch norm, the weights do not depend on how the batch is cut.
  for (const auto& [name, count] : {std::pair("09-subdivisions-bn", 2),
                                    {"09-subdivisions-bn", 3},
                                    {"11-no-boxes", 2},
                                    {"01-region-warmup", 2},
                                    {"10-burn-in-steps", 2},
                                    {"14-classifier", 4}}) {
    SCOPED_TRACE(name);
    const std::filesystem::path folder = data_path("train") / name;
    const std::string cfg = read_text(folder / "net.cfg");
    const std::string source = nlohmann::json::parse(read_text(folder / "expected.json"))["target"];
    const InputFile start = InputFile::open(folder / "start.weights");
    const Arrays got = train_on_ranks(count, opener_of(GetParam()), cfg, {.weights = start}, [&](TrainerFixture& run) {
      run.input = Tensor::read(folder / "input.npy");
      run.truths = recorded_truths(nlohmann::json::parse(read_text(folder / "truth.json")));
      run.step(3);
    });
    const InputFile after = InputFile::open(folder / (source + "_after3.weights"));
    expect_same_change(arrays_of(cfg, start), got, arrays_of(cfg, after), 2e-4);
  }
}

TEST_P(OnRanks, TrainingGivesTheWeightsOfOneRank) {
  for (const int count : {1, 2, 3, 4})
    expect_the_weights_of_one_rank(count, opener_of(GetParam()), small_network(kFourMiniBatches));
}

INSTANTIATE_TEST_SUITE_P(Devices, OnRanks, testing::ValuesIn(targets({.opencl = true})),
                         testing::PrintToStringParamName());

const Opener kCpu = opener_of({"cpu", "fp32"});

TEST(GradientReducer, KeepsToEveryOptionOfALayer) {
  const std::string shared = convolution(4, 3, "activation=leaky\nshare_index=1");
  for (const std::string& more :
       std::vector<std::string>{"dont_update=2", "stopbackward=1", "stopbackward=3", "onlyforward=1", "train_only_bn=1",
                                "[dropout]\nprobability=0.4", "[shortcut]\nfrom=0\nweights_type=per_channel", shared}) {
    SCOPED_TRACE(more);
    expect_the_weights_of_one_rank(3, kCpu, small_network(kFourMiniBatches, more));
  }
  expect_the_weights_of_one_rank(2, kCpu, small_network(kFourMiniBatches + "adam=1"));
}

TEST(GradientReducer, AllTakeTheSubdivisionsThatTheSmallestMemoryNeeds) {
  const std::string cfg = small_network("batch=12\nwidth=96\nheight=96");
  const std::size_t need = TrainerFixture(kCpu(0), cfg, {.subdivisions = 2}).trainer.info().bytes;
  LocalRanks(2).run([&](Ranks& ranks, int local_rank) {
    const TrainerFixture run(kCpu(local_rank), cfg,
                             {.memory_limit = local_rank == 1 ? need * 9 / 10 : 2 * need, .ranks = &ranks});
    EXPECT_EQ(run.trainer.info().subdivisions, 4);  // 3 would fit too, but not divide evenly
    EXPECT_THAT(run.trainer.info().warnings, Contains(HasSubstr("raised from 2 to 4")));
  });
}

/// What the communicators of one test share. Like NCCL's, their sums end only when every rank has started them.
struct Fabric {
  struct Sum {
    std::vector<float> total;
    int terms = 0;
  };

  std::mutex mutex;
  std::deque<Sum> sums;
  int ranks = 0;
  int failing_sum = -1;     ///< Rank 1 cannot start this one.
  int failing_wait = -1;    ///< Rank 1 alone sees an error once so many sums have started, and they never end.
  int overlapped_sums = 0;  ///< Those whose deltas were computed after the sum before them had started.
};

class FabricCommunicator final : public Communicator {
 public:
  explicit FabricCommunicator(Fabric& fabric) : fabric_(fabric) {}

  std::string name() const override { return "fabric"; }
  std::string make_group_id() override { return "come"; }
  void join(std::string_view group_id, int rank, int ranks) override {
    EXPECT_EQ(group_id, "come");
    const std::lock_guard lock(fabric_.mutex);
    rank_ = rank;
    fabric_.ranks = ranks;
  }

  void start_sum(Queue& /*queue*/, Address values, std::size_t count) override {
    const std::lock_guard lock(fabric_.mutex);
    const std::size_t number = ended_ + pending_.size();
    if (rank_ == 1 && std::cmp_equal(number, fabric_.failing_sum)) throw DeviceError("the card fell off the bus");
    if (number == fabric_.sums.size()) fabric_.sums.push_back({std::vector<float>(count)});
    Fabric::Sum& sum = fabric_.sums[number];
    auto* const terms = values.as<float>();
    std::ranges::transform(sum.total, std::span(terms, count), sum.total.begin(), std::plus());
    ++sum.terms;

    auto* const start = Address{values.buffer}.as<float>();
    if (!pending_.empty() && !std::equal(terms, terms + count, below_.begin() + (terms - start)))
      ++fabric_.overlapped_sums;
    below_.assign(start, terms);
    pending_.push_back(terms);
  }

  bool is_idle() override {
    const std::lock_guard lock(fabric_.mutex);
    if (fabric_.failing_wait >= 0 && std::cmp_greater_equal(ended_ + pending_.size(), fabric_.failing_wait)) {
      if (rank_ == 1) throw DeviceError("the cable came out");
      return false;
    }
    for (; !pending_.empty() && fabric_.sums[ended_].terms == fabric_.ranks; pending_.pop_front())
      std::ranges::copy(fabric_.sums[ended_++].total, pending_.front());
    return pending_.empty();
  }

 private:
  Fabric& fabric_;
  int rank_ = 0;
  std::size_t ended_ = 0;
  std::deque<float*> pending_;
  std::vector<float> below_;  // the earlier layers' deltas, when the last sum started
};

/// The CPU, as a card with a communicator. Without a fabric it lacks the library.
class LinkedCpu final : public Device, public CommunicatingDevice {
 public:
  LinkedCpu(Fabric* fabric, int card) : fabric_(fabric), card_(card) {}

  std::string identity() const override { return std::to_string(card_); }
  std::unique_ptr<Communicator> make_communicator() const override {
    if (fabric_ == nullptr) throw DeviceError("there is no fabric");
    return std::make_unique<FabricCommunicator>(*fabric_);
  }

  DeviceInfo info() const override { return cpu_->info(); }
  Precision precision() const override { return cpu_->precision(); }
  Concurrency concurrency() const override { return cpu_->concurrency(); }
  Layout layout(const Shape& shape, Role role) const override { return cpu_->layout(shape, role); }
  bool fuses_pool(const ops::Convolution& op, const Layout& input) const override {
    return cpu_->fuses_pool(op, input);
  }
  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    return cpu_->select(graph, step, lean);
  }
  std::unique_ptr<Buffer> allocate(std::size_t bytes) const override {
    std::unique_ptr<Buffer> buffer = cpu_->allocate(bytes);
    buffer->write(0, Bytes(bytes));  // the communicator compares padding too
    return buffer;
  }
  std::unique_ptr<Upload> make_upload(const Shape& input) const override { return cpu_->make_upload(input); }
  std::unique_ptr<Queue> make_queue(int batch) const override { return cpu_->make_queue(batch); }
  std::unique_ptr<NmsRunner> make_nms_runner() const override { return cpu_->make_nms_runner(); }

 private:
  std::shared_ptr<const Device> cpu_ = kCpu(0);
  Fabric* fabric_;
  int card_;
};

Opener opener_of(Fabric& fabric) {
  return [&fabric](int rank) { return std::make_shared<LinkedCpu>(&fabric, rank); };
}

TEST(Communicator, SumsWhileTheBackwardPassGoesOnAndGivesTheWeightsOfOneRank) {
  Fabric fabric;
  expect_the_weights_of_one_rank(3, opener_of(fabric), small_network(kFourMiniBatches, "dont_update=2"));
  // On each rank, for two of the three layers, in the second iteration of each size.
  EXPECT_GE(fabric.overlapped_sums, 3 * 2 * 2);
}

TEST(Communicator, LeavesNoRankWaitingForOneThatFailed) {
  for (int sum = 0; sum < 8; ++sum) {
    Fabric fabric;
    fabric.failing_sum = sum;
    const auto train = [&] {
      train_on_ranks(2, opener_of(fabric), small_network(kFourMiniBatches), {},
                     [](TrainerFixture& run) { run.step(8); });
    };
    EXPECT_THAT(message_of<DeviceError>(train), testing::MatchesRegex("rank 1 on .*: the card fell off the bus"));
  }
}

TEST(Communicator, TellsAllRanksOfAnErrorThatOneSeesWhileJoiningOrWaiting) {
  for (const int sums : {0, 1}) {
    Fabric fabric;
    fabric.failing_wait = sums;
    const auto train = [&] {
      train_on_ranks(2, opener_of(fabric), small_network(kFourMiniBatches), {},
                     [](TrainerFixture& run) { run.step(8); });
    };
    EXPECT_THAT(message_of<DeviceError>(train), testing::MatchesRegex("rank 1 on .*: the cable came out"));
  }
}

TEST(Communicator, GivesWayToTheHostAndSaysWhy) {
  Fabric fabric;
  const Opener one_card = [&](int /*rank*/) { return std::make_shared<LinkedCpu>(&fabric, 0); };
  const Opener one_library = [&](int rank) { return std::make_shared<LinkedCpu>(rank == 0 ? &fabric : nullptr, rank); };
  for (const auto& [open, reason] : {std::pair(one_card, "share a card"), {one_library, "there is no fabric"}}) {
    train_on_ranks(2, open, small_network(kFourMiniBatches), {}, [why = reason](TrainerFixture& run) {
      EXPECT_EQ(run.trainer.info().exchange, "host memory");
      EXPECT_THAT(run.trainer.info().warnings, Contains(HasSubstr(why)));
      run.step();
    });
  }
  EXPECT_TRUE(fabric.sums.empty());
}

class Nccl : public testing::TestWithParam<int> {};

TEST_P(Nccl, GivesTheWeightsOfOneCard) {
  const int cards = GetParam();
  const std::vector<DeviceInfo> listed = cuda::devices();
  if (std::ranges::count(listed, "", &DeviceInfo::problem) < cards) GTEST_SKIP() << "needs " << cards << " CUDA cards";
  const Opener open = [](int rank) { return open_device("cuda:" + std::to_string(rank), "fp32", 1, Use::training); };
  try {
    dynamic_cast<const CommunicatingDevice&>(*open(0)).make_communicator();
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  const std::string cfg = small_network(kFourMiniBatches, "dont_update=2");
  train_on_ranks(cards, open, cfg, {},
                 [](TrainerFixture& run) { EXPECT_THAT(run.trainer.info().exchange, HasSubstr("NCCL 2.")); });
  expect_the_weights_of_one_rank(cards, open, cfg);
}

INSTANTIATE_TEST_SUITE_P(Cards, Nccl, testing::Values(1, 2), testing::PrintToStringParamName());

}  // namespace
}  // namespace nightglass::test
