// Published networks and trained models against Darknet's recorded answers.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "backend/registry.h"
#include "conformance/harness.h"
#include "formats/weights.h"
#include "ops/box.h"
#include "support/files.h"
#include "support/seeded_input.h"

namespace nightglass::test {
namespace {

using nlohmann::json;

class NetworkCase : public testing::TestWithParam<std::tuple<Target, std::string>> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED()
    SKIP_UNLESS_USABLE(target())
    if (target().device == "opencl" && !target().exact() && opencl::preferred_devices() == 0) {
      GTEST_SKIP() << "on a processor, OpenCL's fp16 is left to the random graphs";
    }
  }

  static const Target& target() { return std::get<0>(GetParam()); }
  static const std::string& name() { return std::get<1>(GetParam()); }
};

std::string network_name(const testing::TestParamInfo<NetworkCase::ParamType>& info) {
  std::string name = std::get<0>(info.param).name() + "_" + std::get<1>(info.param);
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.'; }, '_');
  return name;
}

auto on_every_device(const std::vector<std::string>& names) {
  return testing::Combine(testing::ValuesIn(targets({.half_precision = true, .opencl = true})),
                          testing::ValuesIn(names));
}

using Zoo = NetworkCase;

TEST_P(Zoo, GivesDarknetsOutputsOnSeededWeights) {
  const json recorded = json::parse(read_text(shared_path("reference/zoo") / (name() + ".json")));
  Network network = read_network(InputFile::open(shared_path("reference/zoo") / (name() + ".cfg")),
                                 Size{recorded["width"], recorded["height"]});
  attach_seeded_weights(network, recorded["seed"]);
  network.graph.outputs.clear();
  for (const json& output : recorded["outputs"])
    network.graph.outputs.push_back(network.layer_outputs[output["layer"]]);

  const Tensor input = seeded_input(network.graph.shapes[Graph::kInput], recorded["seed"]);
  const std::vector<Tensor> outputs = run_graph(target(), network.graph, input, Memory::reused);
  double worst = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const json& expected = recorded["outputs"][i];
    ASSERT_EQ(json(outputs[i].shape), expected["shape"]);
    const std::vector<float> values = expected["values"];
    std::vector<float> got(values.size());
    for (std::size_t k = 0; k < got.size(); ++k)
      got[k] = outputs[i].values.at(k * expected["stride"].get<std::size_t>());
    worst = std::max(worst, relative_error(got, values, expected["max_abs"]));
  }
  RecordProperty("error", testing::PrintToString(worst));
  EXPECT_LE(worst, target().exact() ? 1e-4 : 1e-2);
}

INSTANTIATE_TEST_SUITE_P(Published, Zoo,
                         on_every_device({"Gaussian_yolov3_BDD",
                                          "darknet19",
                                          "darknet53",
                                          "enet-coco",
                                          "ocr-net",
                                          "resnet50",
                                          "yolov2",
                                          "yolov2-tiny",
                                          "yolov2-tiny-voc",
                                          "yolov3",
                                          "yolov3-spp",
                                          "yolov3-tiny",
                                          "yolov3-tiny-prn",
                                          "yolov3-voc",
                                          "yolov4",
                                          "yolov4-csp",
                                          "yolov4-tiny",
                                          "yolov4-tiny-3l",
                                          "yolov4x-mish",
                                          "yolov7",
                                          "yolov7-tiny"}),
                         network_name);

struct Found {
  int class_id;
  float score;
  CenterBox box;
};

std::vector<Found> in_fractions(const std::vector<Detection>& detections, const Image& image) {
  const auto width = static_cast<float>(image.width());
  const auto height = static_cast<float>(image.height());
  std::vector<Found> result;
  result.reserve(detections.size());
  for (const auto& [class_id, name, score, box] : detections) {
    result.push_back({class_id,
                      score,
                      {(box.left + box.width / 2) / width, (box.top + box.height / 2) / height, box.width / width,
                       box.height / height}});
  }
  return result;
}

