// Tiny networks against what Darknet made of them. tests/data/layers/README.md has the format and the tolerances.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "conformance/harness.h"
#include "formats/weights.h"
#include "media/frame.h"
#include "ops/head.h"
#include "support/files.h"

namespace nightglass::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr double kTensorTolerance = 2e-5;

std::vector<std::string> cases_with(const std::string& file) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(data_path("layers"))) {
    if (fs::exists(entry.path() / file)) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

class LayerCase : public testing::TestWithParam<std::tuple<Target, std::string>> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(target()) }

  static const Target& target() { return std::get<0>(GetParam()); }
  static fs::path file(const std::string& name) { return data_path("layers") / std::get<1>(GetParam()) / name; }

  static Network network() {
    Network result = read_network(InputFile::open(file("model.cfg")));
    attach_weights(result, InputFile::open(file("model.weights")));
    return result;
  }
};

std::string case_name(const testing::TestParamInfo<LayerCase::ParamType>& info) {
  return std::get<0>(info.param).name() + "_" + std::get<1>(info.param);
}

TEST(LayerCases, AreAllThere) {
  EXPECT_EQ(cases_with("case.json").size(), 71);
}

TEST_P(LayerCase, GivesDarknetsOutputs) {
  const Tensor input = Tensor::read(file("input.npy"));
  const json recorded = json::parse(read_text(file("case.json")))["outputs"];
  for (const std::vector<Tensor>& outputs : {Model::load(file("model.cfg"), target().load_options()).forward(input),
                                             run_graph(target(), network().graph, input, Memory::guarded)}) {
    ASSERT_EQ(outputs.size(), recorded.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor expected = Tensor::read(file(recorded[i]["file"]));
      EXPECT_EQ(outputs[i].shape, expected.shape);
      EXPECT_LE(relative_error(outputs[i].values, expected.values), kTensorTolerance);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Recorded, LayerCase,
                         testing::Combine(testing::ValuesIn(targets({.reference = true,
                                                                     .every_instruction_set = true})),
                                          testing::ValuesIn(cases_with("case.json"))),
                         case_name);

bool close(float got, const json& expected) {
  return std::abs(got - expected.get<float>()) <= 1e-4F * std::max(1.F, std::abs(expected.get<float>()));
}

bool matches(const Candidate& got, const json& expected, bool with_objectness) {
  const json& box = expected["box"];
  bool same = close(got.box.x, box[0]) && close(got.box.y, box[1]) && close(got.box.width, box[2]) &&
              close(got.box.height, box[3]) && (!with_objectness || close(got.objectness, expected["objectness"]));
  for (std::size_t k = 0; k < got.scores.size(); ++k) {
    const std::string key = std::to_string(k);
    same =
        same && (expected["scores"].contains(key) ? close(got.scores[k], expected["scores"][key]) : got.scores[k] == 0);
  }
  return same;
}

enum class Order { as_recorded, any };

void expect_boxes(std::vector<Candidate> got, const json& expected, Order order, bool with_objectness = true) {
  std::erase_if(got, [](const Candidate& c) { return std::ranges::max(c.scores) == 0; });
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto is_it = [&](const Candidate& candidate) { return matches(candidate, expected[i], with_objectness); };
    EXPECT_TRUE(order == Order::any ? std::ranges::any_of(got, is_it) : is_it(got[i])) << expected[i];
  }
}

class HeadCase : public LayerCase {
 protected:
  const json recorded = json::parse(read_text(file("boxes.json")));
  const Size image{recorded["image_width"], recorded["image_height"]};
  const Tensor input = Tensor::read(file("input.npy"));
};

TEST_P(HeadCase, DecodesAndSuppressesInSteps) {
  DecodeOptions options{.threshold = recorded["threshold"]};
  if (recorded["letterbox"]) options.letterboxed_from = image;
  if (recorded["use_map"]) {
    std::istringstream lines(read_text(file("classes.map")));
    for (int node = 0; lines >> node;) options.class_map.push_back(node);
  }
  const Model model = Model::load(file("model.cfg"), target().load_options());
  const Prediction prediction = model.predict(as_image(input), {.letterbox = false});
  expect_boxes(prediction.decode(options), recorded["before_nms"], Order::as_recorded);

  std::vector<Candidate> by_class = prediction.decode(options);
  suppress(by_class, {.nms = 0});
  expect_boxes(by_class, recorded["before_nms"], Order::as_recorded);
  suppress(by_class, {recorded["nms_threshold"], model.info().nms_distance_power});
  expect_boxes(by_class, recorded["after_nms"], Order::any);

  if (!recorded.contains("after_objectness_nms")) return;
  std::vector<Candidate> blind = prediction.decode(options);
  suppress(blind, {.nms = recorded["nms_threshold"], .class_blind = true});
  expect_boxes(blind, recorded["after_objectness_nms"], Order::any);
}

TEST_P(HeadCase, DetectsOnTheDevice) {
  if (recorded["use_map"]) return SUCCEED() << "a class map is applied only in steps";
  const Network net = network();
  const Shape shape = net.graph.shapes[Graph::kInput];
  const ops::BoxMapping to_image =
      recorded["letterbox"] ? undo_letterbox(image, {shape.width, shape.height}) : ops::BoxMapping{};

  const auto detect = [&](float nms) {
    std::map<int, Candidate> by_slot;
    for (const ops::Hit& hit : detect_with_graph(target(), net.graph, net.nms_distance_power, input,
                                                 {recorded["threshold"], nms, to_image, {}})) {
      by_slot.try_emplace(hit.slot, Candidate{hit.box, 0, std::vector<float>(net.classes)})
          .first->second.scores[hit.class_id] = hit.score;
    }
    std::vector<Candidate> candidates;
    candidates.reserve(by_slot.size());
    for (const auto& [slot, candidate] : by_slot) candidates.push_back(candidate);
    return candidates;
  };
  expect_boxes(detect(0), recorded["before_nms"], Order::as_recorded, false);
  expect_boxes(detect(recorded["nms_threshold"]), recorded["after_nms"], Order::any, false);
}

INSTANTIATE_TEST_SUITE_P(Recorded, HeadCase,
                         testing::Combine(testing::ValuesIn(targets({.reference = true})),
                                          testing::ValuesIn(cases_with("boxes.json"))),
                         case_name);

TEST(Head, PassesOverNoClassThatCouldScore) {
  for (const float probability : {1e-30F, 1e-6F, 0.005F, 0.25F, 0.5F, 0.9F, 0.999F}) {
    EXPECT_LT(ops::logistic(ops::logit_below(probability)), probability * (1 - 1e-6F));
    EXPECT_GT(ops::logistic(ops::logit_below(probability)), probability * 0.98F);
  }
  EXPECT_EQ(ops::logit_below(0), -INFINITY);
  EXPECT_LT(ops::logistic(ops::logit_below(7)), 1);
}

/// With a network that hands its input back, the output shows what the device's resize made.
class Resizing : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override{SKIP_UNLESS_USABLE(GetParam())}

  Model identity(Size size, const std::string& more = "") const {
    LoadOptions options = GetParam().load_options();
    options.size = size;
    return Model::load(
        folder_.write("identity.cfg", "[net]\nwidth=1\nheight=1\nchannels=3\n[upsample]\nstride=1\n" + more), options);
  }

  std::vector<float> resized(const ImageView& image, Size size, const PredictOptions& options = {}) const {
    return identity(size).predict(image, options).outputs()[0].values;
  }

 private:
  TemporaryFolder folder_;
};

