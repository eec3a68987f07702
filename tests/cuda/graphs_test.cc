// Small networks through the tuned kernels, with all that the plan fuses, merges and overlaps, against the reference.

#include <algorithm>

#include "backend/cuda/device.h"
#include "conformance/harness.h"
#include "cuda/on_card.h"
#include "runtime/execution_plan.h"

namespace nightglass::cuda {
namespace {

using testing::Contains;
using testing::StartsWith;

/// Each filter has two weights, 1 and -1, so that all values are small whole numbers. fp16 and int8 are then exact.
class ExactGraphs : public OnCard, public testing::WithParamInterface<Precision> {
 protected:
  static constexpr ops::Quantization kWholeNumbers{1, 128};

  void SetUp() override {
    OnCard::SetUp();
    if (!IsSkipped() && !has_tensor_cores()) GTEST_SKIP() << "the card has neither fp16 nor int8";
  }

  TensorId convolve(TensorId input, int filters, int size, int stride = 1, bool leaky = false) {
    const std::size_t columns = std::size_t{1} * graph.shapes[input].channels * size * size;
    std::vector<float> kernel(filters * columns);
    for (int i = 0; i < 2 * filters; ++i)
      kernel[i / 2 * columns + between(0, static_cast<int>(columns) - 1)] = i % 2 == 0 ? 1 : -1;
    ops::Convolution op{filters, {size, size}, {stride, stride}, size / 2};
    op.epilogue.activation = leaky ? ops::Activation::leaky : ops::Activation::relu;
    const int least_bias = leaky ? 3 : -1;  // a tenth would not be exact
    std::vector parameters{matrix(filters, kernel), matrix(1, random_values(filters, least_bias, least_bias + 3, 1))};
    if (GetParam() == Precision::int8) op.quantization = kWholeNumbers;
    const TensorId output = graph.add(op, {input}, parameters, ++layers_);
    if (op.quantization) graph.nodes.back().parameters.push_back(matrix(filters, std::vector<float>(filters, 0.25F)));
    return output;
  }

  TensorId add(const Operation& op, const std::vector<TensorId>& inputs) {
    return graph.add(op, inputs, {}, ++layers_);
  }
  TensorId halve(TensorId input) { return add(ops::Pool{ops::Pool::Kind::max, 2, {2, 2}, 1}, {input}); }

  /// The parts of YOLO's backbones and necks.
  void build(int width) {
    const TensorId first = convolve(Graph::kInput, 32, 3, between(1, 2), /*leaky=*/true);
    const TensorId stem = convolve(first, width, 3, 2);
    const TensorId left = convolve(stem, width, 1);
    const TensorId right = convolve(stem, 8 * between(1, 12), 1);
    const TensorId sum = add(ops::Add{}, {convolve(convolve(left, 32, 1), width, 3), left});
    const TensorId block = add(ops::Concat{}, {convolve(sum, width, 3), convolve(right, width, 1)});
    const TensorId small = convolve(halve(block), 2 * width, 3);
    const TensorId wide = add(ops::Pool{ops::Pool::Kind::max, 5, {1, 1}, 4}, {small});
    const TensorId raised = add(ops::Upsample{2}, {convolve(wide, width, 1)});
    graph.outputs = {convolve(convolve(small, 64, 3), 21, 1), convolve(add(ops::Concat{}, {raised, block}), 21, 1)};
  }

  ParameterId matrix(std::size_t rows, const std::vector<float>& values) {
    const std::size_t columns = values.size() / rows;
    return graph.add_parameter({rows, columns, [=](const Graph& /*graph*/, std::size_t first, std::span<float> out) {
                                  std::copy_n(&values[first * columns], out.size(), out.begin());
                                }});
  }

  Graph graph{{3, 1, 1}};

 private:
  int layers_ = 0;
};

TEST_P(ExactGraphs, GiveTheReferencesBits) {
  const Capabilities real = Gpu(0).capabilities();
  std::vector<std::string> kernels;
  for (int i = 0; i < 10; ++i) {
    SCOPED_TRACE(i);
    const Shape shape{3, 8 * between(2, 6), 8 * between(2, 6)};
    graph = Graph(shape);
    build(32 << between(0, 1));
    const int batch = between(1, 3);
    const Tensor input{{batch, 3, shape.height, shape.width}, random_values(batch * elements(shape), 0, 3, 1)};
    const std::vector<Tensor> expected = test::run_graph({"reference", "int8"}, graph, input, test::Memory::reused);
    for (int variant = 0; variant < 14; ++variant) {
      Capabilities gpu = real;
      gpu.multiprocessors = 1 << between(0, 8);
      gpu.hopper = real.hopper && variant > 1;
      gpu.clusters = real.clusters && variant > 0;
      gpu.tiling = between(0, 1000);
      const auto device = open_as({.precision = GetParam()}, gpu);
      for (const auto& entry : ExecutionPlan(device, graph, {}).entries) kernels.push_back(entry.kernel->name());
      const auto got =
          test::run_graph(device, graph, input, variant % 2 == 0 ? test::Memory::reused : test::Memory::guarded);
      for (std::size_t k = 0; k < got.size(); ++k)
        ASSERT_TRUE(got[k].values == expected[k].values) << "variant " << variant;
    }
  }
  const std::string type = GetParam() == Precision::int8 ? ", int8" : "";
  EXPECT_THAT(kernels, Contains("mma convolution" + type));
  EXPECT_THAT(kernels, testing::Not(Contains(StartsWith("plain"))));
  if (!real.hopper) return;
  EXPECT_THAT(kernels, Contains("first two convolutions"));
  for (const char* extra : {"", " pair", " and maxpool", " and upsample"})
    EXPECT_THAT(kernels, Contains("wgmma convolution" + (extra + type)));
}

TEST_P(ExactGraphs, RoundAnImageAlikeInEveryPlaceOfABatch) {
  constexpr int kBatch = 3;
  const Shape shape{256, 7, 7};
  graph = Graph(shape);
  const ParameterId kernel = matrix(64, random_values(64UL * shape.channels * 9, -999, 999, 0.001F));
  graph.outputs = {graph.add(ops::Convolution{64, {3, 3}, {1, 1}, 1}, {Graph::kInput}, {kernel}, 0)};
  const std::vector<float> image = random_values(elements(shape), -999, 999, 0.001F);
  Tensor input{{kBatch, shape.channels, shape.height, shape.width}, {}};
  for (int i = 0; i < kBatch; ++i) input.values.insert(input.values.end(), image.begin(), image.end());
  Capabilities gpu = Gpu(0).capabilities();
  for (gpu.tiling = 0; *gpu.tiling < 200; *gpu.tiling += 3) {
    const auto got =
        test::run_graph(open_as({.precision = GetParam()}, gpu), graph, input, test::Memory::reused)[0].values;
    ASSERT_TRUE(std::equal(got.begin() + std::ssize(got) / kBatch, got.end(), got.begin())) << *gpu.tiling;
  }
}

INSTANTIATE_TEST_SUITE_P(Precisions, ExactGraphs, testing::Values(Precision::fp16, Precision::int8),
                         [](const auto& tested) { return precision_name(tested.param); });

}  // namespace
}  // namespace nightglass::cuda
