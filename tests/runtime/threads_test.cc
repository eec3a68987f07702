// One model under many threads, through the public interface. NIGHTGLASS_STRESS_CALLS lengthens the soak.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "backend/registry.h"
#include "base/task_queue.h"
#include "base/thread_pool.h"
#include "conformance/harness.h"
#include "runtime/scenes.h"

#if defined(__SANITIZE_THREAD__)
// It cannot follow threads that start after a fork, but need not stop there.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_options() {  // NOLINT
  return "die_after_fork=0:atexit_sleep_ms=0";
}
#endif

namespace nightglass::test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;  // resident memory is then the sanitizer's, and its locks do not survive a fork
#else
constexpr bool kSanitized = false;
#endif

constexpr int kCallers = 16;

template <class Body>
void in_threads(int count, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

class SharedModel : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()) }

  static bool on_gpu() { return GetParam().device == "cuda"; }
  static Model shapes() { return Model::load(data_path("shapes"), GetParam().load_options()); }

  /// On a GPU, the size of the batch that a call lands in changes the order of its sums.
  static bool same(const std::vector<Detection>& got, const std::vector<Detection>& alone, float threshold = 0.25F) {
    return on_gpu() ? nearly_equal(got, alone, threshold) : got == alone;
  }

  std::vector<std::vector<Detection>> one_at_a_time(const Model& model, const DetectOptions& options = {}) const {
    std::vector<std::vector<Detection>> results;
    for (const Image& image : images) {
      results.push_back(model.detect(image, options));
      EXPECT_FALSE(results.back().empty());
    }
    return results;
  }

  const std::vector<Image> images = scenes(24);
};

TEST_P(SharedModel, GivesEveryThreadWhatItWouldGetAlone) {
  const char* const setting = std::getenv("NIGHTGLASS_STRESS_CALLS");  // NOLINT(concurrency-mt-unsafe)
  const long calls = setting != nullptr ? std::stol(setting) : 2000;
  // On a GPU, the network of the report that this test stands for. Its seeded weights give many boxes of nearly equal
  // score, between which rounding would decide in NMS.
  const std::filesystem::path ocr_net = shared_path("reference/zoo/ocr-net.cfg");
  const bool use_ocr_net = on_gpu() && std::filesystem::exists(ocr_net);
  LoadOptions load = GetParam().load_options();
  load.seed_missing_weights = 1;
  const Model model = Model::load(use_ocr_net ? ocr_net : data_path("shapes"), load);
  DetectOptions options;
  if (use_ocr_net) {
    // Low enough that every image has boxes well clear of it.
    options = {.threshold = 1, .nms = 0};
    for (const Image& image : images) {
      options.threshold =
          std::min(options.threshold, model.detect(image, {.threshold = 0, .nms = 0}).at(5).score - 0.02F);
    }
  }

  const auto boxes = one_at_a_time(model, options);
  std::vector<Prediction> predictions;
  predictions.reserve(images.size());
  for (const Image& image : images) predictions.push_back(model.predict(image));

  std::atomic<long> wrong = 0;
  const auto soak = [&](long count) {
    std::atomic<long> next = 0;
    in_threads(kCallers, [&](int) {
      for (long call = next++; call < count; call = next++) {
        const std::size_t i = call * 7 % images.size();
        const bool right = call % 5 > 0 ? same(model.detect(images[i], options), boxes[i], options.threshold)
                                        : relative_error(model.predict(images[i]).outputs()[0].values,
                                                         predictions[i].outputs()[0].values) <=
                                              (on_gpu() ? (GetParam().exact() ? 1e-4 : 1e-2) : 0);
        if (!right) ++wrong;
      }
    });
  };
  const auto device = open_device(GetParam().device, GetParam().precision, 1);
  const auto device_bytes = [&] { return on_gpu() ? -static_cast<std::int64_t>(device->info().free_bytes) : 0; };

  soak(calls / 2);
  const std::int64_t host_before = resident_bytes();
  const std::int64_t device_before = device_bytes();
  soak(calls - calls / 2);
  const std::int64_t host_growth = resident_bytes() - host_before;
  const std::int64_t device_growth = device_bytes() - device_before;
  std::printf("%ld calls, %ld wrong. In the second half the host grew by %ld KiB and the device by %ld KiB\n", calls,
              wrong.load(), host_growth / 1024, device_growth / 1024);

  EXPECT_EQ(wrong, 0);
  // In a short run, the pool may still be growing to its bound.
  if (!kSanitized && (setting != nullptr || !on_gpu())) {
    EXPECT_LE(host_growth, 8 << 20);
    EXPECT_LE(device_growth, 8 << 20);
  }
}

