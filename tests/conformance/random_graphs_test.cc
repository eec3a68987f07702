// Tuned kernels against the reference back end, on shapes that no recording has.

#include <gmock/gmock.h>

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "backend/cpu/instruction_sets.h"
#include "backend/registry.h"
#include "conformance/harness.h"
#include "conformance/random_graph.h"
#include "runtime/execution_plan.h"

namespace nightglass::test {
namespace {

class AgainstReference : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()) }

  static void expect_agreement(const std::string& name, const GraphWithInput& example) {
    SCOPED_TRACE(name);
    static std::map<std::string, std::vector<Tensor>> answers;  // the slow part, and the same for every target
    auto [answer, is_new] = answers.try_emplace(name);
    if (is_new) answer->second = run_graph({"reference", "fp32"}, example.graph, example.input, Memory::guarded);

    for (const Memory memory : {Memory::guarded, Memory::reused}) {
      std::vector<Tensor> outputs;
      ASSERT_NO_THROW(outputs = run_graph(GetParam(), example.graph, example.input, memory));
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const std::vector<float>& expected = answer->second[i].values;
        // The inputs are near 1, so an output of a few values that happen to be small is no finer a measure.
        float scale = 1;
        for (const float value : expected) scale = std::max(scale, std::abs(value));
        EXPECT_LE(relative_error(outputs[i].values, expected, scale), GetParam().exact() ? 2e-5 : 1e-2)
            << "output " << i;
      }
    }
  }
};

TEST_P(AgainstReference, RandomGraphs) {
  for (unsigned seed = 1; seed <= 200; ++seed) expect_agreement("seed " + std::to_string(seed), random_graph(seed));
}

// Random graphs are too small to span several of the blocks that kernels cut their work into.
TEST_P(AgainstReference, ConvolutionsOfManyBlocks) {
  using ops::Activation;
  const auto square = [](int filters, int size, int stride, int groups = 1) {
    return ops::Convolution{filters, {size, size}, {stride, stride}, size / 2, 1, groups};
  };
  expect_agreement("deep 3x3", lone_convolution({200, 7, 9}, square(150, 3, 1), Activation::mish, 1));
  expect_agreement("large 3x3", lone_convolution({20, 61, 70}, square(20, 3, 1), Activation::leaky, 2));
  expect_agreement("deep strided", lone_convolution({130, 21, 27}, square(70, 3, 2), Activation::swish, 1));
  expect_agreement("deep 1x1", lone_convolution({1100, 11, 11}, square(140, 1, 1), Activation::leaky, 1));
  expect_agreement("large 1x1", lone_convolution({24, 90, 93}, square(40, 1, 1), Activation::linear, 3));
  expect_agreement("large depthwise", lone_convolution({20, 90, 83}, square(20, 5, 1, 20), Activation::leaky, 1));
  expect_agreement("usual depthwise", lone_convolution({20, 50, 41}, square(20, 3, 1, 20), Activation::swish, 1));
  expect_agreement("strided depthwise", lone_convolution({20, 51, 42}, square(20, 3, 2, 20), Activation::leaky, 2));
  expect_agreement("deep groups", lone_convolution({192, 9, 9}, square(96, 3, 1, 2), Activation::relu, 1));
  expect_agreement("connected", lone_convolution({50, 6, 7}, {.filters = 90, .size = {7, 6}}, Activation::relu, 2));
}

/// A 3x3 convolution with an output of this size. It is pooled if it can be, and else added to its input if it can be.
GraphWithInput winograd_example(Size output, Size stride, int padding) {
  const auto side = [&](int outputs, int step) { return (outputs - 1) * step + 3 - 2 * padding + padding % step; };
  const Shape shape{88, side(output.height, stride.height), side(output.width, stride.width)};
  GraphWithInput example = lone_convolution(shape, {88, {3, 3}, stride, padding}, ops::Activation::leaky, 1);
  Graph& graph = example.graph;
  const auto append = [&](const Operation& op, std::vector<TensorId> inputs) {
    graph.outputs = {graph.add(op, std::move(inputs), {}, 0)};
  };
  if (output.width % 2 == 0 && output.height % 2 == 0) {
    append(ops::Pool{.size = 2, .stride = {2, 2}, .padding = 1}, {graph.outputs[0]});
  } else if (graph.shapes[graph.outputs[0]] == shape) {
    append(ops::Add{}, {graph.outputs[0], graph.nodes[1].output});
  }
  return example;
}

// The sides take tiles of every size, alone and beside larger ones. With the last padding, windows lie wholly outside.
TEST_P(AgainstReference, WinogradTiles) {
  if (GetParam().device != "cpu") return SUCCEED() << "only the CPU has a kernel for them";
  const auto device = open_device("cpu", "fp32", 1, Use::inference);
  const std::vector<std::pair<Size, int>> outputs{{{2, 45}, 1},  {{59, 3}, 0},  {{13, 13}, 1},
                                                  {{11, 17}, 2}, {{16, 10}, 1}, {{30, 25}, 11}};
  const auto check = [&](Size output, Size stride, int padding) {
    const GraphWithInput example = winograd_example(output, stride, padding);
    const std::string name = fmt::format("{}x{} at {}x{}", output.width, output.height, stride.width, stride.height);
    EXPECT_EQ(ExecutionPlan(device, example.graph, {}).entries[1].kernel->name(), "Winograd convolution") << name;
    expect_agreement(name, example);
  };
  for (const Size stride : {Size{1, 1}, {2, 2}}) {
    for (const auto& [output, padding] : outputs) check(output, stride, padding);
  }
  check({1, 41}, {2, 1}, 1);
  check({41, 1}, {1, 2}, 1);
}

