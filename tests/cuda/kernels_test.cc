// The tuned kernels against the plain ones, as any card would tile them. With small whole numbers, every order of
// summing gives the same bits.

#include <algorithm>

#include "backend/cuda/select.h"
#include "cuda/on_card.h"

namespace nightglass::cuda {
namespace {

class Kernels : public OnCard {
 protected:
  /// Calls `test` many times for each precision of `use`, with the capabilities of made-up cards.
  void on_many_cards(Use use, int times, FunctionRef<void()> test) {
    const Capabilities real = Gpu(0).capabilities();
    const bool trains = use == Use::training;
    for (const Precision precision : {trains ? Precision::bf16 : Precision::fp16, Precision::fp32}) {
      if (precision != Precision::fp32 && !(trains ? real.bf16 : real.tensor_cores)) continue;
      device = &open_gpu(precision, use);
      trainable = trains;
      for (int i = 0; i < times && !HasFailure(); ++i) {
        SCOPED_TRACE(precision_name(precision) + ", case " + std::to_string(i));
        gpu = real;
        gpu.multiprocessors = 1 << between(0, 8);
        gpu.clusters = real.clusters && i % 2 == 0;
        gpu.hopper = real.hopper && i % 5 > 0;
        if (i % 3 == 0) gpu.shared_bytes = std::min<std::size_t>(real.shared_bytes, 64 << 10);
        gpu.tiling = between(0, 1000);
        test();
        free_tensors();
      }
    }
  }

  struct Layer {
    ops::Convolution op;
    Shape input;
    Shape output;

    std::size_t columns() const { return std::size_t{1} * input.channels / op.groups * op.size.width * op.size.height; }
  };

  Layer random_convolution() {
    const int groups = between(0, 3) == 0 ? between(2, 8) : 1;
    const int most_stride = between(1, 2);
    const int size = between(1, 3);
    const ops::Convolution op{.filters = groups * between(1, 300 / groups),
                              .size = {size, size},
                              .stride = {between(1, most_stride), between(1, most_stride)},
                              .padding = between(0, size - 1),
                              .groups = groups};
    const int channels = groups * (between(0, 1) == 0 ? 16 * between(1, 8) : between(1, 1 << between(2, 7)));
    return with_output(op, {channels, between(3, 24), between(3, 24)});
  }

  Layer random_depthwise() {
    const int channels = between(1, 70);
    const int size = between(1, 5);
    return with_output({.filters = channels, .size = {size, size}, .padding = 2, .dilation = 2, .groups = channels},
                       {channels, between(5, 24), between(5, 24)});
  }

  static Layer with_output(const ops::Convolution& op, const Shape& input) {
    return {op, input, output_shape(op, std::span(&input, 1))};
  }

  /// Rows and columns.
  using Matrix = std::pair<std::size_t, std::size_t>;

  void expect_same_as_generic(const Operation& op, const std::vector<Layout>& inputs, const Shape& output,
                              const std::vector<Matrix>& parameters) {
    Graph graph({1, 1, 1});
    Step step{{op}, inputs, inner(output), trainable};
    for (const auto& [rows, columns] : parameters) {
      const auto rows_from = [length = columns, values = random_values(rows * columns, -2, 2, 1)](
                                 const Graph& /*graph*/, std::size_t first, std::span<float> out) {
        std::ranges::copy(std::span(values).subspan(first * length, out.size()), out.begin());
      };
      step.node.parameters.push_back(graph.add_parameter({rows, columns, rows_from}));
    }
    Arguments arguments{.batch = between(1, 3), .neighbours = {.backwards = between(0, 1) == 0}};
    for (const Layout& input : inputs) arguments.inputs.push_back(random_tensor(input, arguments.batch));

    std::unique_ptr<Kernel> tuned = select_per_channel(step, gpu);
    if (!tuned) tuned = select_weight_gradient(step, gpu);
    if (!tuned) tuned = select_layer(step);
    if (!tuned) tuned = select_gemm(step, gpu, false);
    ASSERT_NE(tuned, nullptr);
    EXPECT_TRUE(result_of(*tuned, graph, step, arguments) ==
                result_of(*select_generic(graph, step), graph, step, arguments))
        << tuned->name() << " from " << describe(inputs[0].shape) << " and " << describe(inputs.back().shape) << " to "
        << describe(output);
  }

