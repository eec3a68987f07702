// What the conformance suite cannot reach: other cards' tilings, detection at its limits, failures, forks and exits.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <random>
#include <thread>

#include "backend/cuda/select.h"
#include "backend/cuda/weights.h"
#include "backend/registry.h"
#include "base/fault.h"
#include "detect/decode.h"
#include "detect/suppress.h"
#include "nightglass/model.h"
#include "ops/head.h"
#include "support/files.h"

namespace nightglass::cuda {
namespace {

using testing::HasSubstr;

class OnCard : public testing::Test {
 protected:
  void SetUp() override {
    const DeviceInfo card = cuda::devices().front();
    if (!card.problem.empty()) GTEST_SKIP() << card.problem;
    if (card.precisions.size() < 2) GTEST_SKIP() << "the card has no fp16";
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  /// Whole multiples of `unit`.
  std::vector<float> random_values(std::size_t count, int low, int high, float unit) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(between(low, high)) * unit;
    return values;
  }

  Address allocate(const Device& device, std::size_t bytes) {
    return {buffers_.emplace_back(device.allocate(bytes)).get(), 0};
  }

  DeviceTensor tensor_of(const Device& device, const Layout& layout, std::span<const float> stored) {
    const Address address = allocate(device, stored.size() * element_bytes(layout.type));
    write_weights(stored, layout.type, 0, address);
    return {address, layout};
  }

  const Device& open_card(Precision precision) { return *devices_.emplace_back(open({.precision = precision})); }

  /// With small whole numbers, every order of summing gives the same bits.
  void compare_product_with_plain(const Device& device, const Capabilities& card);
  void compare_detection_with_host(std::span<const float> thresholds, int classes, int side, float distance_power);