TEST(CpuWinograd, GivesTheSameBitsOnAnyNumberOfThreads) {
  cpu::force_instruction_set("");
  for (const Size stride : {Size{1, 1}, {2, 2}}) {
    const auto [graph, input] = winograd_example({45, 38}, stride, 1);
    EXPECT_EQ(run_graph(open_device("cpu", "fp32", 1, Use::inference), graph, input, Memory::guarded)[0].values,
              run_graph(open_device("cpu", "fp32", 7, Use::inference), graph, input, Memory::guarded)[0].values);
  }
}

// Large enough that a CPU does them in one kernel.
const std::vector<Bottleneck> kBottlenecks{
    {.input = {8, 61, 70}, .wide = 100, .narrow = 8, .residual = true, .batch = 2},
    {.input = {5, 71, 63}, .wide = 72, .stride = {2, 2}, .narrow = 70, .activation = ops::Activation::swish},
    {.input = {3, 200, 7}, .wide = 300, .stride = {1, 2}, .narrow = 20},
    {.input = {3, 230, 14}, .wide = 90, .stride = {2, 3}, .activation = ops::Activation::relu6},
    {.input = {40, 90, 80}, .narrow = 40, .residual = true},
    {.input = {40, 90, 80}, .wide = 40, .residual = true, .activation = ops::Activation::mish}};

TEST_P(AgainstReference, Bottlenecks) {
  if (GetParam().device != "cpu") return SUCCEED() << "only the CPU has a kernel for them";
  for (std::size_t i = 0; i < kBottlenecks.size(); ++i)
    expect_agreement("bottleneck " + std::to_string(i), bottleneck_graph(kBottlenecks[i]));
}

void expect_same_bits_in_one_kernel_as_in_several(const std::string& precision) {
  cpu::force_instruction_set("");
  const auto few = open_device("cpu", precision, 1, Use::inference);
  const auto many = open_device("cpu", precision, 64, Use::inference);  // whose bands would be too low
  for (const Bottleneck& block : kBottlenecks) {
    const auto [graph, input] = bottleneck_graph(block);
    EXPECT_LT(ExecutionPlan(few, graph, {}).entries.size(), ExecutionPlan(many, graph, {}).entries.size());
    EXPECT_EQ(run_graph(few, graph, input, Memory::guarded)[0].values,
              run_graph(many, graph, input, Memory::guarded)[0].values);
  }
}

TEST(CpuBottlenecks, GiveTheSameBitsInOneKernelAsInSeveral) {
  expect_same_bits_in_one_kernel_as_in_several("fp32");
}

TEST_P(AgainstReference, ActivationsDoNotTurnNaNIntoAValue) {
  if (GetParam().device != "cpu") return SUCCEED() << "a GPU reports values that are not finite as an error";
  for (const auto activation : {ops::Activation::logistic, ops::Activation::swish, ops::Activation::mish,
                                ops::Activation::leaky, ops::Activation::relu6}) {
    Graph graph({16, 1, 1});
    graph.outputs = {graph.add(ops::Activate{activation}, {Graph::kInput}, {}, 0)};
    EXPECT_TRUE(std::isnan(
        run_graph(GetParam(), graph, {{1, 16, 1, 1}, std::vector<float>(16, NAN)}, Memory::guarded)[0].values[0]));
  }
}

TEST_P(AgainstReference, DetectionHasNoCapOnCandidates) {
  if (!GetParam().exact()) return SUCCEED() << "rounding would reorder the scores";
  // The head reads the input itself, so both devices decode the same numbers.
  const ops::Head head{.classes = 3, .anchors = 2, .network = {400, 400}};
  Graph graph({16, 50, 50});
  graph.outputs = {graph.add(head, {Graph::kInput}, {graph.add_parameter(constant_parameter({30, 40, 90, 70}))}, 0)};
  Tensor input{{1, 16, 50, 50}, std::vector<float>(16 * 50 * 50)};
  // Eleven levels: many exact ties, which the slot must settle.
  for (std::size_t i = 0; i < input.values.size(); ++i)
    input.values[i] = static_cast<float>((i * 2654435761U >> 16) % 11) * 0.173F - 1;
  std::fill_n(&input.values[4 * 2500], 2500, 0.3F);
  std::fill_n(&input.values[12 * 2500], 2500, 0.3F);

  const auto survivors = [&](const Target& target, float nms) {
    std::vector<std::pair<int, int>> result;
    for (const ops::Hit& hit : detect_with_graph(target, graph, 0.6F, input, {0, nms, {}, {}}))
      result.emplace_back(hit.slot, hit.class_id);
    return result;
  };
  EXPECT_EQ(survivors(GetParam(), 0).size(), 2 * 50 * 50 * 3);
  EXPECT_EQ(survivors(GetParam(), 0.45F), survivors({"reference", "fp32"}, 0.45F));
}

