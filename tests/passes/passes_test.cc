// Each pass alone. That together they keep a network's results is the conformance suite's business.

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <random>

#include "passes/memory_plan.h"
#include "passes/placement.h"
#include "passes/rewrite.h"

namespace nightglass::passes {
namespace {

using ops::Activation;
using testing::ElementsAre;
using testing::FloatEq;

class Passes : public testing::Test {
 protected:
  TensorId add(const Operation& op, std::vector<TensorId> inputs) { return graph.add(op, std::move(inputs), {}, 0); }
  TensorId convolve(TensorId input, int filters) { return add(ops::Convolution{.filters = filters}, {input}); }
  TensorId halve(TensorId input) { return add(ops::Pool{.size = 2, .stride = {2, 2}, .padding = 1}, {input}); }
  ParameterId values(std::vector<float> row) { return graph.add_parameter(constant_parameter(std::move(row))); }

  std::vector<std::string> operations() const {
    std::vector<std::string> names;
    names.reserve(graph.nodes.size());
    for (const Node& node : graph.nodes) names.push_back(operation_name(node.op));
    return names;
  }

  const ops::Epilogue& epilogue(std::size_t node) const {
    return std::get<ops::Convolution>(graph.nodes[node].op).epilogue;
  }

  Graph graph{Shape{2, 6, 6}};
};

TEST_F(Passes, PruningDropsWhatNoOutputNeeds) {
  const TensorId used = convolve(Graph::kInput, 4);
  halve(convolve(used, 4));
  graph.outputs = {add(ops::Upsample{}, {used})};
  prune(graph);
  EXPECT_THAT(operations(), ElementsAre("convolution", "upsample"));
}

TEST_F(Passes, ThePartsOfAConcatenationArePooledIfAllCanBeAndNotIfNoneCan) {
  const TensorId first = convolve(Graph::kInput, 4);
  graph.outputs = {halve(add(ops::Concat{}, {first, convolve(first, 8)}))};
  pool_before_concatenating(graph, [](const ops::Convolution&, TensorId) { return false; });
  EXPECT_EQ(graph.nodes.size(), 4);
  pool_before_concatenating(graph, [](const ops::Convolution&, TensorId) { return true; });
  ASSERT_EQ(graph.nodes.size(), 5);
  EXPECT_TRUE(std::holds_alternative<ops::Concat>(graph.nodes[4].op));
}

TEST_F(Passes, ThePartsOfAConcatenationArePooledIfAllButOneCanBe) {
  const TensorId first = convolve(Graph::kInput, 4);
  graph.outputs = {halve(add(ops::Concat{}, {first, convolve(first, 8), convolve(first, 16)}))};
  pool_before_concatenating(graph, [](const ops::Convolution& op, TensorId) { return op.filters == 4; });
  ASSERT_EQ(graph.nodes.size(), 5);
  pool_before_concatenating(graph, [](const ops::Convolution& op, TensorId) { return op.filters != 4; });
  ASSERT_EQ(graph.nodes.size(), 7);
  const Node& joined = graph.nodes[6];
  EXPECT_TRUE(std::holds_alternative<ops::Concat>(joined.op));
  EXPECT_EQ(joined.output, graph.outputs[0]);
  for (int part = 0; part < 3; ++part) {
    EXPECT_THAT(graph.nodes[3 + part].inputs, ElementsAre(graph.nodes[part].output));
    EXPECT_EQ(joined.inputs[part], graph.nodes[3 + part].output);
  }
}

TEST_F(Passes, BatchNormBecomesPartOfKernelAndBias) {
  const TensorId sums = graph.add(ops::Convolution{}, {Graph::kInput}, {values({1, -2})}, 0);
  graph.outputs = {
      graph.add(ops::BatchNorm{}, {sums}, {values({3}), values({10}), values({4}), values({4 - 1e-5F})}, 0)};
  fold_weights(graph);
  ASSERT_THAT(operations(), ElementsAre("convolution"));
  EXPECT_EQ(graph.nodes[0].output, graph.outputs[0]);
  EXPECT_THAT(graph.read(graph.nodes[0].parameters[0]), ElementsAre(FloatEq(1.5F), FloatEq(-3)));
  EXPECT_THAT(graph.read(graph.nodes[0].parameters[1]), ElementsAre(FloatEq(4)));
}

TEST_F(Passes, BatchNormStaysIfSomethingElseReadsTheSums) {
  const TensorId sums = graph.add(ops::Convolution{}, {Graph::kInput}, {values({1, -2})}, 0);
  graph.outputs = {add(ops::BatchNorm{}, {sums}), sums};
  fold_weights(graph);
  EXPECT_THAT(operations(), ElementsAre("convolution", "batch norm"));
  EXPECT_THAT(graph.read(graph.nodes[0].parameters[1]), ElementsAre(0));
}

TEST_F(Passes, BinaryKernelsTakeTheirSignsAfterFolding) {
  const TensorId sums = graph.add(ops::Convolution{.binary = true}, {Graph::kInput}, {values({1, -3})}, 0);
  graph.outputs = {
      graph.add(ops::BatchNorm{}, {sums}, {values({-1}), values({0}), values({0}), values({1 - 1e-5F})}, 0)};
  fold_weights(graph);
  EXPECT_THAT(graph.read(graph.nodes[0].parameters[0]), ElementsAre(FloatEq(-2), FloatEq(2)));
}

TEST_F(Passes, AResidualBlockBecomesOneNodeAfterBothItsInputs) {
  const TensorId branch = add(ops::Activate{Activation::mish}, {convolve(Graph::kInput, 4)});
  const TensorId skip = convolve(Graph::kInput, 4);
  graph.outputs = {add(ops::Activate{Activation::relu}, {add(ops::Add{}, {branch, skip})})};
  fuse_epilogues(graph);
  ASSERT_THAT(operations(), ElementsAre("convolution", "convolution"));
  EXPECT_THAT(graph.nodes[1].inputs, ElementsAre(Graph::kInput, skip));
  EXPECT_EQ(epilogue(1).activation, Activation::mish);
  EXPECT_TRUE(epilogue(1).residual);
  EXPECT_EQ(epilogue(1).after_residual, Activation::relu);
}

TEST_F(Passes, WhatAnEpilogueCannotHoldStays) {
  const TensorId twice =
      add(ops::Activate{Activation::relu}, {add(ops::Activate{Activation::tanh}, {convolve(Graph::kInput, 4)})});
  const TensorId narrower = add(ops::Add{}, {convolve(twice, 8), twice});
  const TensorId doubled = convolve(narrower, 8);
  graph.outputs = {add(ops::Add{}, {doubled, doubled})};
  fuse_epilogues(graph);
  EXPECT_THAT(operations(), ElementsAre("convolution", "activation", "convolution", "add", "convolution", "add"));
}

TEST_F(Passes, PoolingIsFusedForEvenSizesWhereTheDeviceAgrees) {
  const TensorId fused = halve(convolve(Graph::kInput, 4));
  graph.outputs = {halve(convolve(fused, 4)), halve(convolve(Graph::kInput, 5))};
  fuse_pooling(graph, [](const ops::Convolution& op, TensorId) { return op.filters == 4; });
  EXPECT_THAT(operations(), ElementsAre("convolution", "convolution", "pool", "convolution", "pool"));
  EXPECT_TRUE(epilogue(0).pool);
  EXPECT_FALSE(epilogue(1).pool);
  EXPECT_FALSE(epilogue(3).pool);
}

TEST_F(Passes, OutputsGetNodesOfTheirOwnAtTheEnd) {
  const TensorId logits = convolve(Graph::kInput, 6);
  const TensorId head = add(ops::Head{}, {logits});
  graph.outputs = {head, convolve(logits, 3), Graph::kInput};
  isolate_outputs(graph);
  ASSERT_THAT(operations(), ElementsAre("convolution", "convolution", "head", "copy", "copy"));
  EXPECT_THAT(graph.outputs, ElementsAre(graph.nodes[2].output, graph.nodes[3].output, graph.nodes[4].output));
}

TEST_F(Passes, AlignedPartsAndSlicesShareStorage) {
  const TensorId a = convolve(Graph::kInput, 16);
  const TensorId half = add(ops::Slice{8, 8}, {a});
  const TensorId b = convolve(half, 8);
  const TensorId c = convolve(half, 5);
  const TensorId whole = add(ops::Concat{}, {b, add(ops::Concat{}, {a, c})});
  const std::vector<Placement> placements = place_tensors(graph, 8);
  EXPECT_THAT(operations(), ElementsAre("convolution", "convolution", "convolution"));
  EXPECT_EQ(placements[b], (Placement{whole, 0, true}));
  EXPECT_EQ(placements[a], (Placement{whole, 8, true}));
  EXPECT_EQ(placements[half], (Placement{whole, 16, false}));
  EXPECT_EQ(placements[c], (Placement{whole, 24, true}));
}

TEST_F(Passes, UnalignedAndRepeatedPartsAreCopied) {
  const TensorId a = convolve(Graph::kInput, 8);
  const TensorId b = convolve(Graph::kInput, 3);
  const TensorId whole = add(ops::Concat{}, {a, a, b, Graph::kInput});
  const std::vector<Placement> placements = place_tensors(graph, 8);
  ASSERT_THAT(operations(), ElementsAre("convolution", "convolution", "copy", "copy", "copy"));
  EXPECT_EQ(placements[a], (Placement{whole, 0, true}));
  EXPECT_EQ(placements[b], (Placement{b, 0, true}));
  EXPECT_EQ(placements[graph.nodes[2].output], (Placement{whole, 8, true}));
  EXPECT_EQ(placements[graph.nodes[3].output], (Placement{whole, 16, false}));
  EXPECT_EQ(placements[graph.nodes[4].output], (Placement{whole, 19, true}));
}

TEST_F(Passes, AChainEndsWhereATensorHasAnotherReader) {
  const TensorId read_twice = convolve(convolve(Graph::kInput, 8), 8);
  const TensorId sum = add(ops::Add{}, {convolve(read_twice, 8), read_twice});
  const TensorId part = convolve(sum, 8);
  const TensorId sliced = convolve(convolve(part, 8), 16);
  const TensorId last = convolve(sliced, 8);
  graph.outputs = {add(ops::Concat{}, {part, last}), add(ops::Slice{.first = 8, .channels = 8}, {sliced})};
  const std::vector<Placement> placements = place_tensors(graph, 8);
  EXPECT_THAT(chain_lengths(graph, placements), ElementsAre(2, 1, 2, 1, 1, 2, 1, 1));
}

TEST(MemoryPlans, AChainNeedsTwoBlocks) {
  const std::vector<Lifetime> chain{{1000, 0, 1}, {1000, 1, 2}, {1000, 2, 3}, {900, 3, 4}, {0, 0, 4}};
  EXPECT_EQ(plan_memory(chain, 256).bytes, 2048);
}

TEST(MemoryPlans, NeverOverlapBlocksThatAreAliveTogether) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> blocks(40);
    for (Lifetime& block : blocks) {
      block = {1 + random() % 5000, random() % 30, 0};
      block.last = block.first + random() % 8;
    }
    const std::size_t bank = seed % 2 == 0 ? SIZE_MAX : 5120;
    const MemoryPlan plan = plan_memory(blocks, 64, bank);
    const auto end = [&](std::size_t i) { return plan.offsets[i] + blocks[i].bytes; };
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      ASSERT_TRUE(plan.offsets[i] % 64 == 0 && end(i) <= plan.bytes) << "seed " << seed;
      ASSERT_EQ(plan.offsets[i] / bank, (end(i) - 1) / bank) << "seed " << seed;
      for (std::size_t k = 0; k < i; ++k) {
        const bool apart_in_time = blocks[i].last < blocks[k].first || blocks[k].last < blocks[i].first;
        ASSERT_TRUE(apart_in_time || end(i) <= plan.offsets[k] || end(k) <= plan.offsets[i]) << "seed " << seed;
      }
    }
  }
}

TEST(MemoryPlans, GiveEachBlockTheLowestGapThatHoldsIt) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> blocks(seed % 50);
    for (Lifetime& block : blocks) {
      block = {1 + random() % 40, random() % (1 + seed % 37), 0};
      block.last = block.first + random() % (1 + seed % 11);
    }
    std::ranges::sort(blocks, std::greater(), &Lifetime::bytes);
    const std::size_t bank = seed % 3 == 0 ? SIZE_MAX : 64;
    const MemoryPlan plan = plan_memory(blocks, 4, bank);
    const auto fits = [&](std::size_t i, std::size_t offset) {
      const std::size_t end = offset + blocks[i].bytes;
      for (std::size_t k = 0; k < i; ++k) {
        const bool together = blocks[i].first <= blocks[k].last && blocks[k].first <= blocks[i].last;
        if (together && offset < plan.offsets[k] + blocks[k].bytes && plan.offsets[k] < end) return false;
      }
      return offset / bank == (end - 1) / bank;
    };
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      std::size_t lowest = 0;
      while (!fits(i, lowest)) lowest += 4;
      ASSERT_EQ(plan.offsets[i], lowest) << "seed " << seed << ", block " << i;
    }
  }
}

}  // namespace
}  // namespace nightglass::passes
