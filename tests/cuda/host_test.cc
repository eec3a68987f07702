// The parts of the CUDA back end that need no card.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <random>

#include "backend/cuda/communicator.h"
#include "backend/cuda/hopper_tiling.h"
#include "backend/cuda/kernels/hopper_job.h"
#include "backend/cuda/kernels/view.h"
#include "backend/cuda/tensor_maps.h"
#include "backend/cuda/tiling.h"
#include "backend/frame_packer.h"
#include "backend/registry.h"
#include "backend/stored_weights.h"
#include "media/frame.h"

namespace nightglass::cuda {
namespace {

int between(std::mt19937& random, int low, int high) {
  return std::uniform_int_distribution(low, high)(random);
}

TEST(Nccl, HasEveryFunctionThatIsCalled) {
  try {
    EXPECT_THAT(communicator_name(), testing::MatchesRegex("NCCL 2\\.[0-9]+\\.[0-9]+"));
  } catch (const DeviceError& error) {
    ASSERT_THAT(error.what(), testing::Not(testing::HasSubstr("has no function")));
    GTEST_SKIP() << error.what();
  }
}

TEST(CudaDevices, EachIsUsableOrSaysWhyNot) {
  const std::vector<DeviceInfo> listed = cuda::devices();
  ASSERT_FALSE(listed.empty());
  for (const DeviceInfo& device : listed) {
    EXPECT_THAT(device.id, testing::StartsWith("cuda"));
    EXPECT_NE(device.problem.empty(), device.precisions.empty()) << device.problem;
  }
}

TEST(Divisor, AgreesWithDivision) {
  std::mt19937 random(1);
  constexpr int kLargest = std::numeric_limits<int>::max();
  for (int i = 0; i < 20000; ++i) {
    const int value = between(random, 1, kLargest >> between(random, 0, 30));
    const int multiple = between(random, 1, kLargest / value) * value;
    for (const int dividend : {0, multiple - 1, multiple, kLargest}) {
      const auto [quotient, remainder] = Divisor(value).divide(dividend);
      ASSERT_EQ(quotient, dividend / value) << dividend << " / " << value;
      ASSERT_EQ(remainder, dividend % value) << dividend << " % " << value;
    }
  }
}

TEST(ToHalf, RoundsToNearestWithTiesToEven) {
  const auto value_of = [](int bits) {
    const int exponent = bits >> 10;
    return std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
  };
  for (int bits = 0; bits < 0x7BFF; ++bits) {
    const float middle = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(to_half(value_of(bits)), bits);
    ASSERT_EQ(to_half(-value_of(bits)), bits | 0x8000);
    ASSERT_EQ(to_half(std::nextafter(middle, 0.F)), bits);
    ASSERT_EQ(to_half(middle), bits + bits % 2);
    ASSERT_EQ(to_half(std::nextafter(middle, 1e5F)), bits + 1);
  }
}

TEST(Tiling, FitsEveryCard) {
  std::mt19937 random(2);
  for (int i = 0; i < 3000; ++i) {
    const Gemm gemm{.type = i % 2 == 0 ? ElementType::float16 : ElementType::float32,
                    .rows = between(random, 1, 1 << between(random, 0, 30)),
                    .columns = kBlock * between(random, 1, 200),
                    .steps = between(random, 1, 1 << between(random, 0, 9))};
    const Capabilities gpu{.multiprocessors = between(random, 1, 200),
                           .shared_bytes = static_cast<std::size_t>(between(random, 48, 227)) << 10,
                           .async_copies = i % 3 > 0,
                           .clusters = i % 5 == 0};
    const bool may_split = i % 7 != 0;
    const Tiling tiling = choose_tiling(gemm, gpu, may_split);
    ASSERT_LE(tiling.shared_bytes(gemm.steps), gpu.shared_bytes);
    ASSERT_LE(tiling.splits, may_split ? std::min(kMaxSplits, gemm.steps) : 1);
    ASSERT_THAT(tiling.stages, testing::AllOf(testing::Ge(2), testing::Le(kMaxStages)));
  }
}

HopperConvolution random_hopper_job(std::mt19937& random) {
  HopperConvolution job;
  const int size = 2 * between(random, 0, 2) + 1;
  job.op = {
      .filters = kBlock * between(random, 1, 1 << between(random, 0, 9)), .size = {size, size}, .padding = size / 2};
  job.map = {2 * between(random, 1, 200), 2 * between(random, 1, 200)};
  job.batch = between(random, 1, 1 << between(random, 0, 6));
  job.input.shape = {32 * between(random, 1, 1 << between(random, 0, 6)), job.map.height, job.map.width};
  job.order = SumOrder(job.op.size, job.input.shape.channels / kBlock);
  job.group_filters = job.op.filters;
  job.rows = job.batch * job.map.width * job.map.height;
  return job;
}

TEST(HopperTiling, EachFitsAndHasWorkForEveryBlock) {
  std::mt19937 random(4);
  for (int i = 0; i < 300; ++i) {
    const HopperConvolution job = random_hopper_job(random);
    const Capabilities gpu{.multiprocessors = between(random, 1, 200), .shared_bytes = 227 << 10};
    const std::vector<HopperTiling> tilings = hopper_tilings(job, gpu);
    ASSERT_FALSE(tilings.empty());
    for (const HopperTiling& tiling : tilings) {
      const HopperJob whole(job, tiling, gpu);
      ASSERT_LE(whole.grid.shared_bytes, gpu.shared_bytes);
      ASSERT_LE(whole.grid.threads * first_registers(tiling.tile), Tile::kRegisters);
      ASSERT_LE(tiling.row_blocks, whole.tiles);
      ASSERT_LE(tiling.splits, whole.strips.loads);
      ASSERT_TRUE(tiling.splits == 1 || tiling.row_blocks * tiling.warp_groups >= whole.tiles);
      ASSERT_TRUE(tiling.lag < tiling.weight_stages || whole.keeps_weights);
    }
  }
}

TEST(HopperTiling, OffersSpansForNarrowMapsOfThreeByThreeWindows) {
  std::mt19937 random(5);
  const Capabilities gpu{.multiprocessors = 132, .shared_bytes = 227 << 10};
  for (int i = 0; i < 300; ++i) {
    const HopperConvolution job = random_hopper_job(random);
    const bool has_patches = suits_patches(job.op, job.input.shape, job.type);
    EXPECT_EQ(std::ranges::count(hopper_tilings(job, gpu), Gather::spans, &HopperTiling::gather) > 0,
              has_patches && job.op.size.width == 3 && job.map.width <= 94);
  }
}

/// An image with its axes in any order and direction, with gaps, and sometimes with one channel repeated.
ops::Pixels random_pixels(std::mt19937& random, std::vector<std::byte>& storage) {
  ops::Pixels image{.size = {between(random, 1, 120), between(random, 1, 40)},
                    .channels = between(random, 1, 5),
                    .sample = static_cast<Sample>(between(random, 0, 2)),
                    .strides = {}};
  std::array axes{std::pair(&image.strides.row, image.size.height), std::pair(&image.strides.pixel, image.size.width),
                  std::pair(&image.strides.channel, image.channels)};
  std::shuffle(axes.begin(), axes.end(), random);
  std::ptrdiff_t stride = ops::sample_bytes(image.sample);
  std::ptrdiff_t first = 0;
  for (const auto& [axis, length] : axes) {
    *axis = between(random, 0, 3) == 0 ? -stride : stride;
    if (*axis < 0) first += stride * (length - 1);
    stride = stride * length + between(random, 0, 1) * between(random, 1, 5);
  }
  if (between(random, 0, 5) == 0) image.strides.channel = 0;
  storage.resize(stride);
  // Small bytes make finite floats, however they are aligned.
  for (std::byte& byte : storage) byte = static_cast<std::byte>(between(random, 0, 63));
  image.data = storage.data() + first;
  return image;
}

void expect_every_sample_kept(const Frame& frame, const Shape& input, Use use = Use::inference) {
  std::vector<std::byte> buffer(FramePacker::capacity(input, use));
  std::vector<std::byte> sent(buffer.size());
  const auto send = [&](std::size_t offset, std::size_t bytes) {
    ASSERT_LE(offset + bytes, buffer.size());
    std::memcpy(sent.data() + offset, buffer.data() + offset, bytes);
  };
  const DeviceFrame packed = FramePacker(input, use, frame.callers + 2).pack(frame, buffer.data(), sent.data(), send);
  for (int at = 0; at < elements(input); ++at) {
    const int x = at % input.width;
    const int y = at / input.width % input.height;
    const int c = at / input.width / input.height;
    ASSERT_EQ(ops::sample(packed.pixels, c, packed.rows[y], packed.columns[x], packed.round_to_byte),
              ops::sample(frame.pixels, c, frame.rows[y], frame.columns[x], frame.round_to_byte));
  }
}

TEST(FramePacker, KeepsEverySampleInAFixedBuffer) {
  std::mt19937 random(3);
  for (int i = 0; i < 400; ++i) {
    SCOPED_TRACE(i);
    std::vector<std::byte> storage;
    const ops::Pixels image = random_pixels(random, storage);
    const Shape input{image.channels, between(random, 1, 12), between(random, 1, 12)};
    expect_every_sample_kept(make_frame(image, {input.width, input.height}, i % 2 == 0 ? Fit::stretch : Fit::letterbox,
                                        i % 3 == 0 ? Resize::opencv : Resize::darknet),
                             input);
    if (i % 10 > 0) continue;
    expect_every_sample_kept(make_frame(image, image.size, Fit::stretch, Resize::darknet),
                             {image.channels, image.size.height, image.size.width}, Use::training);
  }
}

TEST(FramePacker, LeavesOutTheColumnsThatAreNotRead) {
  std::mt19937 random(4);
  for (int i = 0; i < 100; ++i) {
    SCOPED_TRACE(i);
    const Shape input{3, 3, between(random, 40, 80)};
    const Size size{between(random, 3, 7) * input.width + i, 4};
    const std::ptrdiff_t pixel = between(random, 3, 4);
    std::vector<std::byte> bytes(pixel * size.width * size.height - pixel + 3);
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
    const bool bgr = i % 2 == 0;
    const ops::Pixels image{&bytes[bgr ? 2 : 0], size, 3, Sample::uint8, {pixel * size.width, pixel, bgr ? -1 : 1}};
    Frame frame =
        make_frame(image, {input.width, input.height}, Fit::stretch, i % 3 == 0 ? Resize::opencv : Resize::darknet);
    frame.callers = 32;
    expect_every_sample_kept(frame, input);

    std::vector<std::byte> buffer(FramePacker::capacity(input));
    const auto ignore = [](std::size_t /*offset*/, std::size_t /*bytes*/) {};
    const DeviceFrame packed = FramePacker(input, Use::inference, 16).pack(frame, buffer.data(), buffer.data(), ignore);
    if (size.width > 4 * input.width) {
      EXPECT_LE(packed.pixels.size.width, 2 * input.width);
    }
  }
}

TEST(FramePacker, SharesALargeFrameAmongThreads) {
  constexpr Size kSize{1280, 720};
  std::vector<std::byte> bytes(3L * kSize.width * kSize.height);
  std::ranges::generate(bytes, [random = std::minstd_rand(1)]() mutable { return static_cast<std::byte>(random()); });
  const ops::Pixels image{bytes.data(), kSize, 3, Sample::uint8, {3L * kSize.width, 3, 1}};
  expect_every_sample_kept(make_frame(image, {160, 416}, Fit::stretch, Resize::darknet), {3, 416, 160});
}

}  // namespace
}  // namespace nightglass::cuda
