// The scheduler's promises, on a device whose batches wait until the test lets them through.

#include "runtime/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <future>
#include <thread>

#include "backend/host.h"
#include "backend/registry.h"
#include "media/frame.h"

namespace nightglass {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Batch = std::vector<float>;

constexpr float kPoisonedImage = -1;

/// What the device tells the test, and the reverse. An image is one number.
struct Probe {
  std::mutex mutex;
  std::condition_variable changed;
  bool open = true;
  std::vector<Batch> batches;
  int queues = 0;
  int largest_queue = 1000;

  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex);
    change();
    changed.notify_all();
  }

  template <class Ready>
  void await(const Ready& ready) {
    std::unique_lock lock(mutex);
    changed.wait(lock, ready);
  }
};

class ProbeQueue final : public HostQueue {
 public:
  explicit ProbeQueue(Probe& probe) : probe_(probe) {}

  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override {
    Batch batch;
    for (const Upload* upload : uploads)
      batch.push_back(ops::read_sample(HostUpload::frame_of(*upload).pixels, 0, 0, 0));
    std::ranges::copy(batch, input.address.as<float>());
    probe_.update([&] { probe_.batches.push_back(batch); });
    probe_.await([&] { return probe_.open; });
    if (std::ranges::count(batch, kPoisonedImage) > 0) throw DeviceError("poisoned");
  }

 private:
  Probe& probe_;
};

class ProbeDevice final : public HostDevice {
 public:
  explicit ProbeDevice(Probe& probe) : probe_(probe) {}

  DeviceInfo info() const override { return inner_->info(); }
  Concurrency concurrency() const override { return {}; }
  Layout layout(const Shape& shape, Role role) const override { return inner_->layout(shape, role); }
  bool fuses_pool(const ops::Convolution& /*op*/, const Layout& /*input*/) const override { return false; }
  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    return inner_->select(graph, step, lean);
  }

  std::unique_ptr<Queue> make_queue(int batch) const override {
    if (batch > probe_.largest_queue) throw MemoryError("no room");
    probe_.update([&] { ++probe_.queues; });
    return std::make_unique<ProbeQueue>(probe_);
  }

 private:
  Probe& probe_;
  std::shared_ptr<const Device> inner_ = reference::open({});
};

Graph doubling_graph() {
  Graph graph({1, 1, 1});
  graph.outputs = {graph.add(ops::Upsample{1, 2}, {Graph::kInput}, {}, 0)};
  return graph;
}

class Scheduling : public testing::Test {
 protected:
  void start(Concurrency limits) { scheduler_.emplace(program_, limits); }

  Batch run(const Batch& images, Timeout timeout = {}) {
    Batch results(images.size());
    std::vector<Request> requests;
    for (std::size_t i = 0; i < images.size(); ++i) {
      const ops::Pixels pixel{reinterpret_cast<const std::byte*>(&images[i]), {1, 1}, 1, Sample::float32, {}};
      requests.push_back({make_frame(pixel, {1, 1}, Fit::stretch, Resize::darknet), {}, {std::span(&results[i], 1)}});
    }
    scheduler_->run(requests, timeout);
    return results;
  }

  /// Starts a call that stops on the device, with all that come after it.
  std::future<Batch> occupy(float image) {
    std::size_t before = 0;
    probe.update([&] {
      probe.open = false;
      before = probe.batches.size();
    });
    auto result = std::async(std::launch::async, [this, image] { return run({image}); });
    probe.await([&] { return probe.batches.size() > before; });
    return result;
  }

  /// Starts a call, and returns once it stands in line.
  std::future<Batch> line_up(float image) {
    const int before = scheduler_->waiting();
    auto result = std::async(std::launch::async, [this, image] { return run({image}); });
    while (scheduler_->waiting() == before) std::this_thread::yield();
    return result;
  }

  void release() {
    probe.update([&] { probe.open = true; });
  }

  Probe probe;

