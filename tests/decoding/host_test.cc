// The GPU's decoders, run on the host one thread after the other.

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "backend/coded_packer.h"
#include "base/file.h"
#include "decoding/pictures.h"
#include "media/video/video.h"
#include "nightglass/error.h"
#include "ops/jpeg_tiles.h"
#include "support/files.h"

namespace nightglass::test {
namespace {

std::vector<float> network_input(const DeviceFrame& frame, const Shape& input) {
  std::vector<float> values;
  values.reserve(elements(input));
  for (int c = 0; c < input.channels; ++c) {
    for (int y = 0; y < input.height; ++y) {
      for (int x = 0; x < input.width; ++x) {
        values.push_back(ops::sample(frame.pixels, c, frame.rows[y], frame.columns[x], frame.round_to_byte));
      }
    }
  }
  return values;
}

bool run_job(const ops::JpegJob& job) {
  if (!std::make_unique<ops::JpegIndexer>()->run(job)) return false;
  const auto tiling = ops::JpegTiling::of(*job.format);
  const auto tile = std::make_unique<ops::JpegTile>();
  bool is_sound = true;
  for (int i = 0; i < tiling.count; ++i) is_sound &= tile->run(job, tiling, i);
  return is_sound;
}

bool run_job(const ops::YuvJob& job) {
  for (int row = 0; row < job.output.grid.size.height; ++row) {
    for (int column = 0; column < job.output.grid.size.width; ++column) ops::convert_yuv(job, row, column);
  }
  return true;
}

/// Returns whether the device's way took the image, and then expects the host's values of it.
bool decodes_as_the_host(const Image& image, const Shape& input, Fit fit = Fit::stretch,
                         Resize resize = Resize::darknet) {
  if (DeferredPixels::of(image) == nullptr) return false;
  const Frame coded = coded_frame(image, input, fit, resize);
  const CodedPacker packer(*coded.coded, input);
  std::vector<std::byte> staged(packer.sent_bytes(), std::byte{0xA5});
  std::vector<std::byte> memory(packer.bytes(), std::byte{0xA5});
  const CodedPacker::Packed packed = packer.pack(coded, staged.data(), memory.data());
  std::ranges::copy(staged, memory.begin());
  if (!std::visit([](const auto& job) { return run_job(job); }, packed.job)) return false;

  const NetworkPixels pixels = pixels_for_network(image, input.channels);
  const Frame frame = make_frame(pixels.pixels, {input.width, input.height}, fit, resize);
  const DeviceFrame expected{frame.pixels, frame.rows.data(), frame.columns.data(), frame.round_to_byte};
  EXPECT_TRUE(network_input(packed.frame, input) == network_input(expected, input));
  return true;
}

bool decodes_every_pixel(const Image& image) {
  return decodes_as_the_host(image, {3, image.height(), image.width()});
}

bool decodes_for_any_network(const Image& image, std::mt19937& random) {
  const Shape input{between(random, 0, 2) == 0 ? 1 : 3, between(random, 1, 70), between(random, 1, 70)};
  const auto fit = static_cast<Fit>(between(random, 0, 2));
  return decodes_as_the_host(image, input, fit, static_cast<Resize>(between(random, 0, 1)));
}

TEST(DeviceJpeg, GivesTheBytesOfLibjpeg) {
  std::mt19937 random(1);
  for (int i = 0; i < 80; ++i) {
    SCOPED_TRACE(i);
    const Image image = read_deferred(make_jpeg(random_kind(random, i % 4 == 0 ? 300 : 40), random));
    EXPECT_TRUE(decodes_every_pixel(image));
    EXPECT_TRUE(decodes_for_any_network(image, random));
  }
}

TEST(DeviceJpeg, GivesTheBytesOfLibjpegForPhotos) {
  const std::filesystem::path photos = shared_path("data/photos");
  if (!is_there(photos)) GTEST_SKIP() << "no photos";
  for (const char* name : {"dog.jpg", "faces.jpg"}) {
    const std::string file = InputFile::open(photos / name).read_all(1 << 20);
    EXPECT_TRUE(decodes_as_the_host(read_deferred(std::as_bytes(std::span(file))), {3, 160, 160})) << name;
  }
}

TEST(DeviceJpeg, TakesADamagedFileOnlyIfLibjpegMakesTheSameOfIt) {
  std::mt19937 random(2);
  int taken = 0;
  int refused = 0;
  for (int i = 0; i < 400; ++i) {
    SCOPED_TRACE(i);
    const JpegFile file = damaged(make_jpeg(random_kind(random, 48), random), random);
    std::optional<Image> image;
    message_of<InputError>([&] { image = read_deferred(file); });
    if (!image) continue;
    if (DeferredPixels::of(*image) != nullptr) ++(decodes_as_the_host(*image, {3, 24, 24}) ? taken : refused);
  }
  EXPECT_GT(taken, 40);
  EXPECT_GT(refused, 40);
}

TEST(DeviceJpeg, LeavesOtherKindsToTheHost) {
  std::mt19937 random(3);
  const auto is_deferred = [](const JpegFile& file) { return DeferredPixels::of(read_deferred(file)) != nullptr; };
  for (const JpegKind& kind : {JpegKind{.progressive = true}, JpegKind{.components = 4}, JpegKind{.luma = {4, 1}},
                               JpegKind{.size = {4, 40}}}) {
    EXPECT_FALSE(is_deferred(make_jpeg(kind, random)));
  }
  JpegFile file = make_jpeg({}, random);
  EXPECT_TRUE(is_deferred(file));
  file.resize(file.size() - 2);
  EXPECT_FALSE(is_deferred(file)) << "without its closing marker";
  file.resize(file.size() / 2);
  EXPECT_THAT(message_of<InputError>([&] { read_deferred(file); }), testing::HasSubstr("is cut short"));
}

TEST(DeviceYuv, ConvertsAndTurnsThePixelsThatAreRead) {
  std::mt19937 random(4);
  for (int i = 0; i < 40; ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(decodes_for_any_network(random_yuv(random), random));
  }
}

#if defined(__x86_64__)
TEST(DeviceYuv, GivesTheBytesOfFfmpeg) {
  if (message_of<Error>(video_library).starts_with("video needs")) GTEST_SKIP() << "no FFmpeg";
  std::mt19937 random(6);
  const TemporaryFolder folder;
  const std::string path = (folder.path() / "clip.avi").string();
  const Image picture = Image::decode(make_jpeg({.size = {100, 76}}, random));
  VideoWriter(path, {100, 76}, 25).write(picture);
  // FFmpeg reads a JPEG as a frame in the full range.
  const JpegFile jpeg = make_jpeg({.size = {96, 64}, .luma = {2, 1}}, random);
  const std::string still =
      folder.write("still.mjpeg", {reinterpret_cast<const char*>(jpeg.data()), jpeg.size()}).string();
  for (const std::string& source : {path, still}) {
    const auto frames = video::open_source(source, {.notice = [](const std::string& /*message*/) {}});
    EXPECT_TRUE(decodes_every_pixel(frames->next()->to_rgb(std::make_shared<std::atomic<bool>>()))) << source;
  }
}
#endif

}  // namespace
}  // namespace nightglass::test