  void expect_same_convolution(Layer layer) {
    ops::Epilogue& epilogue = layer.op.epilogue;
    epilogue.activation = ops::Activation::relu;
    epilogue.pool = !trainable && layer.output.height % 2 == 0 && layer.output.width % 2 == 0 && between(0, 1) == 0;
    epilogue.residual = !epilogue.pool && between(0, 1) == 0;
    layer.op.transposed = trainable && between(0, 1) == 0;
    if (epilogue.pool) layer.output = {layer.op.filters, layer.output.height / 2, layer.output.width / 2};
    std::vector inputs{device->layout(layer.input, Role::input)};
    if (epilogue.residual) inputs.push_back(inner(layer.output));
    expect_same_as_generic(layer.op, inputs, layer.output,
                           {{layer.op.filters, layer.columns()}, {1, layer.op.filters}});
  }

  void expect_same_gradient(const Layer& layer) {
    const ops::WeightGradient<ops::Convolution> op{{layer.op.filters * static_cast<int>(layer.columns())}, layer.op};
    expect_same_as_generic(op, {inner(layer.output), device->layout(layer.input, Role::input)}, {1, 1, 1},
                           {{layer.op.filters, layer.columns()}});
  }

  /// A convolution and the statistics of its output, or the interleaving of that. Returns whether they were fused.
  bool expect_same_as_apart(const Layer& layer, const Operation& then) {
    const bool reduces = writes_parameters(then);
    const Step first{{layer.op}, {inner(layer.input)}, inner(layer.output), true};
    const Step second{{then, {}, std::vector<ParameterId>(reduces ? 4 : 0)},
                      {first.output},
                      inner(output_shape(then, std::span(&layer.output, 1))),
                      true};
    const std::unique_ptr<Kernel> both = select_trainable_pair(first, second, gpu);
    if (!both) return false;

    const int batch = between(1, 8);
    const std::size_t filters = layer.op.filters;
    const auto floats = [&](const std::vector<float>& values) { return tensor_of(*device, Layout{}, values).address; };
    const std::unique_ptr<Queue> queue = device->make_queue(batch);
    const auto run = [&](const Kernel& kernel, const DeviceTensor& input, const Layout& output,
                         std::vector<Address> given) {
      // Sums start from whatever the scratch holds.
      Arguments arguments{batch,
                          {input},
                          random_tensor(output, batch),
                          allocate(*device, kernel.weight_bytes()),
                          floats(std::vector<float>(kernel.scratch_bytes(batch) / sizeof(float) + 1, 7)),
                          std::move(given)};
      for (int i = 0; reduces && i < 4; ++i) arguments.parameters.push_back(floats(std::vector<float>(filters)));
      kernel.refresh(*queue, arguments);
      queue->join(0);
      kernel.launch(*queue, arguments);
      return arguments;
    };
    const auto read = [&]<class T>(Address from, std::vector<T> values) {
      queue->read(from, std::as_writable_bytes(std::span(values)));
      return values;
    };
    const DeviceTensor input = random_tensor(first.inputs[0], batch);
    const std::vector weights{floats(random_values(filters * layer.columns(), -2, 2, 1)),
                              floats(random_values(filters, -9, 9, 1))};
    const Arguments alone = run(*select_gemm(first, gpu, false), input, first.output, weights);
    const Arguments after = run(*select_generic(Graph({1, 1, 1}), second), alone.output, second.output, {});
    const DeviceTensor& expected = reduces ? alone.output : after.output;
    const Arguments fused = run(*both, input, expected.layout, weights);

    const std::vector<std::uint16_t> room(batch * expected.layout.image_stride);
    EXPECT_TRUE(read(fused.output.address, room) == read(expected.address, room)) << describe(layer.output);
    for (int i = 0; reduces && i < 4; ++i) {
      const std::vector<float> got = read(fused.parameters[2 + i], std::vector<float>(filters));
      const std::vector<float> wanted = read(after.parameters[i], std::vector<float>(filters));
      for (std::size_t c = 0; c < filters; ++c) EXPECT_NEAR(got[c], wanted[c], 1e-3 + 1e-4 * std::abs(wanted[c]));
    }
    return true;
  }