const Target kCpuBfloat{"cpu", "bf16"};

/// Multiples of 1/64 below 2, which have few enough bits for bf16.
std::vector<float> short_numbers(std::size_t count, unsigned seed) {
  std::minstd_rand engine(seed);
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(engine() % 255) / 64 - 127.F / 64;
  return numbers;
}

TEST(CpuBfloat, LosesNothingButTheRoundingOfItsOperands) {
  SKIP_UNLESS_USABLE(kCpuBfloat)
  // Odd and even numbers of blocks and of taps, since products take them in pairs.
  for (const int channels : {5, 16, 17, 48, 150}) {
    for (const int size : {1, 2, 3}) {
      const ops::Convolution op{70, {size, size}, {size, 2}, size / 2};
      const std::size_t columns = std::size_t{1} * channels * size * size;
      const auto source = [&](float nudge) {
        return [=](const Graph&, std::size_t first_row, std::span<float> out) {
          const std::vector<float> all = short_numbers(op.filters * columns, 1);
          for (std::size_t i = 0; i < out.size(); ++i) out[i] = all[first_row * columns + i] * nudge;
        };
      };
      const auto run = [&](const Target& target, float nudge) {
        Graph graph({channels, 13, 29});
        const ParameterId kernel = graph.add_parameter({70, columns, source(nudge)});
        const ParameterId bias = graph.add_parameter(constant_parameter(short_numbers(70, 2)));
        graph.outputs = {graph.add(op, {Graph::kInput}, {kernel, bias}, 0)};
        Tensor input{{1, channels, 13, 29}, short_numbers(std::size_t{13} * 29 * channels, 3)};
        for (float& value : input.values) value *= nudge;
        return run_graph(target, graph, input, Memory::guarded)[0].values;
      };
      // Rounding to the nearest takes the nudge away again; fp32 would keep it, and truncation make it larger.
      EXPECT_EQ(run(kCpuBfloat, 0.999F), run({"cpu", "fp32"}, 1)) << channels << " channels, size " << size;
    }
  }
}

TEST(CpuBfloat, AgreesWithFloatsOnRandomGraphs) {
  SKIP_UNLESS_USABLE(kCpuBfloat)
  for (unsigned seed = 1; seed <= 200; ++seed) {
    const auto [graph, input] = random_graph(seed);
    const std::vector<float> expected = run_graph({"cpu", "fp32"}, graph, input, Memory::reused)[0].values;
    float scale = 1;
    for (const float value : expected) scale = std::max(scale, std::abs(value));
    EXPECT_LE(relative_error(run_graph(kCpuBfloat, graph, input, Memory::guarded)[0].values, expected, scale), 2e-2)
        << "seed " << seed;
  }
}

TEST(CpuBfloat, AgreesWithFloatsOnWinogradConvolutionsOfManyBlocks) {
  SKIP_UNLESS_USABLE(kCpuBfloat)
  // The first has too few tiles for the larger size.
  for (const auto& [shape, filters, padding] :
       {std::tuple{Shape{192, 8, 10}, 150, 1}, {{64, 41, 30}, 70, 0}, {{96, 17, 22}, 40, 2}}) {
    const auto [graph, input] = lone_convolution(shape, {filters, {3, 3}, {1, 1}, padding}, ops::Activation::mish, 2);
    const ExecutionPlan plan(open_device("cpu", "bf16", 1, Use::inference), graph, {});
    EXPECT_THAT(plan.entries[1].kernel->name(), testing::ContainsRegex("^Winograd|AMX"));
    const double error = relative_error(run_graph(kCpuBfloat, graph, input, Memory::guarded)[0].values,
                                        run_graph({"cpu", "fp32"}, graph, input, Memory::reused)[0].values);
    EXPECT_LE(error, 1e-2);
    EXPECT_GE(error, 1e-4) << "it ran in fp32";
  }
}

TEST(CpuBfloat, GivesBottlenecksTheSameBitsInOneKernelAsInSeveral) {
  SKIP_UNLESS_USABLE(kCpuBfloat)
  expect_same_bits_in_one_kernel_as_in_several("bf16");
}

TEST(CpuBfloat, IsRefusedWithoutItsInstructionsAndForTraining) {
  EXPECT_THROW(open_device("cpu", "bf16", 1, Use::training), DeviceError);
  const Target plainest{"cpu", "bf16", cpu::instruction_sets().back()};
  EXPECT_EQ(plainest.prepare(), "cpu has no precision bf16; it has fp32, int8");
  cpu::force_instruction_set("");
}

INSTANTIATE_TEST_SUITE_P(Devices, AgainstReference,
                         testing::ValuesIn(targets({.every_instruction_set = true, .half_precision = true})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace nightglass::test
