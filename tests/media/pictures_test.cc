#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <limits>

#include "nightglass/error.h"
#include "nightglass/image.h"
#include "samples.h"

namespace nightglass::test {
namespace {

using testing::ElementsAre;

constexpr std::array<std::uint8_t, 8> kBytes{10, 20, 250, 40, 50, 60, 70, 80};

ImageView pixel(int channels, bool bgr = false) {
  return {.data = kBytes.data(), .width = 1, .height = 1, .channels = channels, .bgr = bgr};
}

TEST(NetworkPixels, ChannelsAreConverted) {
  struct Case {
    ImageView image;
    std::vector<float> expected;
    bool copies;
  };
  for (const auto& [image, expected, copies] :
       {Case{pixel(1), {10, 10, 10}, false}, Case{pixel(2), {10}, false}, Case{pixel(2, true), {10, 10, 10}, false},
        Case{pixel(3), {10, 20, 250}, false}, Case{pixel(4, true), {250, 20, 10}, false},
        Case{pixel(4), {10, 20, 250, 40}, false}, Case{pixel(6), {10, 20, 250, 40, 50, 60}, false},
        Case{pixel(3), {(77 * 10 + 150 * 20 + 29 * 250) >> 8}, true},
        Case{pixel(4, true), {(77 * 250 + 150 * 20 + 29 * 10) >> 8}, true},
        Case{pixel(4, true), {250, 20, 10, 40}, true}}) {
    const auto channels = static_cast<int>(expected.size());
    EXPECT_EQ(samples_of(image, channels), expected);
    EXPECT_EQ(pixels_for_network(image, channels).converted.has_value(), copies);
  }
}

TEST(NetworkPixels, GreyKeepsThePrecisionOfItsSamples) {
  const std::array<std::uint16_t, 3> deep{65535, 65535, 1000};
  const std::array<float, 3> floats{1, 0.5F, 0};
  EXPECT_THAT(samples_of({.data = deep.data(), .width = 1, .height = 1, .sample = Sample::uint16}, 1),
              ElementsAre((227 * 65535 + 29 * 1000) >> 8));
  EXPECT_THAT(samples_of({.data = floats.data(), .width = 1, .height = 1, .sample = Sample::float32}, 1),
              ElementsAre(152.0F / 256));
}

TEST(NetworkPixels, BadViewsAreRefused) {
  for (const ImageView& view : {ImageView{.width = 1, .height = 1}, ImageView{.data = kBytes.data(), .width = 1},
                                ImageView{.data = kBytes.data(), .width = 1 << 30, .height = 1 << 30}, pixel(0)}) {
    EXPECT_THROW(pixels_for_network(view, 3), ArgumentError);
    EXPECT_THROW(Image{view}, ArgumentError);
    EXPECT_THROW(draw(view, {}), ArgumentError);
  }
  EXPECT_THROW(pixels_for_network(pixel(6), 3), InputError);
  EXPECT_THROW(pixels_for_network(pixel(3), 6), InputError);
  EXPECT_THROW(pixels_for_network(pixel(3), 4), InputError);
}

TEST(Image, ACopyIsInterleavedRgb) {
  const Strides planar_upside_down{.row = -1, .pixel = 0, .channel = 2};
  const Image copy({.data = &kBytes[1], .width = 1, .height = 2, .bgr = true, .strides = planar_upside_down});
  EXPECT_THAT(std::vector(static_cast<const std::uint8_t*>(copy.view().data),
                          static_cast<const std::uint8_t*>(copy.view().data) + 6),
              ElementsAre(60, 40, 20, 50, 250, 10));
  EXPECT_FALSE(copy.view().bgr);
}

using Colour = std::array<float, 3>;
constexpr Colour kBackground{10, 10, 10};

class Drawing {
 public:
  explicit Drawing(const std::vector<Detection>& detections, Size size = {128, 96})
      : width_(size.width),
        samples_(samples_of(draw(
            {.data = kBytes.data(), .width = size.width, .height = size.height, .strides = Strides{}}, detections))) {}

  bool operator==(const Drawing&) const = default;

