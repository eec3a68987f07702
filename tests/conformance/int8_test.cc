// The CPU's int8 kernels against plain integer arithmetic, with each of this processor's ways to multiply.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <map>
#include <random>

#include "backend/cpu/instruction_sets.h"
#include "backend/registry.h"
#include "base/strings.h"
#include "conformance/harness.h"
#include "conformance/random_graph.h"
#include "passes/quantize.h"
#include "passes/rewrite.h"
#include "runtime/execution_plan.h"

namespace nightglass::test {
namespace {

std::vector<Target> int8_targets() {
  std::vector<Target> found;
  for (const std::string& set : cpu::instruction_sets()) {
    cpu::force_instruction_set(set);
    for (const std::string& name : cpu::multipliers(ElementType::uint8)) found.push_back({"cpu", "int8", set, name});
  }
  cpu::force_instruction_set("");
  return found;
}

void quantize_all(Graph& graph, ops::Quantization input) {
  passes::fold_weights(graph);
  for (Node& node : graph.nodes) {
    const auto* op = std::get_if<ops::Convolution>(&node.op);
    if (op != nullptr && op->groups == 1) passes::quantize_convolution(graph, node, input);
  }
}

ParameterId add_matrix(Graph& graph, std::size_t rows, const std::vector<float>& values) {
  const std::size_t columns = values.size() / rows;
  return graph.add_parameter({rows, columns, [=](const Graph&, std::size_t first_row, std::span<float> out) {
                                std::copy_n(&values[first_row * columns], out.size(), out.begin());
                              }});
}

/// One int8 convolution of random bytes, and what it must give.
class Example {
 public:
  static constexpr ops::Quantization kInput{1.F / 64, 37};

  /// With `from_bytes`, a convolution that changes nothing comes first, so that the input is a tensor of bytes.
  Example(Shape shape, ops::Convolution op, bool from_bytes) : graph(shape), shape_(shape), op_(op) {
    std::minstd_rand random(shape.channels);
    input = {{1, shape.channels, shape.height, shape.width}, std::vector<float>(elements(shape))};
    // Many are 255, and many weights are at their limits, which would make 16-bit sums saturate.
    for (float& value : input.values)
      value = kInput.dequantize(random() % 3 == 0 ? 255 : static_cast<int>(random() % 256));
    std::vector<float> kernel(std::size_t{1} * op.filters * shape.channels * op.size.width * op.size.height);
    for (float& weight : kernel) weight = std::clamp(static_cast<float>(random() % 1001) / 250 - 2, -1.F, 1.F);

    TensorId tensor = Graph::kInput;
    if (from_bytes) {
      std::vector<float> identity(std::size_t{1} * shape.channels * shape.channels);
      for (int c = 0; c < shape.channels; ++c) identity[c * shape.channels + c] = 1;
      tensor = graph.add(ops::Convolution{shape.channels}, {tensor}, {add_matrix(graph, shape.channels, identity)}, 0);
    }
    graph.outputs = {graph.add(op, {tensor}, {add_matrix(graph, op.filters, kernel)}, 1)};
    quantize_all(graph, kInput);
    weights_ = graph.read(graph.nodes.back().parameters[0]);
    scales_ = graph.read(graph.nodes.back().parameters[2]);
  }

  std::vector<float> expected(bool by_winograd) const {
    const Shape output = graph.shapes[graph.outputs[0]];
    std::vector<float> values;
    for (int f = 0; f < output.channels; ++f) {
      for (int y = 0; y < output.height; ++y) {
        for (int x = 0; x < output.width; ++x)
          values.push_back(kInput.scale * (by_winograd ? winograd(f, y, x) : direct(f, y, x)));
      }
    }
    return values;
  }

  Graph graph;
  Tensor input;

 private:
  int level(int c, int y, int x) const {
    if (y < 0 || y >= shape_.height || x < 0 || x >= shape_.width) return 0;
    return kInput.quantize(input.values[(c * shape_.height + y) * shape_.width + x]) - kInput.zero_point;
  }

  float weight(int f, int c, int i, int j) const {
    return weights_[((f * shape_.channels + c) * op_.size.height + i) * op_.size.width + j];
  }

  float direct(int f, int y, int x) const {
    std::int64_t sum = 0;
    for (int c = 0; c < shape_.channels; ++c) {
      for (int i = 0; i < op_.size.height; ++i) {
        for (int j = 0; j < op_.size.width; ++j) {
          sum += std::lround(weight(f, c, i, j) / scales_[f]) *
                 level(c, y * op_.stride.height + i * op_.dilation - op_.padding,
                       x * op_.stride.width + j * op_.dilation - op_.padding);
        }
      }
    }
    return static_cast<float>(sum) * scales_[f];
  }

