// What the conformance suite cannot reach: detection at its limits, failures, forks and exits.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "backend/registry.h"
#include "base/fault.h"
#include "cuda/on_card.h"
#include "detect/decode.h"
#include "detect/suppress.h"
#include "nightglass/model.h"
#include "ops/head.h"
#include "support/files.h"

namespace nightglass::cuda {
namespace {

using testing::HasSubstr;

class OnCardDetection : public OnCard {
 protected:
  void compare_detection_with_host(std::span<const float> thresholds, int classes, int side, float distance_power);
};

void OnCardDetection::compare_detection_with_host(std::span<const float> thresholds, int classes, int side,
                                                  float distance_power) {
  // Such heads take no exponential, so both sides have the same bits. The coarse values make many ties.
  const ops::Head head{.classes = classes, .anchors = 3, .network = {416, 416}, .new_coords = true};
  const std::vector<float> anchors{60, 80, 150, 110, 340, 320};
  const Device& device = open_gpu(Precision::fp32);
  const int batch = static_cast<int>(thresholds.size());
  DetectionPlan plan{.heads = {}, .distance_power = distance_power, .scratch = {}};
  std::vector<std::vector<float>> values;
  for (const int grid : {side / 4, side / 2, side, 1, 2}) {
    const Layout layout = device.layout({head.anchors * ops::slot_fields(head), grid, grid}, Role::inner);
    values.push_back(random_values(batch * layout.image_stride, 1, 64, 1.F / 64));
    plan.heads.push_back({head, tensor_of(device, layout, values.back()), tensor_of(device, layout, anchors).address});
  }
  plan.scratch = allocate(device, device.detection_bytes(plan.heads, batch));

  std::vector<DetectionJob> jobs(batch);
  std::vector<DetectionJob*> pointers;
  for (int i = 0; i < batch; ++i) {
    jobs[i] = {thresholds[i], i % 4 == 3 ? 0 : 0.3F, {0.1F * static_cast<float>(i % 2), 0, 1.25F, 1}, {}};
    pointers.push_back(&jobs[i]);
  }
  device.make_queue(batch)->detect(plan, pointers);

  for (int i = 0; i < batch; ++i) {
    std::vector<HostHead> heads;
    heads.reserve(values.size());
    for (std::size_t h = 0; h < values.size(); ++h) {
      heads.push_back({head, anchors.data(), {values[h].data(), plan.heads[h].input.layout, i}});
    }
    std::vector<ops::Hit> expected;
    collect_hits(heads, jobs[i].threshold, jobs[i].to_image, expected);
    if (jobs[i].nms > 0) suppress_hits(expected, jobs[i].nms, distance_power);
    std::ranges::sort(expected, ops::ranks_before);
    std::ranges::sort(jobs[i].hits, ops::ranks_before);
    ASSERT_EQ(jobs[i].hits.size(), expected.size()) << "image " << i;
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(jobs[i].hits)), std::as_bytes(std::span(expected))))
        << "image " << i;
  }
}

TEST_F(OnCardDetection, DetectsAsTheHostDoesInAMixedBatch) {
  std::vector<float> thresholds = random_values(19, 80, 100, 0.01F);
  thresholds[2] = thresholds[7] = thresholds[17] = 0;
  compare_detection_with_host(thresholds, 37, 20, 0);
  compare_detection_with_host(std::span(thresholds).first(3), 1, 12, 1);
}

TEST_F(OnCardDetection, HasNoCapOnCandidates) {
  compare_detection_with_host(std::array{0.F}, 6, 76, 0);
}

