// Updates against Darknet's recorded ones, gradients against finite differences, and the optimiser's options.

#include "train/device_trainer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <nlohmann/json.hpp>

#include "backend/registry.h"
#include "base/random.h"
#include "conformance/harness.h"
#include "formats/weights.h"
#include "support/files.h"
#include "train/fixture.h"

namespace nightglass::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::Contains;
using testing::HasSubstr;
std::vector<std::string> folders_with(const fs::path& folder, const std::string& file) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(data_path(folder))) {
    if (fs::exists(entry.path() / file)) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

class Case : public testing::TestWithParam<std::tuple<Target, std::string>> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(target()) }
  static const Target& target() { return std::get<0>(GetParam()); }
  static const std::string& name() { return std::get<1>(GetParam()); }
};

std::string case_name(const testing::TestParamInfo<Case::ParamType>& info) {
  std::string name = std::get<0>(info.param).name() + "_" + std::get<1>(info.param);
  std::ranges::replace(name, '-', '_');
  return name;
}

using RecordedRun = Case;

// tests/data/train/README.md has the format and the tolerances.
TEST_P(RecordedRun, MakesDarknetsUpdates) {
  const fs::path folder = data_path("train") / name();
  const std::string cfg = read_text(folder / "net.cfg");
  const json expected = json::parse(read_text(folder / "expected.json"));
  const std::string source = expected["target"];
  TrainerFixture run(cfg, target(), {.weights = InputFile::open(folder / "start.weights")});
  run.input = Tensor::read(folder / "input.npy");
  run.truths = recorded_truths(json::parse(read_text(folder / "truth.json")));
  const Arrays start = run.arrays();

  for (int update = 0; update < 3; ++update) {
    const double loss = expected[source + "_loss"][update];
    const double rate = expected["rate"][update];
    EXPECT_NEAR(run.step(), loss, 2e-5 * loss);
    EXPECT_NEAR(run.trainer.rate(), rate, 1e-6 * rate);
    EXPECT_EQ(run.trainer.iteration(), expected["iteration"][update]);
    for (std::size_t i = 0; update == 0 && i < expected["loss_layers"].size(); ++i) {
      const Tensor deltas = Tensor::read(folder / (source + "_delta_" + expected["loss_layers"][i].dump() + ".npy"));
      const std::vector<float> got = run.trainer.loss_delta(i);
      EXPECT_LE(relative_error(got, std::span(deltas.values).last(got.size())), 2e-5);
    }
    if (update == 1) continue;
    const InputFile after = InputFile::open(folder / (source + "_after" + std::to_string(update + 1) + ".weights"));
    expect_same_change(start, run.arrays(), arrays_of(cfg, after), 2e-4);
  }
}

TEST_P(RecordedRun, ReportsOnItsHeadsAsTheReferenceDoes) {
  const fs::path folder = data_path("train") / name();
  const auto figures = [&](const Target& on) {
    TrainerFixture run(read_text(folder / "net.cfg"), on, {.weights = InputFile::open(folder / "start.weights")});
    run.input = Tensor::read(folder / "input.npy");
    run.truths = recorded_truths(json::parse(read_text(folder / "truth.json")));
    run.step();
    std::vector<double> all;
    for (const HeadReport& head : run.trainer.head_reports()) {
      all.insert(all.end(),
                 {1. * head.assigned, head.iou, 1. * head.rewritten, std::log1p(head.loss), std::log1p(head.class_loss),
                  head.recall, head.class_score, head.objectness, head.any_objectness});
    }
    return all;
  };
  EXPECT_THAT(figures(target()), testing::Pointwise(testing::DoubleNear(1e-4), figures({"reference", "fp32"})));
}

INSTANTIATE_TEST_SUITE_P(Recorded, RecordedRun,
                         testing::Combine(testing::ValuesIn(targets({.reference = true,
                                                                     .every_instruction_set = true})),
                                          testing::ValuesIn(folders_with("train", "net.cfg"))),
                         case_name);

/// The recorded detection cases have every layer between them. Those that cannot be trained are left out.
std::vector<std::string> trainable_layer_cases() {
  std::vector<std::string> names = folders_with("layers", "case.json");
  std::erase_if(names, [](const std::string& name) {
    return fs::exists(data_path("layers") / name / "boxes.json") || name.starts_with("conv_xnor") ||
           name == "softmax_tree" || name == "cfg_syntax";
  });
  return names;
}