  /// Values in 8 bits, and their scale.
  using Rounded = std::pair<std::vector<std::int64_t>, float>;

  const Rounded& input_point(int top, int left, int p, int q) const {
    constexpr std::array<std::array<int, 4>, 4> kB{{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}};
    auto& [levels, scale] = input_points_[{top, left, p, q}];
    if (levels.empty()) {
      levels.resize(shape_.channels);
      std::int64_t largest = 127;
      for (int c = 0; c < shape_.channels; ++c) {
        for (int i = 0; i < 16; ++i) levels[c] += kB[p][i / 4] * kB[q][i % 4] * level(c, top + i / 4, left + i % 4);
        largest = std::max(largest, std::abs(levels[c]));
      }
      const float factor = std::nearbyint(127.F * 32767 / static_cast<float>(largest));
      for (std::int64_t& one : levels) one = (one * static_cast<int>(factor) + (1 << 14)) >> 15;
      scale = 32767 / factor;
    }
    return input_points_[{top, left, p, q}];
  }

  const Rounded& weight_point(int f, int p, int q) const {
    const auto at_point = [](int point, float a, float b, float c) {
      return std::array{a, (a + c + b) / 2, (a + c - b) / 2, c}[point];
    };
    auto& [levels, scale] = weight_points_[{f, p, q}];
    if (levels.empty()) {
      std::vector<float> values(shape_.channels);
      for (int c = 0; c < shape_.channels; ++c) {
        const auto row = [&](int i) { return at_point(q, weight(f, c, i, 0), weight(f, c, i, 1), weight(f, c, i, 2)); };
        values[c] = at_point(p, row(0), row(1), row(2));
      }
      scale = ops::weight_scale(values);
      for (const float value : values) levels.push_back(ops::weight_level(value, 1 / scale));
    }
    return weight_points_[{f, p, q}];
  }

  float winograd(int f, int y, int x) const {
    constexpr std::array<std::array<float, 4>, 2> kA{{{1, 1, 1, 0}, {0, 1, -1, 1}}};
    float total = 0;
    for (int point = 0; point < 16; ++point) {
      const float sign = kA[y % 2][point / 4] * kA[x % 2][point % 4];
      if (sign == 0) continue;
      const auto& [inputs, input_scale] =
          input_point(y / 2 * 2 - op_.padding, x / 2 * 2 - op_.padding, point / 4, point % 4);
      const auto& [weights, weight_scale] = weight_point(f, point / 4, point % 4);
      const std::int64_t sum = std::inner_product(inputs.begin(), inputs.end(), weights.begin(), std::int64_t{0});
      total += sign * static_cast<float>(sum) * input_scale * weight_scale;
    }
    return total;
  }

  Shape shape_;
  ops::Convolution op_;
  std::vector<float> weights_;
  std::vector<float> scales_;
  mutable std::map<std::array<int, 4>, Rounded> input_points_;
  mutable std::map<std::array<int, 3>, Rounded> weight_points_;
};

class Int8 : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()) }
  void TearDown() override { Target{"cpu", "fp32"}.prepare(); }
};

TEST_P(Int8, ConvolutionsGiveThePlainIntegerSums) {
  const std::vector<std::pair<Shape, ops::Convolution>> cases{
      {{3, 21, 38}, {32, {3, 3}, {2, 2}, 1}},  {{1, 9, 70}, {5, {5, 5}, {1, 1}, 2}},
      {{17, 13, 13}, {70, {3, 3}, {1, 1}, 1}}, {{256, 6, 7}, {20, {3, 3}, {2, 2}, 1}},
      {{70, 45, 31}, {17, {1, 1}, {1, 1}, 0}}, {{8, 12, 11}, {40, {3, 3}, {3, 1}, 3, 2}},
      {{12, 6, 7}, {33, {7, 6}, {1, 1}, 0}},   {{20, 9, 9}, {16, {1, 1}, {2, 2}, 1}},
      {{64, 9, 19}, {70, {3, 3}, {1, 1}, 1}},  {{96, 10, 8}, {48, {3, 3}, {1, 1}, 0}}};
  static std::map<std::pair<std::size_t, bool>, std::vector<float>> answers;  // the slow part
  int by_winograd = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (const bool from_bytes : {false, true}) {
      const Example example(cases[i].first, cases[i].second, from_bytes);
      const ExecutionPlan plan(open_device("cpu", "int8", 3), example.graph, {});
      const ExecutionPlan::Entry& entry = plan.entries[plan.trunk_size() - 1];
      ASSERT_TRUE(entry.kernel->name().ends_with("int8 on " + GetParam().multiplier)) << entry.kernel->name();
      ASSERT_EQ(entry.step.inputs[0].type, from_bytes ? ElementType::uint8 : ElementType::float32);
      const bool is_winograd = entry.kernel->name().starts_with("Winograd");
      by_winograd += is_winograd ? 1 : 0;
      std::vector<float>& expected = answers[{i, is_winograd}];
      if (expected.empty()) expected = example.expected(is_winograd);
      const Tensor got = run_graph(GetParam(), example.graph, example.input, Memory::guarded)[0];
      EXPECT_LE(relative_error(got.values, expected), 2e-6) << "case " << i << ", " << entry.kernel->name();
    }
  }
  const bool is_scalar = lower_case(GetParam().instruction_set) == "scalar";  // Highway 0.16 spells it another way
  EXPECT_EQ(by_winograd, GetParam().multiplier == "AMX" || is_scalar ? 0 : 4);
}