 private:
  std::mt19937 random_{1};
  std::vector<std::shared_ptr<const Device>> devices_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

void OnCard::compare_product_with_plain(const Device& device, const Capabilities& card) {
  const int groups = between(0, 3) == 0 ? between(2, 8) : 1;
  const int size = between(1, 3);
  ops::Convolution op{.filters = groups * between(1, 300 / groups),
                      .size = {size, size},
                      .stride = {between(1, 2), between(1, 2)},
                      .padding = between(0, size / 2),
                      .groups = groups,
                      .epilogue = {.activation = ops::Activation::relu}};
  const int channels = groups * (between(0, 1) == 0 ? 32 * between(1, 4) : between(1, 1 << between(2, 7)));
  Graph graph({channels, between(3, 24), between(3, 24)});
  const Shape shape = output_shape(op, graph.shapes);
  op.epilogue.pool = shape.height % 2 == 0 && shape.width % 2 == 0 && between(0, 1) == 0;
  op.epilogue.residual = !op.epilogue.pool && between(0, 1) == 0;

  const std::size_t columns = channels / groups * size * size;
  const std::vector<float> weights = random_values(op.filters * columns, -2, 2, 1);
  const auto rows_from = [&](const Graph& /*graph*/, std::size_t first, std::span<float> out) {
    std::ranges::copy(std::span(weights).subspan(first * columns, out.size()), out.begin());
  };
  Step step{.node = {.op = op,
                     .parameters = {graph.add_parameter({static_cast<std::size_t>(op.filters), columns, rows_from}),
                                    graph.add_parameter(constant_parameter(random_values(op.filters, -9, 9, 1)))}},
            .inputs = {device.layout(graph.shapes[0], Role::input)},
            .output = device.layout(op.epilogue.pool ? Shape{op.filters, shape.height / 2, shape.width / 2} : shape,
                                    Role::inner)};
  if (op.epilogue.residual) step.inputs.push_back(step.output);

  Arguments arguments{.batch = between(1, 3), .inputs = {}, .output = {}, .weights = {}, .scratch = {}};
  const auto random_tensor = [&](const Layout& layout) {
    return tensor_of(device, layout, random_values(arguments.batch * layout.image_stride, -3, 3, 1));
  };
  for (const Layout& input : step.inputs) arguments.inputs.push_back(random_tensor(input));
  const std::unique_ptr<Queue> queue = device.make_queue(arguments.batch);
  const auto run = [&](const Kernel& kernel) {
    arguments.output = random_tensor(step.output);
    arguments.weights = allocate(device, kernel.weight_bytes());
    arguments.scratch = allocate(device, kernel.scratch_bytes(arguments.batch));
    kernel.load(graph, arguments.weights);
    kernel.launch(*queue, arguments);
    std::vector<std::byte> bytes(arguments.batch * step.output.image_stride * element_bytes(step.output.type));
    queue->read(arguments.output.address, bytes);
    return bytes;
  };
  const std::unique_ptr<Kernel> product = select_product(step, card, false);
  ASSERT_NE(product, nullptr);
  EXPECT_TRUE(run(*product) == run(*select_plain(graph, step)))
      << product->name() << ", " << size << "x" << size << " in " << groups << " groups, from "
      << describe(graph.shapes[0]) << " to " << describe(step.output.shape);
  buffers_.clear();
}

TEST_F(OnCard, ProductsAreExactInTheTilingsOfAnyCard) {
  const Capabilities real = Card(0).capabilities();
  for (const Precision precision : {Precision::fp16, Precision::fp32}) {
    const Device& device = open_card(precision);
    for (int i = 0; i < 250; ++i) {
      SCOPED_TRACE(i);
      Capabilities card = real;
      card.multiprocessors = 1 << between(0, 8);
      card.clusters = real.clusters && i % 2 == 0;
      card.hopper = real.hopper && i % 5 > 0;
      if (i % 3 == 0) card.shared_bytes = 64 << 10;
      compare_product_with_plain(device, card);
    }
  }
}

void OnCard::compare_detection_with_host(std::span<const float> thresholds, int classes, int side,
                                         float distance_power) {
  // Such heads take no exponential, so both sides have the same bits. The coarse values make many ties.
  const ops::Head head{.classes = classes, .anchors = 3, .network = {416, 416}, .new_coords = true};
  const std::vector<float> anchors{60, 80, 150, 110, 340, 320};
  const Device& device = open_card(Precision::fp32);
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

TEST_F(OnCard, DetectsAsTheHostDoesInAMixedBatch) {
  std::vector<float> thresholds = random_values(19, 80, 100, 0.01F);
  thresholds[2] = thresholds[7] = thresholds[17] = 0;
  compare_detection_with_host(thresholds, 37, 20, 0);
  compare_detection_with_host(std::span(thresholds).first(3), 1, 12, 1);
}

TEST_F(OnCard, DetectionHasNoCapOnCandidates) {
  compare_detection_with_host(std::array{0.F}, 6, 76, 0);
}

TEST_F(OnCard, ValuesBeyondFp16AreErrors) {
  const Device& device = open_card(Precision::fp16);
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

Model load_demo() {
  return Model::load("demo", {.device = "cuda", .threads = 1});
}

std::vector<Detection> detect_in_stripes(const Model& model) {
  constexpr int kSide = 200;
  std::vector<std::uint8_t> pixels(kSide * kSide * 3);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<std::uint8_t>(i / 7);
  return model.detect(ImageView{.data = pixels.data(), .width = kSide, .height = kSide}, {.threshold = 0});
}

TEST_F(OnCard, EachCallMayFailInTurn) {
  const std::vector<Detection> expected = detect_in_stripes(load_demo());
  ASSERT_FALSE(expected.empty());
  for (long nth = 1;; ++nth) {
    std::optional<Model> model;
    inject_fault(nth);
    const std::string message = test::message_of<DeviceError>([&] { detect_in_stripes(model.emplace(load_demo())); });
    if (inject_fault(0) != 0) break;
    ASSERT_THAT(message, HasSubstr("could not")) << "call " << nth;
    ASSERT_EQ(detect_in_stripes(model ? *model : load_demo()), expected) << "after call " << nth;
  }
}

TEST_F(OnCard, ThreadsLoadAndRecordAtOnce) {
  const std::vector<Detection> expected = detect_in_stripes(load_demo());
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_EQ(detect_in_stripes(load_demo()), expected);
    });
  }
}

using OnCardDeathTest = OnCard;

[[noreturn]] void use_after_fork(std::optional<Model>& model) {
  const std::array messages{test::message_of<DeviceError>([&] { detect_in_stripes(*model); }),
                            test::message_of<DeviceError>(load_demo), test::message_of<DeviceError>([] { open({}); }),
                            cuda::devices().front().problem};
  model.reset();
  const auto names_remedy = [](const std::string& message) { return message.find("spawn") != std::string::npos; };
  std::_Exit(std::ranges::all_of(messages, names_remedy) ? 0 : 1);
}

TEST_F(OnCardDeathTest, TheChildOfAForkIsToldWhatToDo) {
  GTEST_FLAG_SET(death_test_style, "fast");
  std::optional<Model> model = load_demo();
  const std::vector<Detection> before = detect_in_stripes(*model);
  EXPECT_EXIT(use_after_fork(model), testing::ExitedWithCode(0), "");
  EXPECT_EQ(detect_in_stripes(*model), before);
}

[[noreturn]] void exit_while_detecting() {
  static std::atomic<int> calls = 0;
  const Model model = load_demo();
  for (int i = 0; i < 6; ++i) {
    std::thread([model] {
      for (;; ++calls) detect_in_stripes(model);
    }).detach();
  }
  while (calls < 50) std::this_thread::yield();
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test
}

TEST_F(OnCardDeathTest, TheProcessExitsWhileThreadsDetect) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_while_detecting(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace nightglass::cuda