TEST_F(OnCard, ValuesBeyondFp16AreErrors) {
  if (!has_tensor_cores()) GTEST_SKIP() << "the card has no fp16";
  const Device& device = open_gpu(Precision::fp16);
  const ops::Head head{.network = {32, 32}};
  const Layout layout = device.layout({ops::slot_fields(head), 1, 1}, Role::inner);
  EXPECT_THAT(test::message_of<DeviceError>([&] { tensor_of(device, layout, std::array{1.F, 7e4F}); }),
              testing::AllOf(HasSubstr("70000"), HasSubstr("precision fp32")));

  const std::array<std::uint16_t, 8> infinite_objectness{0, 0, 0, 0, 0x7C00};
  DetectionPlan plan{{{head, {allocate(device, sizeof infinite_objectness), layout}, allocate(device, 8)}}, 0, {}};
  plan.heads[0].input.address.buffer->write(0, std::as_bytes(std::span(infinite_objectness)));
  plan.scratch = allocate(device, device.detection_bytes(plan.heads, 1));
  DetectionJob job{.threshold = 1, .to_image = {}, .hits = {}};
  EXPECT_THAT(test::message_of<DeviceError>([&] { device.make_queue(1)->detect(plan, std::array{&job}); }),
              HasSubstr("precision fp32"));
}

Model load_shapes() {
  return Model::load(test::data_path("shapes"), {.device = "cuda", .threads = 1});
}

std::vector<Detection> detect_in_stripes(const Model& model) {
  constexpr int kSide = 200;
  std::vector<std::uint8_t> pixels(kSide * kSide * 3);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<std::uint8_t>(i / 7);
  return model.detect(ImageView{.data = pixels.data(), .width = kSide, .height = kSide}, {.threshold = 0});
}

TEST_F(OnCard, EachCallMayFailInTurn) {
  const std::vector<Detection> expected = detect_in_stripes(load_shapes());
  ASSERT_FALSE(expected.empty());
  for (long nth = 1;; ++nth) {
    std::optional<Model> model;
    inject_fault(nth);
    const std::string message = test::message_of<DeviceError>([&] { detect_in_stripes(model.emplace(load_shapes())); });
    if (inject_fault(0) != 0) break;
    ASSERT_THAT(message, HasSubstr("could not")) << "call " << nth;
    ASSERT_EQ(detect_in_stripes(model ? *model : load_shapes()), expected) << "after call " << nth;
  }
}

TEST_F(OnCard, ThreadsLoadAndRecordAtOnce) {
  const std::vector<Detection> expected = detect_in_stripes(load_shapes());
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_EQ(detect_in_stripes(load_shapes()), expected);
    });
  }
}

TEST_F(OnCard, RecordsBesideAThreadThatSynchronisesTheCard) {
  const std::vector<Detection> expected = detect_in_stripes(load_shapes());
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) cudaDeviceSynchronize();
  });
  for (int i = 0; i < 10; ++i) EXPECT_EQ(detect_in_stripes(load_shapes()), expected);
}

using OnCardDeathTest = OnCard;

[[noreturn]] void use_after_fork(std::optional<Model>& model) {
  const std::array messages{test::message_of<DeviceError>([&] { detect_in_stripes(*model); }),
                            test::message_of<DeviceError>(load_shapes), test::message_of<DeviceError>([] { open({}); }),
                            cuda::devices().front().problem};
  model.reset();
  const auto names_remedy = [](const std::string& message) { return message.find("spawn") != std::string::npos; };
  std::_Exit(std::ranges::all_of(messages, names_remedy) ? 0 : 1);
}

TEST_F(OnCardDeathTest, TheChildOfAForkIsToldWhatToDo) {
  testing::GTEST_FLAG(death_test_style) = "fast";
  std::optional<Model> model = load_shapes();
  const std::vector<Detection> before = detect_in_stripes(*model);
  EXPECT_EXIT(use_after_fork(model), testing::ExitedWithCode(0), "");
  EXPECT_EQ(detect_in_stripes(*model), before);
}

[[noreturn]] void exit_while_detecting() {
  static std::atomic<int> calls = 0;
  const Model model = load_shapes();
  for (int i = 0; i < 6; ++i) {
    std::thread([model] {
      for (;; ++calls) detect_in_stripes(model);
    }).detach();
  }
  while (calls < 50) std::this_thread::yield();
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test
}

TEST_F(OnCardDeathTest, TheProcessExitsWhileThreadsDetect) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(exit_while_detecting(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace nightglass::cuda