/// A case's layers, with one that learns in front of them and a squared error after them.
std::string between_learning_layers(const std::string& name) {
  const std::string cfg = read_text(data_path("layers") / name / "model.cfg");
  const std::size_t layers = cfg.find('[', 1);
  const Network network = read_network(as_file(cfg));
  // Sections are referred to by their numbers, so one can be put in front only where there are no references.
  const bool refers =
      cfg.find("layers") != cfg.npos || cfg.find("from") != cfg.npos || cfg.find("share_index") != cfg.npos;
  const std::string front =
      "[convolutional]\nactivation=linear\nfilters=" + std::to_string(network.graph.shapes[0].channels) + "\n";
  return cfg.substr(0, layers) + "batch=3\nlearning_rate=1\nmomentum=0\ndecay=0\n" + (refers ? "" : front) +
         cfg.substr(layers) + "\n[connected]\noutput=4\nactivation=linear\n[cost]\n";
}

using EveryLayer = Case;

TEST_P(EveryLayer, HasTheGradientThatFiniteDifferencesFind) {
  const std::string cfg = between_learning_layers(name());
  const Network network = read_network(as_file(cfg));
  TrainerFixture run(cfg, target());
  const Arrays start = run.arrays();
  const double loss = run.step();
  const Arrays after = run.arrays();

  for (std::size_t i = 0; i < start.size(); ++i) {
    const StoredArray& array = network.arrays[i];
    if (array.kind == StoredArray::Kind::mean || array.kind == StoredArray::Kind::variance) continue;
    // With these settings, an update is minus half the gradient of the reported loss.
    double length = 0;
    for (std::size_t k = 0; k < start[i].size(); ++k) length = std::hypot(length, after[i][k] - start[i][k]);
    const auto loss_at = [&](double distance) {
      const Bytes moved = encode_weights(network, 0, [&](const StoredArray& other) {
        std::vector<float> values = start[&other - network.arrays.data()];
        for (std::size_t k = 0; &other == &array && k < values.size(); ++k) {
          // An array without a gradient is moved all the same, to see that it has none.
          values[k] += static_cast<float>(distance * (length > 1e-5 ? (after[i][k] - start[i][k]) / length : k == 0));
        }
        return values;
      });
      return TrainerFixture(cfg, target(), {.weights = InputFile::from_memory("moved", moved)}, 1).step();
    };
    // A long step may cross a corner of an activation, which spoils its side, and a short one drowns in rounding.
    // So it is enough that one of the differences agrees.
    double error = 1e9;
    for (const double distance : {1e-2, 2e-3, 3e-4}) {
      if (error <= 0.01 * length + 1e-4) break;
      const double behind = (loss_at(-distance) - loss) / (2 * distance);
      const double ahead = (loss - loss_at(distance)) / (2 * distance);
      for (const double slope : {(behind + ahead) / 2, behind, ahead})
        error = std::min(error, std::abs(slope - length));
    }
    EXPECT_LE(error, 0.01 * length + 1e-4)
        << "array " << i << " of layer " << array.layer << ", whose gradient is " << length;
  }
}

INSTANTIATE_TEST_SUITE_P(Gradients, EveryLayer,
                         testing::Combine(testing::ValuesIn(targets({.reference = true})),
                                          testing::ValuesIn(trainable_layer_cases())),
                         case_name);

/// Wide enough for the tuned kernels, with each of the ways that real networks branch.
std::string wide_network(const std::string& settings = "") {
  return "[net]\n" + settings + "\nbatch=4\nwidth=52\nheight=44\nchannels=3\nlearning_rate=0.002\n" +
         convolution(32, 3, "activation=mish") + convolution(48, 3, "stride=2\nactivation=swish") +
         "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + convolution(24, 3, "activation=mish") +
         "[route]\nlayers=-1,-3\n[maxpool]\nsize=2\nstride=2\n" + convolution(37, 1, "activation=logistic") +
         convolution(37, 5, "groups=37\nactivation=mish") + "[dropout]\nprobability=0.3\n[shortcut]\nfrom=-3\n" +
         convolution(37, 3, "groups=37\nstride=2\nactivation=linear") + "[maxpool]\nsize=5\nstride=1\n[upsample]\n" +
         kHead;
}

/// The distance between two changes from `start`, as a share of the second's length.
double distance_of_changes(std::span<const float> start, std::span<const float> got, std::span<const float> expected) {
  double distance = 0;
  double length = 1e-9;
  for (std::size_t k = 0; k < start.size(); ++k) {
    distance = std::hypot(distance, got[k] - expected[k]);
    length = std::hypot(length, expected[k] - start[k]);
  }
  return distance / length;
}