 private:
  Program program_{ExecutionPlan(std::make_shared<ProbeDevice>(probe), doubling_graph(), {}), 1};
  std::optional<Scheduler> scheduler_;
};

TEST_F(Scheduling, ALoneCallerRunsAtOnceOnOneContext) {
  start({4, 8});
  for (const float image : {1.F, 2.F, 3.F}) EXPECT_THAT(run({image}, 0s), ElementsAre(2 * image));
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1}, Batch{2}, Batch{3}));
  EXPECT_EQ(probe.queues, 1);
}

TEST_F(Scheduling, CallsThatArriveWhileItIsBusyShareABatch) {
  start({1, 4});
  std::array calls{occupy(1), line_up(2), line_up(3), line_up(4)};
  release();
  for (std::size_t i = 0; i < calls.size(); ++i) EXPECT_THAT(calls[i].get(), ElementsAre(2 * (i + 1)));
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1}, Batch{2, 3, 4}));
}

TEST_F(Scheduling, CallersPastThePoolWaitInOrder) {
  start({1, 1});
  std::array calls{occupy(1), line_up(2), line_up(3), line_up(4), line_up(5)};
  release();
  for (auto& call : calls) call.get();
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1}, Batch{2}, Batch{3}, Batch{4}, Batch{5}));
  EXPECT_EQ(probe.queues, 1);
}

TEST_F(Scheduling, ContextsRunSideBySide) {
  start({3, 1});
  std::array calls{occupy(1), occupy(2), occupy(3), line_up(4)};
  release();
  for (auto& call : calls) call.get();
  EXPECT_EQ(probe.queues, 3);
}

TEST_F(Scheduling, ACallerThatTimesOutLeavesTheLine) {
  start({1, 1});
  std::array calls{occupy(1), line_up(2)};
  EXPECT_THROW(run({3}, 0s), TimeoutError);
  EXPECT_THROW(run({3}, 5ms), TimeoutError);
  EXPECT_THROW(run({3}, -1s), ArgumentError);
  release();
  for (auto& call : calls) call.get();
  EXPECT_THAT(run({4}, std::chrono::duration<double>::max()), ElementsAre(8));
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1}, Batch{2}, Batch{4}));
}

TEST_F(Scheduling, AFailedCallSpoilsNoOtherOfItsBatch) {
  start({1, 4});
  std::array calls{occupy(1), line_up(2), line_up(kPoisonedImage), line_up(4)};
  release();
  EXPECT_THAT(calls[0].get(), ElementsAre(2));
  EXPECT_THAT(calls[1].get(), ElementsAre(4));
  EXPECT_THROW(calls[2].get(), DeviceError);
  EXPECT_THAT(calls[3].get(), ElementsAre(8));
  EXPECT_THAT(run({5}), ElementsAre(10));
}

TEST_F(Scheduling, AListIsCutIntoBatches) {
  start({2, 3});
  EXPECT_THAT(run({1, 2, 3, 4, 5, 6, 7}), ElementsAre(2, 4, 6, 8, 10, 12, 14));
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1, 2, 3}, Batch{4, 5, 6}, Batch{7}));
}

TEST_F(Scheduling, BatchesShrinkWhenTheMemoryIsGone) {
  start({1, 8});
  probe.largest_queue = 2;
  EXPECT_THAT(run({1, 2, 3, 4, 5}), ElementsAre(2, 4, 6, 8, 10));
  EXPECT_THAT(probe.batches, ElementsAre(Batch{1, 2}, Batch{3, 4}, Batch{5}));
}

TEST_F(Scheduling, ACallerWaitsForTheOneContextThatThereIsRoomFor) {
  start({2, 1});
  auto first = occupy(1);
  probe.largest_queue = 0;
  auto second = std::async(std::launch::async, [this] { return run({2}); });
  EXPECT_EQ(second.wait_for(50ms), std::future_status::timeout);
  release();
  EXPECT_THAT(first.get(), ElementsAre(2));
  EXPECT_THAT(second.get(), ElementsAre(4));
}

}  // namespace
}  // namespace nightglass