TEST_P(SharedModel, GivesTheSameForAnyNumberOfThreads) {
  const auto expected = one_at_a_time(shapes());
  for (const int threads : {1, 2, 5}) {
    LoadOptions options = GetParam().load_options();
    options.threads = threads;
    EXPECT_EQ(one_at_a_time(Model::load(data_path("shapes"), options)), expected);
  }
}

TEST_P(SharedModel, FillsOutputsThatWereNotCleared) {
  const Model model = shapes();
  const Shape shape = model.info().input;
  const Tensor input{{2, shape.channels, shape.height, shape.width},
                     std::vector<float>(std::size_t{2} * shape.channels * shape.height * shape.width, 0.5F)};
  const std::vector<Tensor> expected = model.forward(input);
  std::vector<std::vector<float>> outputs;
  model.forward_into(input, [&](const std::vector<std::int64_t>& sizes) {
    const Tensor& next = expected.at(outputs.size());
    EXPECT_EQ(sizes, next.shape);
    return outputs.emplace_back(next.values.size(), NAN).data();
  });
  ASSERT_EQ(outputs.size(), expected.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) EXPECT_EQ(outputs[i], expected[i].values);
  EXPECT_THROW(model.forward_into(input, [](const auto& /*sizes*/) { return nullptr; }), ArgumentError);
}

TEST_P(SharedModel, TakesListsOfImagesOfDifferentSizes) {
  const Model model = shapes();
  const auto expected = one_at_a_time(model);
  const std::vector<ImageView> views(images.begin(), images.end());
  in_threads(4, [&](int) {
    const auto results = model.detect(views);
    ASSERT_EQ(results.size(), views.size());
    for (std::size_t i = 0; i < views.size(); ++i) EXPECT_TRUE(same(results[i], expected[i])) << i;
  });
  EXPECT_TRUE(model.detect(std::span<const ImageView>()).empty());
}

TEST_P(SharedModel, FinishesAsynchronousCallsAfterItIsDropped) {
  const auto expected = one_at_a_time(shapes());
  std::vector<std::future<std::vector<Detection>>> futures;
  {
    const Model model = shapes();
    for (const Image& image : scenes(24)) futures.push_back(model.detect_async(image));
    EXPECT_THROW(model.detect_async(images[0], {.threshold = 25}), ArgumentError);
  }
  for (std::size_t i = 0; i < futures.size(); ++i) EXPECT_TRUE(same(futures[i].get(), expected[i])) << i;
}

TEST_P(SharedModel, IsNotDisturbedByOtherModelsOrFailingCalls) {
  const Model model = shapes();
  const auto expected = one_at_a_time(model);
  const auto on_cpu = one_at_a_time(Model::load(data_path("shapes"), {.device = "cpu"}));
  in_threads(8, [&](int thread) {
    for (std::size_t i = 0; i < images.size(); ++i) {
      if (thread % 4 == 0) {
        EXPECT_TRUE(same(shapes().detect(images[i]), expected[i]));
      } else if (thread % 4 == 1) {
        EXPECT_EQ(Model::load(data_path("shapes"), {.device = "cpu"}).detect(images[i]), on_cpu[i]);
      } else {
        EXPECT_THROW(model.detect(ImageView{}), ArgumentError);
        EXPECT_TRUE(same(model.detect(images[i]), expected[i]));
      }
    }
  });
}