TEST(Bf16, MakesTheUpdateOfFp32WithinItsRounding) {
  const Target narrow{"cuda", "bf16"};
  SKIP_UNLESS_USABLE(narrow)
  // Rounding would move the corners of leaky and the winners of a maximum, so this has neither.
  const std::string cfg = "[net]\nbatch=8\nwidth=64\nheight=48\nchannels=3\ndecay=0\n" +
                          convolution(32, 3, "activation=mish") + convolution(64, 3, "stride=2\nactivation=swish") +
                          convolution(64, 3, "groups=64\nactivation=tanh") + "[shortcut]\nfrom=-2\n" +
                          convolution(136, 1, "activation=mish") + kHead;
  TrainerFixture exact(cfg, {"cuda", "fp32"});
  TrainerFixture run(cfg, narrow);
  const Arrays start = run.arrays();
  const float loss = exact.step();
  EXPECT_NEAR(run.step(), loss, 0.005 * loss);
  const Arrays expected = exact.arrays();
  const Arrays got = run.arrays();
  for (std::size_t i = 0; i < start.size(); ++i)
    EXPECT_LE(distance_of_changes(start[i], got[i], expected[i]), 0.1) << "array " << i;
}

class Training : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { SKIP_UNLESS_USABLE(GetParam()) }
};

TEST_P(Training, TunedKernelsAgreeWithTheReference) {
  if (!GetParam().exact()) GTEST_SKIP() << "bf16 has a test of its own";
  static const auto [start, expected, loss] = [] {
    TrainerFixture reference(wide_network(), {"reference", "fp32"});
    const Arrays before = reference.arrays();
    const float first_loss = reference.step();
    return std::tuple(before, reference.arrays(), first_loss);
  }();
  TrainerFixture run(wide_network(), GetParam());
  EXPECT_NEAR(run.step(), loss, 2e-5 * loss);
  expect_same_change(start, run.arrays(), expected, 2e-4);
}

TEST_P(Training, GivesTheSameBytesForOneSeedOnAnyNumberOfThreads) {
  const auto trained = [](std::uint64_t seed, int threads) {
    TrainerFixture run(wide_network(), GetParam(), {.seed = seed}, threads);
    run.step(3);
    return run.trainer.weights_file();
  };
  const Bytes first = trained(1, 1);
  EXPECT_TRUE(trained(1, 2) == first && trained(1, 5) == first);
  EXPECT_FALSE(trained(2, 1) == first);
}

TEST_P(Training, GoesOnExactlyFromItsSavedStateAcrossSizes) {
  const std::string cfg = wide_network("adam=1\nsubdivisions=2");
  TrainerFixture whole(cfg, GetParam(), {.largest_size = Size{64, 64}});
  whole.step(2);
  const Bytes halfway = whole.trainer.weights_file();
  TrainerFixture resumed(cfg, GetParam(),
                         {.weights = InputFile::from_memory("halfway", halfway), .largest_size = Size{64, 64}});
  resumed.trainer.restore_optimizer_state(whole.trainer.optimizer_state());
  for (TrainerFixture* run : {&whole, &resumed}) {
    for (const Size size : {Size{64, 64}, Size{32, 40}, Size{52, 44}}) {
      run->use_size(size);
      run->step();
    }
  }
  EXPECT_EQ(resumed.trainer.iteration(), 5);
  EXPECT_TRUE(resumed.trainer.weights_file() == whole.trainer.weights_file());
}

TEST_P(Training, GoesOnWhileACopyOfItsStateIsRead) {
  std::optional<TrainerFixture> run(std::in_place, wide_network("adam=1"), GetParam(),
                                    DeviceTrainerOptions{.copies_state = true});
  run->step(2);
  const std::optional<TrainerState> copy = run->trainer.copied_state();
  ASSERT_EQ(copy.has_value(), GetParam().device == "cuda");
  if (!copy) return;
  const Bytes weights = run->trainer.weights_file();
  const std::vector<float> optimizer = run->trainer.optimizer_state();
  auto read_meanwhile = std::async(std::launch::async, [&] { return copy->weights_file(); });
  run->step(2);
  run.reset();
  EXPECT_TRUE(read_meanwhile.get() == weights);
  EXPECT_TRUE(copy->optimizer_state() == optimizer);
}

TEST_P(Training, TakesASmallerSizeThatNeedsMoreRoom) {
  // At 3x3 the second convolution has one window, and its gradient is that of a connected layer.
  const std::string cfg = "[net]\nbatch=2\nwidth=4\nheight=4\nchannels=3\n" + convolution(64, 1) +
                          "[convolutional]\nfilters=8\nsize=3\n" + kHead;
  TrainerFixture grown(cfg, GetParam(), {.largest_size = Size{4, 4}});
  TrainerFixture small(cfg, GetParam(), {.size = Size{3, 3}});
  grown.use_size({3, 3});
  EXPECT_EQ(grown.step(2), small.step(2));
}

