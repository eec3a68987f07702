// A collage has the same bytes whoever paints it, and wherever its pictures lie.

#include <gmock/gmock.h>

#include <cstring>

#include "backend/collage_packer.h"
#include "support/files.h"
#include "train/fixture.h"
#include "train/loader.h"

namespace nightglass::test {
namespace {

constexpr Size kCanvas{75, 46};
constexpr int kCollages = 12;
constexpr std::size_t kSharpBoxes = 2;

Augmentation augmentation_of(const std::string& cfg) {
  Cfg parsed = read_cfg(as_file(cfg));
  return Augmentation::read(parsed);
}

/// Between them, all that a cfg can ask for.
std::vector<Augmentation> every_augmentation() {
  std::vector<Augmentation> all;
  const std::string colours = "[net]\nhue=0.3\nsaturation=1.5\nexposure=1.5\n";
  for (const char* keys : {"", "letter_box=1", "mosaic=1\nblur=1\ngaussian_noise=9", "mixup=1\nblur=255", "mosaic=1"})
    all.push_back(augmentation_of(colours + keys + "\n[yolo]\njitter=0.3\nresize=1.5\n"));
  all.push_back(augmentation_of("[net]\nflip=0\n[yolo]\njitter=0\n"));
  all.push_back(augmentation_of(colours + "angle=40\naspect=0.7\n[softmax]\n"));
  return all;
}

std::vector<std::uint8_t> random_bytes(Size size, int channels) {
  std::vector<std::uint8_t> bytes(std::size_t{1} * size.width * size.height * channels);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = RandomStream(size.width, 0).bits(i) % 256;
  return bytes;
}

/// From a single pixel to one that is too large to be sent. Every second one has no boxes.
std::vector<LabelledSource> noisy_sources(int channels) {
  std::vector<LabelledSource> sources;
  for (const Size size : {Size{1, 1}, Size{90, 70}, Size{33, 57}, Size{400, 150}}) {
    const std::vector<std::uint8_t> bytes = random_bytes(size, channels);
    sources.push_back(
        {std::make_shared<SourceImage>(ImageView{bytes.data(), size.width, size.height, channels}, channels),
         {{0, {0.5F, 0.5F, 0.6F, 0.7F}}, {0, {0.3F, 0.4F, 0.5F, 0.5F}}}});
    if (sources.size() % 2 == 1) sources.back().truths.clear();
  }
  return sources;
}

std::vector<Augmented> collages_of(const Augmentation& settings, const std::vector<LabelledSource>& sources) {
  std::vector<Augmented> all;
  all.reserve(kCollages);
  for (unsigned seed = 0; seed < kCollages; ++seed) {
    all.push_back(augment(settings, kCanvas, {seed, 0}, [&](double unit) {
      return sources[static_cast<std::size_t>(unit * static_cast<double>(sources.size()))];
    }));
  }
  return all;
}

std::vector<const ops::Collage*> made_fit_to_send(std::vector<Augmented>& all) {
  std::vector<const ops::Collage*> collages;
  for (Augmented& one : all) {
    one.fit_to_send();
    collages.push_back(&one.collage);
  }
  return collages;
}

std::vector<std::uint8_t> bytes_of(const Image& image) {
  const auto* first = static_cast<const std::uint8_t*>(image.view().data);
  return {first, first + std::ptrdiff_t{image.width()} * image.height() * image.view().channels};
}

TEST(Collages, AreTheSameWhenFlattenedOrPacked) {
  const std::vector<LabelledSource> sources = noisy_sources(3);
  const CollageRoom room{{3, kCanvas.height, kCanvas.width}, kCollages, kSharpBoxes};
  std::vector<std::byte> buffer(CollagePacker::capacity(room));
  for (const Augmentation& settings : every_augmentation()) {
    const std::vector<Augmented> plain = collages_of(settings, sources);
    std::vector<Augmented> sent = plain;
    CollagePacker(room, 2).pack(made_fit_to_send(sent), buffer.data(), buffer.data());
    sent.clear();
    for (std::size_t i = 0; i < plain.size(); ++i) {
      ops::Collage packed;
      std::memcpy(&packed, &buffer[i * sizeof packed], sizeof packed);
      ASSERT_TRUE(bytes_of(paint(packed)) == bytes_of(paint(plain[i].collage))) << "collage " << i;
    }
  }
}

TEST(Collages, HaveRowsThatFollowTheArithmeticOfOnePixel) {
  for (const Augmented& one : collages_of(every_augmentation()[0], noisy_sources(3))) {
    std::vector<std::uint8_t> expected;
    for (int i = 0; i < kCanvas.width * kCanvas.height; ++i) {
      const ops::Colour colour = ops::painted(one.collage.patches[0], i % kCanvas.width, i / kCanvas.width);
      for (int c = 0; c < 3; ++c) expected.push_back(ops::to_byte(colour.values[c]));
    }
    ASSERT_TRUE(bytes_of(paint(one.collage)) == expected);
  }
}

TEST(Collages, HaveNoiseOfTheDeviationAskedFor) {
  const ops::Patch patch{.area = {0, 0, 200, 100}, .noise = {8, 12345}};
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 20000; ++i) {
    const double noise = ops::noise_at(patch, i % 3, i % 200, i / 200);
    sum += noise;
    squares += noise * noise;
  }
  EXPECT_NEAR(sum / 20000, 0, 0.2);
  EXPECT_NEAR(std::sqrt(squares / 20000), 8, 0.2);
}

TEST(Collages, AreTheSameOnTheCard) {
  SKIP_UNLESS_USABLE((Target{"cuda", "fp32"}))
  const std::shared_ptr<const Device> device = open_device("cuda", "fp32", 2, Use::training);
  for (const int channels : {3, 1, 4}) {
    const Shape shape{channels, kCanvas.height, kCanvas.width};
    const Layout layout = device->layout(shape, Role::input);
    std::vector<float> got(kCollages * layout.image_stride);
    const std::unique_ptr<Buffer> input = device->allocate(got.size() * sizeof(float));
    const std::unique_ptr<CollageUpload> upload = device->make_collage_upload({shape, kCollages, kSharpBoxes});
    PictureStore store(device, 1 << 20);
    const std::unique_ptr<Queue> queue = device->make_queue(kCollages);
    const std::vector<LabelledSource> on_host = noisy_sources(channels);
    std::vector<LabelledSource> stored = on_host;
    for (LabelledSource& source : stored) source.image = store.keep(*source.image);

    for (const Augmentation& settings : every_augmentation()) {
      const std::vector<Augmented> expected = collages_of(settings, on_host);
      for (const std::vector<LabelledSource>& sources : {on_host, stored}) {
        std::vector<Augmented> sent = collages_of(settings, sources);
        upload->start(made_fit_to_send(sent));
        upload->paint(*queue, {{input.get()}, layout});
        queue->read({input.get()}, std::as_writable_bytes(std::span(got)));
        for (int image = 0; image < kCollages; ++image) {
          int wrong = 0;
          for (int i = 0; const float byte : bytes_of(paint(expected[image].collage))) {
            wrong += got[layout.index(image, i % channels, 0, i / channels)] != byte / 255;
            ++i;
          }
          ASSERT_EQ(wrong, 0) << "collage " << image << " of " << channels << " channels";
        }
      }
    }
  }
}

TEST(Collages, TrainTheSameWeightsWhereverThePicturesLie) {
  const Target card{"cuda", "bf16"};
  SKIP_UNLESS_USABLE(card)
  const std::string cfg =
      "[net]\nbatch=8\nsubdivisions=2\nwidth=32\nheight=32\nchannels=3\nmosaic=1\nhue=0.1\nblur=1\n" +
      convolution(16, 3) + kHead;
  const Augmentation settings = augmentation_of(cfg);
  const TemporaryFolder folder;
  Split split;
  for (int side = 20; side < 120; side += 10) {
    const std::vector<std::uint8_t> bytes = random_bytes({side, side}, 3);
    split.examples.push_back(
        {folder.path() / (std::to_string(side) + ".png"), {side, side}, true, {{1, {0.5F, 0.5F, 0.4F, 0.4F}}}});
    Image(ImageView{bytes.data(), side, side}).write(split.examples.back().image);
  }
  const auto trained = [&](std::optional<PictureNeeds> pictures, std::size_t cache_bytes) {
    std::optional<Loader> loader;
    DeviceTrainer trainer(open_device(card.device, card.precision, 2, Use::training), as_file(cfg),
                          {.pictures = pictures});
    EXPECT_EQ(trainer.picture_store() ? trainer.picture_store()->capacity() : 0, pictures ? pictures->bytes : 0);
    loader.emplace(
        split, LoaderSettings{settings, trainer.info().input, 8, 6, 1, 3, cache_bytes, {0, 8}, trainer.picture_store()},
        0);
    for (int i = 0; i < 6; ++i) trainer.step(loader->next(), [&] { return loader->peek(); });
    return trainer.weights_file();
  };
  const PictureNeeds all = picture_needs(split, settings, 3);
  const Bytes painted_on_the_host = trained(std::nullopt, all.bytes);
  EXPECT_TRUE(trained(all, 0) == painted_on_the_host);
  EXPECT_TRUE(trained(PictureNeeds{all.bytes / 3, all.sharp_boxes}, all.bytes / 3) == painted_on_the_host);
  EXPECT_TRUE(trained(PictureNeeds{0, all.sharp_boxes}, 0) == painted_on_the_host);
}

}  // namespace
}  // namespace nightglass::test
