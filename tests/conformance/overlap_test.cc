// The plan's groups of overlapping steps, on the reference device with kernels that claim to overlap.

#include <gtest/gtest.h>

#include "backend/registry.h"
#include "conformance/harness.h"
#include "conformance/random_graph.h"
#include "runtime/steps.h"

namespace nightglass::test {
namespace {

class OverlappingKernel final : public Kernel {
 public:
  std::string name() const override { return "overlapping"; }
  bool can_overlap() const override { return true; }
  void launch(Queue& /*queue*/, const Arguments& /*arguments*/) const override { FAIL() << "it is only planned"; }
};

TEST(Groups, KeepEveryDependenceAndShareNoMemory) {
  int followers = 0;
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    ExecutionPlan plan(open_device("reference", "fp32", 1), random_graph(seed).graph, {});
    for (ExecutionPlan::Entry& entry : plan.entries) entry.kernel = std::make_unique<OverlappingKernel>();
    group_independent_steps(plan);
    const ArenaPlan arena = plan.plan_arena(1);

    // For each float of the arena, the channel of a storage that the finished groups have left there.
    using Channel = std::pair<TensorId, int>;
    std::vector<Channel> holds(arena.memory.bytes / sizeof(float), {0, -1});
    const auto for_each_float = [&](TensorId id, const auto& visit) {
      const Layout& layout = plan.layouts[id];
      const TensorId storage = plan.placements[id].storage;
      for (int i = 0; i < elements(layout.shape); ++i) {
        const int channel = i % layout.shape.channels;
        const std::size_t at = layout.index(0, channel, 0, i / layout.shape.channels);
        visit(holds[arena.tensor_offset(storage) / sizeof(float) + at],
              Channel{storage, layout.first_channel + channel});
      }
    };
    for_each_float(Graph::kInput, [](Channel& held, Channel own) { held = own; });
    for (std::span<const ExecutionPlan::Entry> rest = plan.entries; !rest.empty();) {
      std::size_t size = 1;
      while (size < rest.size() && rest[size].role == GroupRole::follows) ++size;
      followers += static_cast<int>(size) - 1;
      bool is_right = true;
      for (const auto& entry : rest.first(size))
        for_each_float(entry.step.node.output, [](Channel& held, Channel) { held = {0, -1}; });
      for (const auto& entry : rest.first(size)) {
        for (const TensorId input : entry.step.node.inputs)
          for_each_float(input, [&](Channel& held, Channel own) { is_right = is_right && held == own; });
      }
      ASSERT_TRUE(is_right) << "at layer " << rest[0].step.node.layer;
      for (const auto& entry : rest.first(size))
        for_each_float(entry.step.node.output, [](Channel& held, Channel own) { held = own; });
      rest = rest.subspan(size);
    }
  }
  EXPECT_GT(followers, 20);
}

}  // namespace
}  // namespace nightglass::test
