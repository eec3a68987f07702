// An image's results do not depend on the others in its batch, nor on the tile that the batch is given.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "backend/opencl/arguments.h"
#include "conformance/random_graph.h"
#include "media/frame.h"
#include "opencl/fixture.h"
#include "opencl/watched_driver.h"
#include "runtime/context.h"

namespace nightglass::test {
namespace {

/// Those of each job, which gets the image of its own number from `first` on.
std::vector<std::vector<ops::Hit>> hits_of(const Program& program, const Tensor& input, int first,
                                           std::span<const DetectionJob> jobs) {
  const Shape shape = program.plan().input_shape();
  std::vector<Request> requests(jobs.size());
  std::vector<std::unique_ptr<Upload>> uploads;
  std::vector<Request*> batch;
  for (int i = 0; Request & request : requests) {
    request.frame = make_frame(pixels_for_network(as_image(input, first + i), shape.channels).pixels,
                               {shape.width, shape.height}, Fit::stretch, Resize::darknet);
    request.detection = jobs[i++];
    request.upload = uploads.emplace_back(program.device().make_upload(shape)).get();
    request.upload->start(request.frame);
    batch.push_back(&request);
  }
  Context(program, static_cast<int>(batch.size())).run(batch);

  std::vector<std::vector<ops::Hit>> hits;
  hits.reserve(requests.size());
  for (const Request& request : requests)
    std::ranges::sort(hits.emplace_back(request.detection.value_or(DetectionJob{}).hits), ops::ranks_before);
  return hits;
}

auto summary(const std::vector<ops::Hit>& hits) {
  std::vector<std::tuple<int, int, float, float>> result;
  result.reserve(hits.size());
  for (const ops::Hit& hit : hits) result.emplace_back(hit.slot, hit.class_id, hit.score, hit.box.x);
  return result;
}

TEST_F(OpenCl, AGpuBatchesItsCallers) {
  traits.is_cpu = false;
  EXPECT_GT(fresh_device()->concurrency().batch, 1);
  traits.is_cpu = true;
  EXPECT_EQ(fresh_device()->concurrency().batch, 1);
}

// More images than one search takes, each with settings of its own, and some with more hits than one launch reports.
TEST_F(OpenCl, EachImageOfABatchGetsTheBoxesThatItGetsAlone) {
  constexpr int kImages = opencl::kMostSearched + 3;
  const Shape shape{2 * (5 + 9), 12, 11};
  Graph graph(shape);
  const ops::Head head{.classes = 9, .anchors = 2, .network = {100, 100}};
  graph.outputs = {graph.add(head, {Graph::kInput}, {graph.add_parameter(constant_parameter({9, 12, 20, 15}))}, 0)};
  Tensor input{{kImages, shape.channels, shape.height, shape.width}, std::vector<float>(kImages * elements(shape))};
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  for (float& value : input.values) value = static_cast<float>(random() % 2000) / 1000 - 1;
  std::vector<DetectionJob> jobs(kImages);
  for (int i = 0; i < kImages; ++i) {
    const auto number = static_cast<float>(i);
    jobs[i] = {0.1F * static_cast<float>(i % 5), i % 3 == 0 ? 0 : 0.02F * number, {0.01F * number, 0, 1, 1}, {}};
  }

  const Program alone(ExecutionPlan(fresh_device(), graph, {}), 1);
  const WatchedDriver driver;
  const auto in_one_launch = hits_of(alone, input, 0, jobs);
  EXPECT_EQ(driver.calls("clEnqueueFillBuffer"), 2) << "one for each search";

  traits.is_cpu = false;
  traits.most_group_items = 32;  // a processor's, so that it builds no further programs
  traits.shares_host_memory = false;
  traits.launch_effort = 2e5 * traits.units;
  const auto in_many_launches = hits_of(Program(ExecutionPlan(fresh_device(), graph, {}), 1), input, 0, jobs);
  for (int i = 0; i < kImages; ++i) {
    const auto expected = summary(hits_of(alone, input, i, {&jobs[i], 1})[0]);
    EXPECT_FALSE(expected.empty());
    EXPECT_TRUE(summary(in_one_launch[i]) == expected) << "image " << i;
    EXPECT_TRUE(summary(in_many_launches[i]) == expected) << "image " << i;
  }
}

class TensorCores : public OpenCl {
 protected:
  void SetUp() override {
    OpenCl::SetUp();
    if (traits.mma_architecture == 0) GTEST_SKIP() << "needs a card with tensor cores, under NVIDIA's driver";
  }

  /// The first image's output, after checking all against the reference.
  std::vector<float> checked_output(const GraphWithInput& example) const {
    const auto device = fresh_device(Use::inference, Precision::fp16);
    const Tensor got = run_graph(device, example.graph, example.input, Memory::guarded)[0];
    const Tensor expected = run_graph({"reference", "fp32"}, example.graph, example.input, Memory::reused)[0];
    EXPECT_LE(relative_error(got.values, expected.values), 2e-3);
    return {got.values.begin(), got.values.begin() + std::ssize(got.values) / got.shape[0]};
  }
};

// The fewer the units, the larger the tile.
TEST_F(TensorCores, GiveTheSameBitsWithAnyTileAndBatch) {
  const ops::Convolution wide{120, {3, 3}, {1, 1}, 1};
  for (const int channels : {36, 40}) {
    GraphWithInput example = lone_convolution({channels, 22, 23}, wide, ops::Activation::mish, 2);
    const std::vector<float> expected = checked_output(example);
    example.input.shape[0] = 1;
    example.input.values.resize(example.input.values.size() / 2);
    for (const int units : {1, 16, 32, 132}) {
      traits.units = units;
      EXPECT_TRUE(checked_output(example) == expected) << channels << " channels on " << units << " units";
    }
  }
}

TEST_F(TensorCores, TakeLongSumsAndWideWindows) {
  for (const int side : {opencl::kLargestMmaWindow, opencl::kLargestMmaWindow + 2}) {
    SCOPED_TRACE(side);
    checked_output(lone_convolution({40, 9, 8}, {20, {side, side}, {1, 1}, side / 2}, ops::Activation::leaky, 2));
  }
}

TEST_F(TensorCores, WorkWithTuringsInstructions) {
  traits.mma_architecture = 75;
  checked_output(lone_convolution({40, 22, 23}, {70, {3, 3}, {2, 2}, 2, 2}, ops::Activation::leaky, 2));
}

}  // namespace
}  // namespace nightglass::test