TEST_P(Resizing, MatchesDarknet) {
  for (const std::string name : {"tall", "wide"}) {
    const fs::path folder = data_path("layers/preprocess");
    const Image image = Image::read(folder / (name + ".ppm"));
    const auto error = [&](const std::vector<float>& got, const std::string& method) {
      return relative_error(got, Tensor::read(folder / (name + method + ".npy")).values, 1);
    };
    EXPECT_LE(error(resized(image, {16, 12}), "_resize_16x12"), 1e-5);
    EXPECT_LE(error(resized(image, {48, 44}), "_resize_48x44"), 1e-5);
    EXPECT_LE(error(resized(image, {32, 24}, {.letterbox = true}), "_letterbox_32x24"), 1e-5);

    std::vector<float> cropped(3 * 16 * 16);
    for (const Classification& pixel : identity({16, 16}).classify(image, {.top = 3 * 16 * 16}))
      cropped[pixel.class_id] = pixel.score;
    EXPECT_LE(error(cropped, "_classifier_16x16"), 1e-5);
  }
}

TEST_P(Resizing, KeepsTheLastRowWhereDarknetLosesIt) {
  for (const int height : {1, 121, 240, 450}) {
    const std::vector<std::uint8_t> white(height, 255);
    for (const int to : {1, 416}) {
      EXPECT_EQ(resized({white.data(), 1, height, 1}, {1, to}), std::vector<float>(3 * to, 1))
          << height << " to " << to;
    }
  }
}

TEST_P(Resizing, AlignsCentresAndRoundsForOpenCv) {
  const std::vector<std::uint8_t> ramp{0, 101};
  const std::vector<float> got = resized({ramp.data(), 2, 1, 1}, {4, 1}, {.resize = Resize::opencv});
  const std::vector<float> expected{0, 25.F / 255, 76.F / 255, 101.F / 255};
  EXPECT_LE(relative_error(std::span(got).first(4), expected, 1), 1e-7);
}