  Colour at(int x, int y) const {
    const int i = 3 * (y * width_ + x);
    return {samples_[i], samples_[i + 1], samples_[i + 2]};
  }

  int count(const Colour& colour) const {
    int found = 0;
    for (int i = 0; i < std::ssize(samples_) / 3; ++i) found += at(i % width_, i / width_) == colour ? 1 : 0;
    return found;
  }

  int painted() const { return static_cast<int>(samples_.size() / 3) - count(kBackground); }

 private:
  int width_;
  std::vector<float> samples_;
};

constexpr Box kBox{20, 30, 80, 50};

TEST(Drawing, OutlinesTheBoxInItsClassColour) {
  const Drawing dog({{16, "dog", 0.65F, kBox}});
  const Colour colour = dog.at(20, 60);
  EXPECT_NE(colour, kBackground);
  EXPECT_THAT((std::array{dog.at(99, 60), dog.at(60, 79), dog.at(20, 20)}), testing::Each(colour));
  EXPECT_THAT((std::array{dog.at(19, 60), dog.at(100, 60), dog.at(60, 80), dog.at(60, 60)}),
              testing::Each(kBackground));
  EXPECT_EQ(Drawing({{16, "dog", 0.3F, {0, 0, 128, 96}}}).at(0, 60), colour);
  EXPECT_NE(Drawing({{17, "dog", 0.65F, kBox}}).at(20, 60), colour);
}

TEST(Drawing, TheLabelShowsNameAndScore) {
  const Drawing dog({{0, "dog", 0.65F, kBox}});
  EXPECT_TRUE(dog == Drawing({{0, "dog", 0.649F, kBox}}));
  EXPECT_FALSE(dog == Drawing({{0, "dog", 0.66F, kBox}}));
  EXPECT_FALSE(dog == Drawing({{0, "dög", 0.65F, kBox}}));
}

TEST(Drawing, LabelsStayInsideThePicture) {
  const int whole = Drawing({{0, "dog", 0.5F, {40, 40, 1, 1}}}).painted();
  for (const Box& box : {Box{-9, -9, 10, 10}, Box{127, 0, 50, 1}, Box{127, 95, 1e30F, 1e30F}}) {
    EXPECT_NEAR(Drawing({{0, "dog", 0.5F, box}}).painted(), whole, 1);  // the label may cover the one-pixel box
  }
}

TEST(Drawing, ClassesOfOneBoxDoNotHideEachOther) {
  const std::vector<Detection> all{{0, "one", 0.9F, kBox}, {1, "two", 0.8F, kBox}, {2, "three", 0.7F, kBox}};
  const Drawing together(all);
  for (const Detection& detection : all) {
    const Drawing alone({detection});
    const Colour colour = alone.at(20, 60);
    EXPECT_GT(together.count(colour), 0.75 * alone.count(colour)) << detection.name;
  }
}

TEST(Drawing, LinesAndTextGrowWithThePicture) {
  const std::vector<Detection> dot{{0, "dog", 0.5F, {40, 40, 1, 1}}};
  EXPECT_GT(Drawing(dot, {900, 800}).painted(), 3 * Drawing(dot).painted());
}

TEST(Drawing, LeavesOutWhatCannotOrShouldNotBeSeen) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Drawing drawing({{0, "dont_show_this", 0.9F, kBox},
                         {0, "a", 0.9F, {kNan, 0, 5, 5}},
                         {0, "a", 0.9F, {0, -kInfinity, 5, kInfinity}},
                         {0, "a", kNan, kBox},
                         {0, "a", 0.9F, {200, 0, 5, 5}}});
  EXPECT_EQ(drawing.painted(), 0);
}

TEST(Drawing, AnyNameFitsAnyPicture) {
  for (const std::string& name : {std::string(), std::string("青い円 😀"),
                                  std::string("\xff\xe2\x82\x1b\n\xf7\xbf\xbf\xbf"), std::string(5000, 'W')}) {
    for (const Size size : {Size{1, 1}, Size{3, 200}, Size{128, 96}}) {
      EXPECT_GT(Drawing({{-7, name, 0.5F, {0, 0, 50, 50}}}, size).painted(), 0);
    }
  }
}

}  // namespace
}  // namespace nightglass::test
