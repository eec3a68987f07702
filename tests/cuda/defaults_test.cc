// What the host decides from a card's description. None of it needs a card.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <random>
#include <tuple>

#include "backend/cuda/device.h"
#include "backend/cuda/tiling.h"
#include "support/files.h"

namespace nightglass::cuda {
namespace {

using testing::HasSubstr;

constexpr Code kHopperCode{90, true, 13000};

Card h200() {
  return {90, 132, 227 << 10, 228 << 10, true, true, false, false, "NVIDIA H200"};
}

Card typical(int architecture) {
  return *std::ranges::find(typical_cards(), architecture, &Card::architecture);
}

Capabilities with_own_code(const Card& card) {
  return capabilities_of(card, {card.architecture, false, 12090});
}

TEST(Cards, HopperHasEverything) {
  const Capabilities all{.multiprocessors = 132,
                         .shared_bytes = 227 << 10,
                         .tensor_cores = true,
                         .bf16 = true,
                         .async_copies = true,
                         .clusters = true,
                         .early_launch = true,
                         .hopper = true};
  EXPECT_EQ(capabilities_of(h200(), kHopperCode), all);
  EXPECT_EQ(usual_batch(h200(), 16), 16);
  EXPECT_FALSE(capabilities_of(h200(), {90, true, 12020}).early_launch);
}

TEST(Cards, OlderCodeHasOnlyItsOwnInstructions) {
  const Capabilities turing = capabilities_of(h200(), {75, false, 13000});
  EXPECT_TRUE(turing.tensor_cores);
  EXPECT_FALSE(turing.bf16 || turing.async_copies || turing.clusters || turing.early_launch || turing.hopper);
  EXPECT_FALSE(capabilities_of(h200(), {50, false, 13000}).tensor_cores);
}

TEST(Cards, NoDefaultPrecisionIsEmulated) {
  for (const Card& card : typical_cards()) {
    SCOPED_TRACE(card.name);
    const Precision detects = choose_precision("cuda:0", with_own_code(card), {});
    const Precision trains = choose_precision("cuda:0", with_own_code(card), {.use = Use::training});
    EXPECT_EQ(detects, card.architecture >= 75 ? Precision::fp16 : Precision::fp32);
    EXPECT_EQ(trains, card.architecture >= 80 ? Precision::bf16 : Precision::fp32);
    EXPECT_THAT(precisions_of(card.architecture), testing::Contains(precision_name(detects)));
    EXPECT_THAT(precisions_of(card.architecture), testing::Contains(precision_name(trains)));
  }
  Card gtx = typical(75);
  gtx.name = "NVIDIA GeForce GTX 1660";
  EXPECT_EQ(choose_precision("cuda:0", with_own_code(gtx), {}), Precision::fp32);
  EXPECT_EQ(choose_precision("cuda:0", with_own_code(gtx), {.precision = Precision::fp16}), Precision::fp16);
  EXPECT_THROW(choose_precision("cuda:0", with_own_code(typical(70)), {.precision = Precision::int8}), UnusableDevice);
}

TEST(Cards, ThoseWithoutTensorCoresAreKnownByName) {
  for (const char* name : {"NVIDIA GeForce GTX 1660 Ti", "NVIDIA GeForce GTX 1650 with Max-Q Design", "NVIDIA T400 4GB",
                           "Quadro T2000, compute capability 7.5", "NVIDIA GeForce MX450"})
    EXPECT_TRUE(lacks_tensor_cores(name)) << name;
  for (const char* name :
       {"Tesla T4", "NVIDIA GeForce RTX 2060", "NVIDIA RTX A2000", "NVIDIA Thor T4000", "NVIDIA H200"})
    EXPECT_FALSE(lacks_tensor_cores(name)) << name;
}

TEST(Cards, ConvolutionsFitTheirSharedMemory) {
  std::mt19937 random(1);
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random() % (1U << random() % (bits + 1))); };
  for (const Card& card : typical_cards()) {
    const Capabilities gpu = with_own_code(card);
    for (int i = 0; i < 200; ++i) {
      const ElementType type = gpu.tensor_cores && i % 2 == 0 ? ElementType::float16 : ElementType::float32;
      const Gemm gemm{.type = type, .rows = up_to(24), .columns = kBlock * up_to(8), .steps = up_to(9)};
      const Tiling tiling = choose_tiling(gemm, gpu, true);
      ASSERT_LE(tiling.shared_bytes(gemm.steps), card.block_shared_bytes) << card.name;
      ASSERT_TRUE(gpu.async_copies || tiling.stages == 2) << card.name;
    }
  }
}

TEST(Cards, WeightGradientsFitTheirSharedMemory) {
  const std::array kinds{std::pair(ElementType::float32, 2), std::pair(ElementType::bfloat16, 1),
                         std::pair(ElementType::bfloat16, 2)};
  for (const Card& card : typical_cards()) {
    for (const auto& [type, panels] : kinds) {
      GradientTile tile{panels};
      const std::size_t blocks = choose_stages(tile, type, with_own_code(card));
      const std::size_t bytes = std::size_t{1} * tile.stages * tile.stage_bytes();
      EXPECT_GE(tile.stages, 2) << card.name;
      EXPECT_LE(bytes, card.block_shared_bytes) << card.name;
      EXPECT_LE(blocks * bytes, card.multiprocessor_shared_bytes) << card.name;
    }
  }
  GradientTile tile{2};
  EXPECT_EQ(choose_stages(tile, ElementType::float32, capabilities_of(h200(), kHopperCode)), 2);
  EXPECT_EQ(tile.stages, 4);
}

TEST(Cards, ASmallOneWithADisplayTakesSmallBatches) {
  Card laptop = typical(50);
  EXPECT_EQ(usual_batch(laptop, 16), 4);
  EXPECT_EQ(usual_batch(typical(61), 16), 16);
  laptop.time_limit = false;
  EXPECT_EQ(usual_batch(laptop, 16), 16);
}

TEST(Cards, OneWithTheHostsMemoryLeavesItSome) {
  EXPECT_EQ(free_shared_memory(4000, 8000), 3000);
  EXPECT_EQ(free_shared_memory(9000, 8000), 6000);
}

TEST(Cards, AnOldOneIsToldWhatWorks) {
  EXPECT_THAT(explain_old_card(35, 50), HasSubstr("OpenCL"));
  EXPECT_THAT(explain_old_card(61, 75), HasSubstr("=61 and a CUDA 12 toolkit"));
  EXPECT_THAT(explain_old_card(75, 86), testing::EndsWith("=75"));
}

TEST(Cards, HopperTakesTheLimitsOfAnother) {
  for (const Card& card : typical_cards()) {
    const std::string name = std::to_string(card.architecture / 10) + "." + std::to_string(card.architecture % 10);
    const Card limited = limited_to(h200(), name);
    Capabilities expected = with_own_code(card);
    expected.multiprocessors = std::min(card.multiprocessors, h200().multiprocessors);
    EXPECT_EQ(capabilities_of(limited, kHopperCode), expected) << name;
    EXPECT_EQ(std::tie(limited.memory_pools, limited.time_limit, limited.host_memory),
              std::tie(card.memory_pools, card.time_limit, card.host_memory));
  }
  EXPECT_EQ(limited_to(typical(61), "8.0").block_shared_bytes, kDefaultSharedBytes);
  EXPECT_THAT(test::message_of<DeviceError>([] { limited_to(h200(), "61"); }), HasSubstr("one of 5.0, 5.2, 6.0, 6.1"));
}

}  // namespace
}  // namespace nightglass::cuda