std::vector<Found> from_recording(const json& list) {
  std::vector<Found> result;
  for (const json& entry : list) {
    const json& box = entry["box"];
    result.push_back({entry["class_id"], entry["score"], {box[0], box[1], box[2], box[3]}});
  }
  return result;
}

/// From the very pixels that Darknet saw, the list is the same.
void expect_same(const std::vector<Found>& got, const std::vector<Found>& expected) {
  const auto numbers = [](const Found& f) { return std::vector{f.score, f.box.x, f.box.y, f.box.width, f.box.height}; };
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    EXPECT_EQ(got[i].class_id, expected[i].class_id);
    EXPECT_LE(relative_error(numbers(got[i]), numbers(expected[i]), 1), 1e-4) << "detection " << i;
  }
}

/// Another JPEG decoder moves scores by up to 0.02, so that a weak detection may come or go.
void expect_each_has_a_twin(const std::vector<Found>& list, const std::vector<Found>& others) {
  for (const Found& one : list) {
    const auto is_twin = [&](const Found& other) {
      return other.class_id == one.class_id && std::abs(other.score - one.score) <= 0.02F &&
             ops::overlaps(one.box, other.box, 0.98F, 0);
    };
    EXPECT_TRUE(one.score < 0.27F || std::ranges::any_of(others, is_twin))
        << "class " << one.class_id << ", score " << one.score;
  }
}

using TrainedDetector = NetworkCase;

TEST_P(TrainedDetector, GivesDarknetsBoxes) {
  const json recorded = json::parse(read_text(shared_path("data/expected/detections") / (name() + ".json")));
  const std::filesystem::path folder = shared_path("data/models") / name();
  const Model model = Model::load(folder, target().load_options());
  const Model exact = target().exact() ? model : Model::load(folder, {.device = target().device, .precision = "fp32"});
  for (const json& entry : recorded["images"]) {
    const std::string file = entry["image"];
    const Image image = Image::read(shared_path("data") / file);
    for (const std::string method : {"stretch", "letterbox"}) {
      SCOPED_TRACE(testing::Message() << file << ", " << method);
      const DetectOptions options{.letterbox = method == "letterbox"};
      const std::vector<Detection> detections = model.detect(image, options);
      const std::vector<Found> got = in_fractions(detections, image);
      // One difference at a time: the JPEG decoder alone uses up the allowance, so fp16 is held to fp32's answer there.
      const bool as_recorded = target().exact() || file.ends_with(".png");
      const std::vector<Found> expected =
          as_recorded ? from_recording(entry[method]) : in_fractions(exact.detect(image, options), image);
      if (file.ends_with(".png") && target().exact()) {
        expect_same(got, expected);
        if (!detections.empty()) {
          EXPECT_EQ(detections[0].name, entry[method][0]["name"].get<std::string>());
        }
      } else {
        expect_each_has_a_twin(got, expected);
        expect_each_has_a_twin(expected, got);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Trained, TrainedDetector,
                         on_every_device({"yolo-fastest-1.1", "yolo-fastest-1.1-xl", "yolo-lite-voc", "yolo-s-gray",
                                          "yoloface-500k-v2"}),
                         network_name);

using TrainedClassifier = NetworkCase;

TEST_P(TrainedClassifier, GivesDarknetsProbabilities) {
  const json recorded = json::parse(read_text(shared_path("data/expected/classifications") / (name() + ".json")));
  const Model model = Model::load(shared_path("data/models") / name(), target().load_options());
  for (const json& entry : recorded["images"]) {
    const auto classes =
        model.classify(Image::read(shared_path("data") / entry["image"].get<std::string>()), {.top = 100});
    ASSERT_EQ(classes.size(), entry["probabilities"].size());
    EXPECT_EQ(classes[0].class_id, entry["top1"]);
    for (const Classification& one : classes) {
      EXPECT_NEAR(one.score, entry["probabilities"][one.class_id], target().exact() ? 1e-4 : 1e-2);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Trained, TrainedClassifier, on_every_device({"lenet-mnist"}), network_name);

}  // namespace
}  // namespace nightglass::test
