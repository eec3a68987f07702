#include "nightglass/pipeline.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "base/task_queue.h"
#include "media/pixel_budget.h"
#include "nightglass/error.h"
#include "pipeline/ordered_loop.h"
#include "support/files.h"

namespace nightglass {
namespace {

using namespace std::chrono_literals;

/// Images whose width is their index plus one.
ImageInput ramp(std::size_t index) {
  static const std::vector<std::uint8_t> kPixels(3000);
  return ImageView{kPixels.data(), static_cast<int>(index % 1000) + 1, 1};
}

std::vector<PipelineItem> all_items(Pipeline& pipeline) {
  std::vector<PipelineItem> items;
  while (std::optional<PipelineItem> item = pipeline.next()) items.push_back(std::move(*item));
  return items;
}

TEST(Pipeline, DeliversInOrderAndAnErrorLeavesTheRestRunning) {
  const Stage uneven = [](const Image& image, PipelineItem& item) {
    if (item.index % 7 == 0) std::this_thread::sleep_for(1ms);
    if (item.index == 20) throw InputError("bad");
    item.extra = image.width();
  };
  std::vector<std::size_t> steps;
  const Progress progress = [&](std::size_t done, std::size_t /*total*/) { steps.push_back(done); };
  Pipeline pipeline(100, ramp, {uneven}, {.workers = 4, .progress = progress});
  const std::vector<PipelineItem> items = all_items(pipeline);
  ASSERT_EQ(items.size(), 100);
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(items[i].index, i);
    EXPECT_EQ(items[i].error ? -1 : std::any_cast<int>(items[i].extra), i == 20 ? -1 : i + 1);
    EXPECT_EQ(steps[i + 1], i + 1);
  }
  EXPECT_EQ(steps.front(), 0);
  EXPECT_FALSE(pipeline.next());
}

TEST(Pipeline, StaysOnlyALittleAheadOfItsCallerAndEndsWithIt) {
  std::atomic<int> begun = 0;
  std::atomic<int> inside = 0;
  const Stage count = [&](const Image& /*image*/, PipelineItem& /*item*/) {
    ++begun;
    EXPECT_LE(++inside, 3);
    std::this_thread::sleep_for(100us);
    --inside;
  };
  {
    Pipeline pipeline(1'000'000, ramp, {count}, {.workers = 3});
    ASSERT_TRUE(pipeline.next());
    std::this_thread::sleep_for(30ms);
  }
  EXPECT_LE(begun, 3 * 8 + 1);
  EXPECT_EQ(inside, 0);
}

TEST(Pipeline, LosesNothingToATimeoutAndCanBeStoppedFromAnotherThread) {
  std::latch first(1);
  std::latch rest(1);
  const Stage gate = [&](const Image& /*image*/, PipelineItem& item) { (item.index == 0 ? first : rest).wait(); };
  Pipeline pipeline(3, ramp, {gate}, {.workers = 1});
  EXPECT_THROW(pipeline.next(1ms), TimeoutError);
  first.count_down();
  EXPECT_EQ(pipeline.next()->index, 0);
  const std::jthread stopper([&] { pipeline.stop(); });
  EXPECT_FALSE(pipeline.next());
  rest.count_down();
}

TEST(Pipeline, FindsInFilesWhatDetectDoesEvenWithNoTimeToWait) {
  const std::filesystem::path messy = test::data_path("messy");
  const Model model = Model::load(messy / "cfg/clean.cfg",
                                  {.weights = messy / "weights/clean.weights", .device = "cpu", .max_contexts = 1});
  std::vector<std::filesystem::path> files(12, messy / "images/clean.png");
  files[5] = messy / "images/cut-short.jpg";
  const std::vector<Detection> expected = model.detect(Image::read(files[0]));
  ASSERT_EQ(expected.size(), 2);

  Pipeline pipeline(files, model, {.timeout = 0s});
  for (const PipelineItem& item : all_items(pipeline)) {
    if (item.index == 5) {
      EXPECT_THROW(std::rethrow_exception(item.error), InputError);
    } else {
      EXPECT_EQ(item.detections, expected);
    }
  }
  EXPECT_THROW(Pipeline(files, model, {.threshold = 2}), ArgumentError);
}

TEST(OrderedLoop, WithoutLookaheadTakesAJobOnlyWhenAsked) {
  std::atomic<std::size_t> taken = 0;
  OrderedLoop loop([&]() -> OrderedLoop::Job { return [index = taken++] { return PipelineItem{index}; }; }, {1, 0});
  for (std::size_t i = 0; i < 5; ++i) {
    EXPECT_EQ(loop.next()->index, i);
    std::this_thread::sleep_for(2ms);
    EXPECT_EQ(taken, i + 1);
  }
}

TEST(PixelLease, MakesLargePicturesTakeTurns) {
  constexpr std::size_t kHuge = std::size_t{1} << 40;
  std::optional<PixelLease> first(std::in_place);
  first->reserve(kHuge);
  const std::future<void> second = std::async(std::launch::async, [] { PixelLease().reserve(1); });
  EXPECT_EQ(second.wait_for(20ms), std::future_status::timeout);
  first.reset();
  second.wait();
}

TEST(TaskQueue, ExpiresOverdueTasksWhileItsThreadsAreBusy) {
  TaskQueue queue(1);
  std::latch begun(1);
  std::latch release(1);
  queue.submit([&](bool /*overdue*/) {
    begun.count_down();
    release.wait();
  });
  begun.wait();
  std::vector<bool> heard;
  const auto hear = [&](bool overdue) { heard.push_back(overdue); };
  queue.submit(hear);
  queue.submit(hear, std::chrono::steady_clock::now() - 1s);
  queue.expire();
  EXPECT_THAT(queue.load(), testing::FieldsAre(1, 1));
  release.count_down();
  queue.drain();
  EXPECT_THAT(heard, testing::ElementsAre(true, false));
}

}  // namespace
}  // namespace nightglass