TEST_P(SharedModel, LetsTheProcessExitWhileThreadsAreCalling) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto exit_mid_call = [] {
    const Model model = shapes();
    static std::atomic<int> calls = 0;
    for (int i = 0; i < 6; ++i) {
      std::thread([model, image = scenes(1)[0]] {
        for (;; ++calls) {
          try {
            model.detect_async(image);
            model.detect(image);
          } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the driver may shut down first
          }
        }
      }).detach();
    }
    while (calls < 50) std::this_thread::yield();
    std::exit(7);  // NOLINT(concurrency-mt-unsafe): the point of the test
  };
  EXPECT_EXIT(exit_mid_call(), testing::ExitedWithCode(7), "^$");
}

TEST_P(SharedModel, WorksOrExplainsInTheChildOfAFork) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers' own allocator can hang after a fork among threads";
  std::optional<Model> model = shapes();
  const std::vector<Detection> expected = model->detect_async(images[0]).get();
  const auto child = [&] {
    const bool fine =
        on_gpu() ? message_of<DeviceError>([&] { model->detect(images[0]); }).find("fork") != std::string::npos &&
                       message_of<DeviceError>(shapes).find("spawn") != std::string::npos
                 : model->detect(images[0]) == expected && model->detect_async(images[0]).get() == expected;
    model.reset();
    return fine && !Model::load(data_path("shapes"), {.device = "cpu"}).detect(images[0]).empty();
  };

  // These keep every lock and every context busy while the forks happen.
  std::vector<std::jthread> busy;
  busy.reserve(4);
  for (int i = 0; i < 4; ++i) {
    busy.emplace_back([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) model->detect(images[1]);
    });
  }
  for (int i = 0; i < 20; ++i) {
    const pid_t process = fork();
    if (process == 0) {
      alarm(60);  // a hang becomes a failure
      _exit(child() ? 0 : 1);
    }
    int status = -1;
    waitpid(process, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SharedModel, testing::ValuesIn(targets({.half_precision = true})),
                         testing::PrintToStringParamName());

TEST(TaskQueues, TakeOverdueTasksFirst) {
  using Clock = std::chrono::steady_clock;
  TaskQueue queue(1);
  std::promise<void> gate;
  std::promise<void> done;
  std::string order;
  const auto noting = [&](char name) { return [&, name](bool overdue) { order += overdue ? '!' : name; }; };
  std::atomic<bool> busy = false;
  queue.submit([&, open = gate.get_future().share()](bool overdue) { noting('a')(overdue), busy = true, open.wait(); },
               Clock::now());
  while (!busy) std::this_thread::yield();
  queue.submit(noting('b'), Clock::time_point::max());
  queue.submit(noting('c'), Clock::now() - std::chrono::seconds(1));
  queue.submit([&](bool) { done.set_value(); }, Clock::time_point::max());
  gate.set_value();
  done.get_future().wait();
  EXPECT_EQ(order, "a!b");
}

TEST(ThreadPools, RunEachTaskOnceAndNeverShareAMember) {
  in_threads(3, [](int caller) {
    ThreadPool pool(2 + caller);
    for (int tasks = 0; tasks < 300; ++tasks) {
      std::vector<int> runs(tasks);
      std::vector<std::atomic<int>> inside(pool.threads());
      std::atomic<int> clashes = 0;
      pool.session([&] {
        pool.parallel_for(tasks, [&](int task, const ThreadPool::Worker& member) {
          clashes += inside.at(member.index)++;
          ++runs[task];
          --inside[member.index];
        });
      });
      ASSERT_EQ(runs, std::vector<int>(tasks, 1));
      ASSERT_EQ(clashes, 0);
    }
  });
}

}  // namespace
}  // namespace nightglass::test