  Layout inner(const Shape& shape) const { return device->layout(shape, Role::inner); }

  const Device* device = nullptr;
  Capabilities gpu;
  bool trainable = false;

 private:
  DeviceTensor random_tensor(const Layout& layout, int batch) {
    return tensor_of(*device, layout, random_values(batch * layout.image_stride, -3, 3, 1));
  }

  /// The output, or the parameter that a reduction adds to.
  std::vector<std::uint16_t> result_of(const Kernel& kernel, const Graph& graph, const Step& step,
                                       Arguments arguments) {
    arguments.output = random_tensor(step.output, arguments.batch);
    arguments.weights = allocate(*device, kernel.weight_bytes());
    arguments.scratch = allocate(*device, kernel.scratch_bytes(arguments.batch));
    if (!trainable) kernel.load(graph, arguments.weights);
    for (ParameterId id = 0; trainable && id < graph.parameters.size(); ++id)
      arguments.parameters.push_back(tensor_of(*device, Layout{}, graph.read(id)).address);
    const std::unique_ptr<Queue> queue = device->make_queue(arguments.batch);
    if (trainable) kernel.refresh(*queue, arguments);
    queue->join(0);
    kernel.launch(*queue, arguments);
    queue->join(0);

    const bool reduces = writes_parameters(step.node.op);
    const std::size_t bytes = reduces ? graph.parameters[0].size() * sizeof(float)
                                      : arguments.batch * step.output.image_stride * element_bytes(step.output.type);
    std::vector<std::uint16_t> words(bytes / 2);
    queue->read(reduces ? arguments.parameters[0] : arguments.output.address, std::as_writable_bytes(std::span(words)));
    // The padding may hold anything finite.
    const std::size_t element_words = element_bytes(step.output.type) / 2;
    for (std::size_t i = 0; i < words.size() && !reduces; ++i) {
      if (static_cast<int>(i / element_words % step.output.pixel_stride) >= step.output.shape.channels) words[i] = 0;
    }
    return words;
  }
};

TEST_F(Kernels, ProductsAreExact) {
  on_many_cards(Use::inference, 250, [&] { expect_same_convolution(random_convolution()); });
}

TEST_F(Kernels, ConvolutionsWithLiveWeightsAreExact) {
  on_many_cards(Use::training, 150,
                [&] { expect_same_convolution(between(0, 4) == 0 ? random_depthwise() : random_convolution()); });
}

TEST_F(Kernels, DepthwiseConvolutionsThatFillTheCardAreExact) {
  const int side = static_cast<int>(std::sqrt(32.0 * Gpu(0).capabilities().multiprocessors)) + 2;
  int cases = 0;
  on_many_cards(Use::training, 4, [&] {
    const int channels = between(249, 256);
    const int size = cases % 2 == 0 ? 3 : 5;
    const int stride = 1 + cases++ / 2 % 2;
    expect_same_convolution(with_output({.filters = channels,
                                         .size = {size, size},
                                         .stride = {stride, stride},
                                         .padding = size / 2,
                                         .groups = channels},
                                        {channels, side * stride, side * stride + between(0, 7)}));
  });
}

TEST_F(Kernels, KernelGradientsAreExact) {
  on_many_cards(Use::training, 150,
                [&] { expect_same_gradient(between(0, 4) == 0 ? random_depthwise() : random_convolution()); });
}

TEST_F(Kernels, KernelGradientsOfNarrowLayersAreExact) {
  on_many_cards(Use::training, 60, [&] {
    const int channels = between(0, 1) == 0 ? between(1, 4) : between(5, 140);
    const int size = between(2, 5);
    const bool depthwise = between(0, 3) == 0;
    const ops::Convolution op{.filters = depthwise ? channels : between(1, 128),
                              .size = {size, size},
                              .padding = between(0, size - 1),
                              .dilation = size < 4 ? between(1, 2) : 1,
                              .groups = depthwise ? channels : 1};
    // Maps that patches of 8x8 nearly cover.
    const auto side = [&] { return 8 * between(2, 3) - between(0, 1) + (size - 1) * op.dilation - 2 * op.padding; };
    expect_same_gradient(with_output(op, {channels, side(), side()}));
  });
}

TEST_F(Kernels, ConvolutionsOfTrainingFuseWithWhatFollows) {
  if (!Gpu(0).capabilities().hopper) GTEST_SKIP() << "only Hopper's kernel fuses them";
  int fused = 0;
  on_many_cards(Use::training, 120, [&] {
    const Layer layer = random_convolution();
    fused += expect_same_as_apart(layer, ops::BatchStatistics{{layer.op.filters}}) ? 1 : 0;

    const int channels = 8 * between(1, 12);
    const Layer phases = with_output({.filters = 4 * channels, .size = {2, 2}, .padding = 1},
                                     {32 * between(1, 3), between(3, 24), between(3, 24)});
    const Shape whole{channels, 2 * phases.input.height - between(0, 1), 2 * phases.input.width + between(0, 1)};
    fused += expect_same_as_apart(phases, ops::Interleave{whole, 2, between(0, 1)}) ? 1 : 0;
  });
  EXPECT_GT(fused, 50);
}

TEST_F(Kernels, SumsOverABatchAreExact) {
  on_many_cards(Use::training, 40, [&] {
    const Layout delta = inner({between(1, 1 << between(2, 10)), between(1, 40), between(1, 40)});
    const ops::DeltaSums op{{delta.shape.channels}, false, between(0, 1) == 0};
    expect_same_as_generic(op, std::vector(op.weighted ? 2 : 1, delta), {1, 1, 1}, {{1, op.count}});
  });
}

TEST_F(Kernels, DeltasGoBackExactly) {
  on_many_cards(Use::training, 40, [&] {
    const Shape shape{between(1, 40), between(18, 24), between(18, 24)};
    const int size = between(0, 1) == 0 ? between(2, 3) : between(4, 18);
    const ops::Pool pool{ops::Pool::Kind::max, size, {between(1, 3), between(1, 3)}, between(0, size - 1)};
    expect_same_as_generic(ops::Gradient<ops::Pool>{pool, shape},
                           {inner(output_shape(pool, std::span(&shape, 1))), inner(shape)}, shape, {});
    const ops::Pool halving{ops::Pool::Kind::max, 2, {2, 2}, between(0, 1)};
    expect_same_as_generic(ops::Gradient<ops::Pool>{halving, shape},
                           {inner(output_shape(halving, std::span(&shape, 1))), inner(shape)}, shape, {});

    const Shape part{between(1, 20), between(1, 12), between(1, 12)};
    const ops::Embed embed{shape, 8 * between(0, 2), between(-1, 3), between(-1, 3), {between(1, 3), between(1, 3)}, 2};
    expect_same_as_generic(embed, {inner(part)}, shape, {});

    const ops::Interleave interleave{{8 * between(1, 3), shape.height, shape.width}, between(2, 3), between(0, 2)};
    const Shape phases{interleave.stride * interleave.stride * interleave.shape.channels, part.height, part.width};
    expect_same_as_generic(interleave, {inner(phases)}, interleave.shape, {});
  });
}

}  // namespace
}  // namespace nightglass::cuda
