// Augmentation moves the boxes with the pixels, whatever else it does.

#include "train/augment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace nightglass {
namespace {

constexpr Size kSize{96, 64};

Augmentation settings_of(const std::string& net, const std::string& last_section) {
  const std::string text = "[net]\n" + net + "\n" + last_section + "\n";
  Cfg cfg = read_cfg(InputFile::from_memory("net.cfg", std::as_bytes(std::span(text))));
  return Augmentation::read(cfg);
}

/// Dark, with one box of a bright colour.
LabelledSource scene(std::array<std::uint8_t, 3> colour = {250, 250, 250}) {
  std::vector<std::uint8_t> pixels(120 * 100 * 3, 10);
  for (int y = 20; y < 60; ++y) {
    for (int x = 18; x < 60; ++x) std::ranges::copy(colour, &pixels[(y * 120 + x) * 3]);
  }
  return {std::make_shared<SourceImage>(ImageView{pixels.data(), 120, 100}, 3), {{1, {0.325F, 0.4F, 0.35F, 0.4F}}}};
}

struct Drawn {
  Image image;
  std::vector<Truth> truths;
};

Drawn drawn(const Augmentation& settings, unsigned seed, const LabelledSource& source = scene()) {
  const Augmented made = augment(settings, kSize, {seed, 0}, [&](double) { return source; });
  return {paint(made.collage), made.truths};
}

int level(const Image& image, int x, int y, int channel = 0) {
  return static_cast<const std::uint8_t*>(image.view().data)[(y * image.width() + x) * 3 + channel];
}

/// Whether a pixel's centre lies in one of the boxes, grown by `margin` pixels.
bool is_boxed(const Drawn& sample, int x, int y, float margin) {
  return std::ranges::any_of(sample.truths, [&](const Truth& truth) {
    return std::abs(static_cast<float>(x) + 0.5F - truth.box.x * kSize.width) <
               truth.box.width * kSize.width / 2 + margin &&
           std::abs(static_cast<float>(y) + 0.5F - truth.box.y * kSize.height) <
               truth.box.height * kSize.height / 2 + margin;
  });
}

TEST(Augmentation, KeepsBoxesOnTheirObjects) {
  for (const char* net : {"", "letter_box=1", "mosaic=1\nmosaic_bound=1", "mosaic=1\nmosaic_bound=1\nletter_box=1",
                          "mixup=1", "blur=1"}) {
    const Augmentation settings = settings_of(net, "[yolo]\njitter=0.3\nresize=1.5");
    std::size_t most_boxes = 0;
    for (unsigned seed = 0; seed < 20; ++seed) {
      const Drawn sample = drawn(settings, seed);
      most_boxes = std::max(most_boxes, sample.truths.size());
      int strays = 0;
      for (int y = 1; y < kSize.height - 1; ++y) {
        for (int x = 1; x < kSize.width - 1; ++x) {
          const bool bright = level(sample.image, x, y) > 120;
          // A sliver of under a pixel loses its box, so a stray pixel must have bright local_size all round.
          const bool solid = std::min({level(sample.image, x - 1, y), level(sample.image, x + 1, y),
                                       level(sample.image, x, y - 1), level(sample.image, x, y + 1)}) > 120;
          strays += bright ? solid && !is_boxed(sample, x, y, 1) : is_boxed(sample, x, y, -1);
        }
      }
      EXPECT_EQ(strays, 0) << net << ", seed " << seed;
    }
    EXPECT_EQ(most_boxes > 1, settings.mosaic || settings.mixup) << net;
  }
}

TEST(Augmentation, DropsTheBoxesOfWhichTooLittleIsLeft) {
  Augmentation settings = settings_of("flip=0", "[yolo]\njitter=0.4");
  const auto kept = [&](const LabelledSource& source) {
    std::size_t count = 0;
    for (unsigned seed = 0; seed < 40; ++seed) count += drawn(settings, seed, source).truths.size();
    return count;
  };
  const std::size_t by_darknet = kept(scene());
  settings.least_visible = 0.5F;
  EXPECT_LT(kept(scene()), by_darknet);
  EXPECT_GT(kept(scene()), by_darknet / 2);

  // What a label has outside its picture was never visible.
  settings.jitter = 0;
  LabelledSource overhanging = scene();
  overhanging.truths[0].box = {0, 0, 0.5F, 0.5F};
  EXPECT_EQ(kept(overhanging), 40);
}

TEST(Augmentation, FlipsHalfOfTheImagesUnlessToldNotTo) {
  int flipped = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    flipped += drawn(settings_of("", "[yolo]\njitter=0"), seed).truths[0].box.x > 0.5F;
    EXPECT_NEAR(drawn(settings_of("flip=0", "[yolo]\njitter=0"), seed).truths[0].box.x, 0.325F, 1e-6);
  }
  EXPECT_NEAR(flipped, 50, 15);
}