/// A sum that lies on the edge between two bytes may fall either way, and the next layers spread that. So every value
/// must agree within a few steps. Returns the share of those that agree closely.
double close_share(const Target& target, const GraphWithInput& example, const std::vector<float>& expected) {
  const std::vector<float> got = run_graph(target, example.graph, example.input, Memory::guarded)[0].values;
  EXPECT_EQ(run_graph(target, example.graph, example.input, Memory::reused)[0].values, got);
  EXPECT_LE(relative_error(got, expected, 1), 0.1);
  double close = 0;
  for (std::size_t i = 0; i < got.size(); ++i) close += std::abs(got[i] - expected[i]) < 1e-3 ? 1 : 0;
  return close / static_cast<double>(got.size());
}

const std::vector<float>& reference_answer(const std::string& name, const GraphWithInput& example) {
  static std::map<std::string, std::vector<float>> answers;
  std::vector<float>& answer = answers[name];
  if (answer.empty())
    answer = run_graph({"reference", "int8"}, example.graph, example.input, Memory::guarded)[0].values;
  return answer;
}

constexpr ops::Quantization kAboutUnit{0.0314F, 120};

TEST_P(Int8, AgreesWithTheReferenceOnRandomGraphs) {
  double shares = 0;
  int graphs = 0;
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    GraphWithInput example = random_graph(seed);
    quantize_all(example.graph, kAboutUnit);
    const ExecutionPlan plan(open_device("cpu", "int8", 3), example.graph, {});
    const auto rounds_again = [](const auto& entry) {
      return entry.kernel->name().starts_with("Winograd convolution, int8");
    };
    if (std::ranges::any_of(plan.entries, rounds_again)) continue;
    shares += close_share(GetParam(), example, reference_answer(std::to_string(seed), example));
    ++graphs;
  }
  EXPECT_GE(graphs, 80);
  EXPECT_GE(shares / graphs, 0.95);
}

TEST_P(Int8, AgreesWithTheReferenceOnABottleneck) {
  GraphWithInput example =
      bottleneck_graph({.input = {8, 31, 40}, .wide = 70, .narrow = 8, .residual = true, .batch = 2});
  quantize_all(example.graph, kAboutUnit);
  EXPECT_GE(close_share(GetParam(), example, reference_answer("bottleneck", example)), 0.95);
}

TEST_P(Int8, GivesTheSameBitsWithAnyThreadsAndBatch) {
  for (GraphWithInput example : {lone_convolution({64, 30, 27}, {70, {3, 3}, {1, 1}, 1}, ops::Activation::mish, 2),
                                 lone_convolution({20, 61, 70}, {20, {3, 3}, {2, 2}, 1}, ops::Activation::leaky, 2),
                                 bottleneck_graph({.input = {8, 61, 70}, .wide = 100, .narrow = 8, .batch = 2})}) {
    quantize_all(example.graph, kAboutUnit);
    std::vector<float> both =
        run_graph(open_device("cpu", "int8", 1), example.graph, example.input, Memory::guarded)[0].values;
    example.input.shape[0] = 1;
    example.input.values.resize(example.input.values.size() / 2);
    both.resize(both.size() / 2);
    EXPECT_EQ(run_graph(open_device("cpu", "int8", 64), example.graph, example.input, Memory::guarded)[0].values, both);
  }
}

INSTANTIATE_TEST_SUITE_P(Multipliers, Int8, testing::ValuesIn(int8_targets()), testing::PrintToStringParamName());

}  // namespace
}  // namespace nightglass::test