TEST_P(Training, RaisesTheSubdivisionsToFitOrRefuses) {
  const std::string cfg = wide_network("batch=12\nwidth=208\nheight=176");
  const std::size_t need = TrainerFixture(cfg, GetParam()).trainer.info().bytes;
  TrainerFixture fitted(cfg, GetParam(), {.memory_limit = need * 2 / 3});
  EXPECT_EQ(fitted.trainer.info().subdivisions, 2);
  EXPECT_THAT(fitted.trainer.info().warnings, Contains(HasSubstr("subdivisions is raised from 1 to 2")));
  EXPECT_GT(fitted.step(), 0);
  EXPECT_EQ(
      TrainerFixture(cfg, GetParam(), {.memory_limit = need, .reserved_bytes = need / 3}).trainer.info().subdivisions,
      2);
  EXPECT_THAT(message_of<MemoryError>([&] { TrainerFixture(cfg, GetParam(), {.memory_limit = 1000}); }),
              HasSubstr("even with 12 subdivisions"));
}

TEST_P(Training, GivesUpSpeedBeforeItRaisesTheSubdivisions) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only CUDA spends memory on speed";
  const std::string cfg = wide_network("batch=12\nwidth=208\nheight=176");
  const std::string heavy =
      cfg.substr(0, cfg.find("[maxpool]")) + convolution(512, 1, "stride=8") + convolution(512, 3) + kHead;
  TrainerFixture fast(heavy, GetParam());
  TrainerFixture lean(heavy, GetParam(), {.memory_limit = fast.trainer.info().bytes - 1});
  EXPECT_EQ(lean.trainer.info().subdivisions, 1);
  EXPECT_EQ(lean.step(3), fast.step(3));
  EXPECT_TRUE(lean.trainer.weights_file() == fast.trainer.weights_file());
}

TEST_P(Training, StopsWhenTheLossIsNoLongerFinite) {
  TrainerFixture run("[net]\nbatch=2\nwidth=8\nheight=8\nchannels=3\nlearning_rate=1e6\n" + kHead, GetParam());
  EXPECT_THAT(message_of<DivergenceError>([&] { run.step(50); }), HasSubstr("learning_rate is too high"));
  EXPECT_THROW(run.trainer.weights_file(), ArgumentError);
}

INSTANTIATE_TEST_SUITE_P(Narrow, Training, testing::Values(Target{"cuda", "bf16"}), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Devices, Training, testing::ValuesIn(targets({.every_instruction_set = true})),
                         testing::PrintToStringParamName());

/// A letter for each array: 'x' if `steps` more updates change it.
std::string changes(TrainerFixture& run, int steps = 1) {
  const Arrays before = run.arrays();
  run.step(steps);
  const Arrays after = run.arrays();
  std::string letters;
  for (std::size_t i = 0; i < before.size(); ++i)
    letters += std::string(i % 5 == 0 && i > 0 ? " " : "") + (before[i] == after[i] ? "." : "x");
  return letters;
}

TEST(Freezing, KeepsWhatItShould) {
  const auto first_changes = [](const std::string& key) {
    TrainerFixture run(small_network("", key));
    return changes(run);
  };
  EXPECT_EQ(first_changes(""), "xxxxx xxxxx xx");
  EXPECT_EQ(first_changes("stopbackward=1"), "..... ..xxx xx");
  EXPECT_EQ(first_changes("onlyforward=1"), "..xxx ..xxx xx");
  EXPECT_EQ(first_changes("train_only_bn=1"), "..xx. ..xx. xx");
  EXPECT_EQ(first_changes("learning_rate=0"), "xxxxx ..xx. xx");
}

TEST(Freezing, EndsAtItsIteration) {
  TrainerFixture stopped(small_network("", "stopbackward=3"));
  EXPECT_EQ(changes(stopped, 3), "..... ..xxx xx");
  EXPECT_EQ(changes(stopped), "xxxxx xxxxx xx");
  TrainerFixture waiting(small_network("", "dont_update=2"));
  EXPECT_EQ(changes(waiting, 2), "xxxxx ..xx. xx");
  EXPECT_EQ(changes(waiting), "xxxxx xxxxx xx");
  TrainerFixture burning_in(small_network("burn_in=2", "burnin_update=2"));
  EXPECT_EQ(changes(burning_in, 3), "xxxxx ..xx. xx");
  EXPECT_EQ(changes(burning_in), "xxxxx xxxxx xx");
}