TEST_P(Resizing, ClassesThatAreNoNumberRankLast) {
  // The first channel overflows, and this activation makes a NaN of infinity.
  const Model model = identity({1, 1}, "scale=2e38\n[upsample]\nstride=1\nscale=2\n[activation]\nactivation=stair\n");
  const std::vector<float> pixel{1, 0.25F, 0.5F};
  const std::vector<Classification> ranked = model.classify({pixel.data(), 1, 1, 3, Sample::float32});
  EXPECT_TRUE(std::isnan(ranked[2].score));
  EXPECT_EQ((std::vector{ranked[0].class_id, ranked[1].class_id, ranked[2].class_id}), (std::vector{2, 1, 0}));
}

TEST_P(Resizing, TakesAnySampleTypeAndStrides) {
  // Large enough that a device cannot take all of it at once.
  constexpr int kWidth = 701;
  constexpr int kHeight = 97;
  std::vector<std::uint8_t> rgb(3 * kWidth * kHeight);
  std::vector<std::uint16_t> bgra_upside_down(4 * kWidth * kHeight);
  std::vector<std::uint8_t> bgra(bgra_upside_down.size());
  std::vector<float> planar_transposed(rgb.size());
  for (int i = 0; i < 3 * kWidth * kHeight; ++i) {
    const int c = i % 3;
    const int x = i / 3 % kWidth;
    const int y = i / 3 / kWidth;
    rgb[i] = static_cast<std::uint8_t>(i * 2654435761U >> 24);
    bgra_upside_down[((kHeight - 1 - y) * kWidth + x) * 4 + 2 - c] = rgb[i] * 257;
    bgra[i / 3 * 4 + 2 - c] = rgb[i];
    planar_transposed[(c * kWidth + x) * kHeight + y] = static_cast<float>(rgb[i]) / 255;
  }
  const ImageView deep{&bgra_upside_down[4 * kWidth * (kHeight - 1)],
                       kWidth,
                       kHeight,
                       4,
                       Sample::uint16,
                       true,
                       Strides{-8 * kWidth, 8, 2}};
  const ImageView reversed{bgra.data(), kWidth, kHeight, 4, Sample::uint8, true};
  const ImageView floats{planar_transposed.data(),
                         kWidth,
                         kHeight,
                         3,
                         Sample::float32,
                         false,
                         Strides{4, 4 * kHeight, 4 * kWidth * kHeight}};
  for (const Size size : {Size{19, 13}, Size{400, 120}}) {
    const Frame frame =
        make_frame(pixels_for_network({rgb.data(), kWidth, kHeight}, 3).pixels, size, Fit::stretch, Resize::darknet);
    std::vector<float> expected;
    expected.reserve(3 * size.width * size.height);
    for (int i = 0; i < 3 * size.width * size.height; ++i) {
      expected.push_back(ops::sample(frame.pixels, i / size.width / size.height,
                                     frame.rows[i / size.width % size.height], frame.columns[i % size.width], false));
    }
    for (const ImageView& view : {ImageView{rgb.data(), kWidth, kHeight}, reversed, deep, floats}) {
      EXPECT_LE(relative_error(resized(view, size), expected), 1e-6);
    }
  }
}

TEST_P(Resizing, PackedBytesGiveWhatPlanesGive) {
  constexpr int kHeight = 5;
  // The widths leave every kind of remainder after whole vectors, and the last byte ends its allocation.
  for (const Size size : {Size{1, 2}, Size{16, 9}, Size{37, 4}}) {
    const Model model = identity(size);
    for (const int width : {1, 2, 7, 50}) {
      std::vector<std::uint8_t> packed(3 * width * kHeight);
      std::vector<std::uint8_t> planes(packed.size());
      for (int i = 0; i < std::ssize(packed); ++i) {
        planes[i % 3 * width * kHeight + i / 3] = packed[i] = static_cast<std::uint8_t>(i * 2654435761U >> 24);
      }
      for (const bool bgr : {false, true}) {
        for (const PredictOptions& options : {PredictOptions{}, {.letterbox = true}, {.resize = Resize::opencv}}) {
          const auto input = [&](const std::uint8_t* data, Strides strides) {
            return model.predict({data, width, kHeight, 3, Sample::uint8, bgr, strides}, options).outputs()[0].values;
          };
          const auto expected = input(planes.data(), {width, 1, width * kHeight});
          EXPECT_LE(relative_error(input(packed.data(), {3 * width, 3, 1}), expected, 1), 1e-6)
              << width << " to " << size.width;
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Resizing,
                         testing::ValuesIn(targets({.reference = true, .every_instruction_set = true})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace nightglass::test