TEST(Augmentation, ChangesColoursInHsv) {
  const auto recoloured = [](ops::ColourChange change) {
    const LabelledSource source = scene({200, 100, 50});
    const Image image = paint({{1, 1}, false, 1, {{{0, 0, 1, 1}, source.image->picture(), {{30, 30}}, change}}});
    return std::array{level(image, 0, 0, 0), level(image, 0, 0, 1), level(image, 0, 0, 2)};
  };
  EXPECT_EQ(recoloured({1.F / 3, 1, 1}), (std::array{50, 200, 100}));
  EXPECT_EQ(recoloured({-1.F / 3, 1, 1}), (std::array{100, 50, 200}));
  EXPECT_EQ(recoloured({0, 0.5F, 1}), (std::array{200, 150, 125}));
  EXPECT_EQ(recoloured({0, 1, 0.5F}), (std::array{100, 50, 25}));
}

TEST(Augmentation, AddsNoiseToHalfOfTheImages) {
  int noisy = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Image image = drawn(settings_of("gaussian_noise=8\nflip=0", "[yolo]\njitter=0"), seed).image;
    noisy += level(image, 90, 60) != 10 || level(image, 91, 60) != 10 || level(image, 92, 60) != 10;
  }
  EXPECT_NEAR(noisy, 20, 10);
}

TEST(Augmentation, CropsAClassifiersImageWithoutDistortion) {
  // The shorter side becomes 64, so the box is 27 by 26 pixels.
  const Drawn sample = drawn(settings_of("min_crop=64\nmax_crop=64\nflip=0", "[softmax]"), 1);
  int bright = 0;
  for (int i = 0; i < kSize.width * kSize.height; ++i)
    bright += level(sample.image, i % kSize.width, i / kSize.width) > 130;
  EXPECT_NEAR(bright, 42 * 40 * 0.64 * 0.64, 30);
  EXPECT_EQ(sample.truths[0].class_id, 1);
}

TEST(Augmentation, DrawsASizeEveryTenIterations) {
  const Augmentation settings = settings_of("", "[yolo]\nrandom=1");
  const auto side = [&](int iteration) { return settings.size_at(iteration, 2000, {416, 416}, 7).width; };
  std::set<int> sides;
  for (int iteration = 0; iteration < 2000; ++iteration) {
    EXPECT_EQ(side(iteration), iteration < 10 || iteration >= 1900 ? 608 : side(iteration / 10 * 10));
    sides.insert(side(iteration));
  }
  EXPECT_EQ(sides, (std::set{320, 352, 384, 416, 448, 480, 512, 544, 576, 608}));
  EXPECT_EQ(settings.largest_size({416, 416}), (Size{608, 608}));
}

TEST(Augment, TilesShowSmallObjectsAtTheirOwnSize) {
  constexpr Size kLarge{960, 640};
  std::vector<std::uint8_t> pixels(std::size_t{3} * kLarge.width * kLarge.height, 10);
  for (int y = 400; y < 420; ++y) std::fill_n(&pixels[(y * kLarge.width + 700) * 3], 20 * 3, 250);
  const LabelledSource source{std::make_shared<SourceImage>(ImageView{pixels.data(), kLarge.width, kLarge.height}, 3),
                              {{1, to_fractions({700, 400, 20, 20}, kLarge)}}};
  Augmentation settings = settings_of("", "[yolo]\njitter=0");
  settings.tile_for = kSize;
  int at_own_size = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Drawn sample = drawn(settings, seed, source);
    for (const Truth& truth : sample.truths) {
      const Box box = to_pixels(truth.box, kSize);
      at_own_size += std::abs(box.width - 20) < 1 ? 1 : 0;
      if (box.width < 4) continue;
      EXPECT_GT(
          level(sample.image, static_cast<int>(box.left + box.width / 2), static_cast<int>(box.top + box.height / 2)),
          200);
    }
  }
  EXPECT_GE(at_own_size, 15);
  EXPECT_LT(at_own_size, 35);
}

}  // namespace
}  // namespace nightglass