TEST(Optimiser, AdamFollowsItsFormula) {
  // A rate too small to change the deltas, and plain descent to reveal them.
  TrainerFixture descent(small_network("momentum=0\ndecay=0\nlearning_rate=2"));
  TrainerFixture adam(small_network("adam=1\ndecay=0.5\neps=0.3\nlearning_rate=0.0001"));
  const std::vector<float> start = adam.arrays().back();
  descent.step();
  adam.step(2);
  const std::vector<float> deltas = descent.arrays().back();
  const std::vector<float> after = adam.arrays().back();
  for (std::size_t k = 0; k < start.size(); ++k) {
    const double g = (deltas[k] - start[k]) - 0.5 * 2 * start[k];
    EXPECT_NEAR(after[k] - start[k], 2 * 0.0001 * g / (std::abs(g) + 0.3), 5e-6);
  }
}

TEST(Optimiser, ClipsWeights) {
  TrainerFixture run(small_network("", "clip=0.05"));
  run.step();
  EXPECT_FLOAT_EQ(std::ranges::max(run.arrays()[9]), 0.05F);
}

TEST(Optimiser, AveragesFromTheMiddleAndAdoptsTheAverageBeforeTheEnd) {
  const std::string cfg = small_network("ema_alpha=0.75\nmax_batches=2004");
  Bytes start = TrainerFixture(cfg).trainer.weights_file();
  const std::uint64_t seen = 2 * 1000;
  std::memcpy(&start[12], &seen, sizeof seen);
  TrainerFixture run(cfg, {"cpu", "fp32"}, {.weights = InputFile::from_memory("start", start)});
  run.step();
  EXPECT_FALSE(run.trainer.has_average());
  run.step();
  const float first = run.arrays().back()[0];
  run.step();
  const float average = 0.75F * first + 0.25F * run.arrays().back()[0];
  EXPECT_FLOAT_EQ(run.arrays(DeviceTrainer::Values::averaged).back()[0], average);
  run.step();
  EXPECT_FLOAT_EQ(run.arrays().back()[0], average);
  EXPECT_FALSE(run.trainer.has_average());
}

TEST(Settings, ThatAreNotHonouredAreNamed) {
  EXPECT_THAT(TrainerFixture(small_network("cutmix=1")).trainer.info().warnings,
              Contains(HasSubstr("net.cfg:2: cutmix=1 is not honoured")));
  EXPECT_THAT(TrainerFixture(small_network("cutmix=0\nloss_scale=1")).trainer.info().warnings, testing::IsEmpty());
  EXPECT_THAT(message_of<InputError>([] { TrainerFixture(small_network("", "xnor=1")); }),
              HasSubstr("xnor=1 cannot be trained"));
  for (const std::string name : {"gaussian_yolo", "detection_v1", "upsample"}) {
    EXPECT_THAT(message_of<InputError>([&] { TrainerFixture(read_text(data_path("layers") / name / "model.cfg")); }),
                HasSubstr(name == "upsample" ? "has no loss" : "cannot be trained"));
  }
}

TEST(Trainers, StartFromABackboneAndSaveWhatModelsLoad) {
  const TemporaryFolder folder;
  const fs::path cfg = data_path("messy/cfg/clean.cfg");
  Trainer trainer(cfg, {.weights = data_path("messy/weights/backbone.conv.3"), .device = "cpu", .clear = true});
  EXPECT_EQ(trainer.info().loaded_layers, 3);

  const Tensor images{{16, 3, 64, 64}, std::vector<float>(16 * 3 * 64 * 64, 0.5F)};
  Truths truths(16, {{1, {0.5F, 0.5F, 0.3F, 0.3F}}});
  EXPECT_GT(trainer.step(images, truths), 0);
  truths[3][0].class_id = 2;
  EXPECT_THAT(message_of<ArgumentError>([&] { trainer.step(images, truths); }),
              HasSubstr("image 3 has class 2; expected 0 to 1"));
  truths[3][0] = {0, {32, 32, 10, 10}};
  EXPECT_THAT(message_of<ArgumentError>([&] { trainer.step(images, truths); }), HasSubstr("as fractions of the image"));
  EXPECT_EQ(trainer.iteration(), 1);

  trainer.save(folder.path() / "after.weights");
  EXPECT_TRUE(Model::load(cfg, {.weights = folder.path() / "after.weights", .device = "cpu"}).info().detector);
  EXPECT_EQ(Trainer(cfg, {.weights = folder.path() / "after.weights", .device = "cpu"}).iteration(), 1);
}

}  // namespace
}  // namespace nightglass::test
