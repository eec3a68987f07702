// From a cfg and a weights file to a graph.

#include "formats/network.h"

#include <gmock/gmock.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <random>

#include "formats/text.h"
#include "formats/weights.h"
#include "support/files.h"
#include "support/seeded_input.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using test::data_path;
using test::message_of;
using test::read_text;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::IsEmpty;
using Phrases = std::vector<std::string>;

/// Its layers start on line 5.
const std::string kNet = "[net]\nwidth=8\nheight=8\nchannels=4\n";

InputFile in_memory(const char* name, const std::string& bytes) {
  return InputFile::from_memory(name, std::as_bytes(std::span(bytes)));
}

Network parse(const std::string& text, std::optional<Size> size = {}) {
  return read_network(in_memory("a.cfg", text), size);
}

std::string messy(const char* path) {
  return read_text(data_path("messy") / path);
}

std::string weights_file(const std::vector<float>& values) {
  return std::string("\0\0\0\0\2\0\0\0\5\0\0\0\0\0\0\0\0\0\0\0", 20)
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::vector<std::vector<float>> read_parameters(const Network& network) {
  std::vector<std::vector<float>> values(network.graph.parameters.size());
  for (ParameterId id = 0; id < values.size(); ++id) values[id] = network.graph.read(id);
  return values;
}

std::string operations(const Network& network) {
  Phrases names;
  for (const Node& node : network.graph.nodes) names.push_back(operation_name(node.op));
  return join(names, ", ");
}

void expect_phrases(const std::string& message, const Phrases& phrases) {
  for (const std::string& phrase : phrases) EXPECT_THAT(message, HasSubstr(phrase));
}

TEST(Network, RecordedCasesHaveTheirOutputShapesAndFitTheirWeights) {
  int cases = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(data_path("layers"))) {
    const fs::path& folder = entry.path();
    if (!fs::exists(folder / "case.json")) continue;
    SCOPED_TRACE(folder);
    ++cases;
    Network network = read_network(InputFile::open(folder / "model.cfg"));
    attach_weights(network, InputFile::open(folder / "model.weights"));
    read_parameters(network);
    EXPECT_EQ(network.warnings.empty(), folder.filename() != "cfg_syntax");
    const auto outputs = nlohmann::json::parse(read_text(folder / "case.json"))["outputs"];
    ASSERT_EQ(network.graph.outputs.size(), outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::vector<int> shape = outputs[i]["shape"];
      EXPECT_EQ(network.graph.shapes[network.graph.outputs[i]], (Shape{shape[1], shape[2], shape[3]}));
      EXPECT_EQ(network.graph.outputs[i], network.layer_outputs.at(outputs[i]["layer"]));
    }
  }
  EXPECT_EQ(cases, 71);
}

TEST(Network, PublishedCfgsHaveDarknetsLayersAndBflopsAndNoWarnings) {
  SKIP_WITHOUT_SHARED();
  int cfgs = 0;
  for (fs::path path : fs::directory_iterator(test::shared_path("reference/zoo"))) {
    if (path.extension() != ".cfg") continue;
    SCOPED_TRACE(path);
    ++cfgs;
    const Network network = read_network(InputFile::open(path));
    const auto recorded = nlohmann::json::parse(read_text(path.replace_extension(".json")));
    double bflops = 0;
    for (const LayerInfo& layer : network.layers) bflops += layer.bflops;
    std::size_t bytes = 20;
    for (const StoredArray& array : network.arrays) bytes += 4 * network.graph.parameters[array.parameter].size();
    EXPECT_EQ(network.layers.size(), recorded["layers"].get<std::size_t>());
    EXPECT_NEAR(bflops, recorded["bflops"].get<double>(), 0.002);
    EXPECT_EQ(bytes, recorded["weights_bytes"].get<std::size_t>());
    EXPECT_THAT(network.warnings, IsEmpty());
  }
  EXPECT_EQ(cfgs, 21);
}

TEST(Network, MessyCfgsMeanTheSameAsTheCleanOne) {
  const std::string clean = messy("cfg/clean.cfg");
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) utf16 += {c, '\0'};
  std::string big_endian = "\xFE\xFF";
  for (const char c : replace_all(clean, "\n", "\r\r\n") + "\x1A") big_endian += {'\0', c};
  const auto meaning = [](const std::string& text) {
    Network network = parse(text);
    EXPECT_THAT(network.warnings, IsEmpty());
    attach_seeded_weights(network, 1);
    return std::tuple(operations(network), network.graph.shapes, read_parameters(network));
  };
  for (const std::string& text :
       {messy("cfg/crlf.cfg"), messy("cfg/cr-only.cfg"), messy("cfg/bom.cfg"), messy("cfg/spacing.cfg"),
        messy("cfg/batch-one.cfg"), messy("cfg/subdivisions-over-batch.cfg"), utf16, big_endian,
        "# \xB2\xE2\xCA\xD4 in GBK\n" + clean, replace_all(clean, "\n", " # a, 1\n"),
        replace_all(clean, "\n", " ; a, 1\n"), replace_all(clean, "=", "\u00A0=\u00A0"),
        replace_all(clean, "-1", "\u22121"), replace_all(clean, "leaky", "\"leaky\""),
        replace_all(clean, "size=3", "size=+3.0"), replace_all(clean, "[convolutional]", "[ conv ]"),
        replace_all(clean, "[net]", "[net]\nmy_own_note=1")}) {
    EXPECT_TRUE(meaning(text) == meaning(clean)) << text;
  }
}

TEST(Network, OtherFrameworksActivationsAreReadOrRefusedForWhatTheyAre) {
  const auto with = [](const std::string& activation) { return parse(kNet + "[conv]\nactivation=" + activation); };
  for (const auto& [theirs, ours] :
       {std::pair{"silu", "swish"}, {"SiLU", "swish"}, {"sigmoid", "logistic"}, {"none", "linear"}, {"ReLU", "relu"}}) {
    EXPECT_EQ(with(theirs).layers[0].details, with(ours).layers[0].details);
    EXPECT_EQ(operations(with(theirs)), operations(with(ours)));
  }
  expect_phrases(message_of<InputError>([&] { with("LeakyReLU"); }), {"leaky for 0.1", "relie for 0.01"});
  expect_phrases(message_of<InputError>([&] { with("hard_swish"); }), {"hard_swish is not supported"});
  expect_phrases(message_of<InputError>([&] { with("quickgelu2"); }), {"expected one of linear, relu"});
}

TEST(Network, AnchorsThatNumLeavesOutAreReported) {
  const Network network = parse(kNet + "[conv]\nfilters=6\n[yolo]\nclasses=1\nnum=1\nanchors=1,1, 2,2\n");
  expect_phrases(join(network.warnings, ""), {"anchors has 4 numbers", "num=1", "only the first 2"});
}

TEST(Network, ErrorsSayWhereWhatAndWhatWasExpected) {
  const std::string head = "[conv]\nfilters=6\n[yolo]\nclasses=1\nanchors=1,1\n";
  const std::vector<std::pair<std::string, Phrases>> cases{
      {messy("cfg/filters-mismatch.cfg"), {"a.cfg:66:", "filters=255", "classes=2 on line 75", "filters=21"}},
      {messy("cfg/size-not-multiple.cfg"), {"a.cfg:4:", "width=72", "width 64 or 80"}},
      {messy("cfg/typo-section.cfg"), {"a.cfg:51:", "upsampel", "[upsample]"}},
      {messy("cfg/typo-activation.cfg"), {"a.cfg:25:", "leeky", "leaky"}},
      {messy("cfg/web-page.cfg"), {"HTML"}},
      {messy("weights/clean.weights"), {"is a weights file", "not a cfg file"}},
      {messy("images/clean.png"), {"is an image"}},
      {messy("data/clean.data"), {"a.cfg:1:", ".data file"}},
      {"", {"is empty"}},
      {"# nothing\n", {"expected [net]"}},
      {"[conv]\n", {"a.cfg:1:", "expected [net] first"}},
      {kNet, {"no layers"}},
      {kNet + "[net]\n", {"a.cfg:5:", "second [net]"}},
      {"[net]\nwidht=8\nheight=8\nchannels=1\n[max]\n", {"has no width", "a.cfg:2:", "widht"}},
      {"[net]\nwidth=99999\nheight=99999\nchannels=3\n[max]\n", {"a.cfg:2:", "limit"}},
      {kNet + "[lstm]\n", {"a.cfg:5:", "[lstm]", "not supported"}},
      {kNet + "[conv]\ncoordconv=1\n", {"a.cfg:6:", "not supported"}},
      {kNet + "[conv]\nfilters=0\n", {"a.cfg:6:", "filters=0", "at least 1"}},
      {kNet + "[conv]\nfilters=99999999999\n", {"a.cfg:6:", "99999999999"}},
      {kNet + "[conv]\nfilters=3\ngroups=3\n", {"a.cfg:5:", "groups=3", "4 input channels"}},
      {kNet + "[conv]\nsize=3\ndilation=2\n", {"a.cfg:7:", "pad=1"}},
      {kNet + "[conv]\n[conv]\nshare_index=0\n", {"a.cfg:7:", "layer 0 (line 5)"}},
      {kNet + "[max]\n[conv]\nshare_index=0\n", {"a.cfg:7:", "expected a convolution"}},
      {kNet + "[max]\n[route]\nlayers=1\n", {"a.cfg:7:", "layer 1", "layers 0 to 0"}},
      {kNet + "[max]\n[route]\nlayers=-1\ngroups=3\n", {"a.cfg:8:", "4 channels"}},
      {kNet + "[max]\n[shortcut]\n", {"a.cfg:6:", "from="}},
      {kNet + "[max]\n[avg]\n[sam]\nfrom=0\n", {"a.cfg:7:", "4x1x1", "4x8x8"}},
      {kNet + "[upsample]\nscale=nan\n", {"a.cfg:6:", "nan"}},
      {kNet + "[activation]\nactivation=normalize_channels\n", {"a.cfg:6:", "only in [convolutional]"}},
      {kNet + "[softmax]\ntree=absent.tree\n", {"a.cfg:6:", "absent.tree"}},
      {kNet + head + "mask=1\n", {"a.cfg:10:", "anchor 1", "num=1"}},
      {kNet + head + "[conv]\nfilters=7\n[yolo]\nclasses=2\n", {"classes=2 on line 13", "classes=1 on line 8"}},
  };
  for (const auto& test : cases) expect_phrases(message_of<InputError>([&] { parse(test.first); }), test.second);
}

TEST(Network, WarningsNameTheLineAndWhatIsInUse) {
  const std::vector<std::pair<std::string, Phrases>> cases{
      {messy("cfg/typo-key.cfg"), {"a.cfg:12:", "learning_rte", "learning_rate", "0.001"}},
      {messy("cfg/both-batch-blocks.cfg"), {"batch=16 on line 6", "batch=1 on line 3"}},
      {"my model\n" + kNet + "[max]\n", {"a.cfg:1:", "my model"}},
      {kNet + "[conv]\nactivaton=leaky\n", {"a.cfg:6:", "activation?", "logistic"}},
      {kNet + "[conv]\nfilters 3\n", {"a.cfg:6:", "key=value"}},
      {kNet + "[conv]\nfilters=8O\n", {"a.cfg:6:", "\"8O\"", "read as 8"}},
      {kNet + "[conv]\nfilters=1.000\n", {"a.cfg:6:", "\"1.000\"", "read as 1"}},
      {kNet + "[conv]\npad=true\n", {"a.cfg:6:", "\"true\"", "read as 0"}},
      {kNet + "[upsample]\nscale=1,5\n", {"a.cfg:6:", "\"1,5\"", "read as 1"}},
      {kNet + "[max]\n[route]\nlayers=-1,\n", {"a.cfg:7:", "read as 0"}},
      {kNet + "[conv]\ndontload=1\n", {"a.cfg:6:", "untrained"}},
      {kNet + "[conv]\nfilters=6\n[yolo]\nclasses=1\nanchors=1\n", {"a.cfg:9:", "needs 2"}},
      {kNet + "[conv]\nfilters=6\nstride=3\n[yolo]\nclasses=1\nanchors=1,1\n", {"a.cfg:2:", "stride, 3"}},
  };
  for (const auto& [text, phrases] : cases) expect_phrases(join(parse(text).warnings, "\n"), phrases);
}

TEST(Network, TakesAnotherSizeOrNamesTheNearestThatWork) {
  const std::string clean = messy("cfg/clean.cfg");
  EXPECT_EQ(parse(clean, Size{128, 32}).layers.back().output, (Shape{21, 4, 16}));
  expect_phrases(message_of<InputError>([&] { parse(clean, Size{100, 40}); }),
                 {"100x40", "width 96 or 112", "height 32 or 48"});
  EXPECT_EQ(parse("[net]\ninputs=10\n[connected]\noutput=3\n").classes, 3);
}

TEST(Network, ReadsWhatDetectionNeeds) {
  const std::string head = kNet + "[conv]\nfilters=12\n[yolo]\nclasses=1\nnum=3\nanchors=1,2,3,4,5,6\nmask=2,0\n";
  const Network network = parse(head);
  EXPECT_THAT(network.graph.read(network.graph.nodes.back().parameters[0]), ElementsAre(5, 6, 1, 2));
  EXPECT_EQ(network.nms_distance_power, 0);
  EXPECT_EQ(parse(head + "nms_kind=greedynms\nbeta_nms=0.9\n").nms_distance_power, 0.6F);
  EXPECT_EQ(parse(head + "nms_kind=diounms\nbeta_nms=0.9\n").nms_distance_power, 0.9F);
  EXPECT_FALSE(network.letterbox);
  EXPECT_TRUE(parse(messy("cfg/letter-box.cfg")).letterbox);
}

TEST(Network, BinaryOutputDropsTheActivationUnlessTheLayerIsJoined) {
  const std::string binary = kNet + "[conv]\nxnor=1\nbin_output=1\nactivation=leaky\n[max]\n";
  EXPECT_EQ(operations(parse(binary)), "sign, convolution, pool");
  EXPECT_EQ(operations(parse(binary + "[route]\nlayers=-2\n")), "sign, convolution, activation, pool");
}

TEST(Network, ReadsATreeBesideTheCfg) {
  const test::TemporaryFolder folder;
  const fs::path cfg = folder.write("a.cfg", "[net]\ninputs=3\n[softmax]\ntree=data/my classes.tree\n");
  folder.write("my classes.tree", "animal -1\r\ncat 0\r\ndog 0\r\n");
  EXPECT_THAT(read_network(InputFile::open(cfg)).class_tree, ElementsAre(-1, 0, 1, 0, 1, 2, 0, 1, 2));
  folder.write("my classes.tree", "animal -1\ncat 1\ndog 0\n");
  EXPECT_THAT(message_of<InputError>([&] { read_network(InputFile::open(cfg)); }), HasSubstr("classes.tree:2:"));
}

TEST(Network, DamagedCfgsLoadOrAreRefusedByName) {
  const Phrases values{"0", "-1", "1", "2", "3", "7", "-3", "16384", "1000000000", "-1000000000", "x", "0,0"};
  std::mt19937 random(1);
  std::vector<fs::path> folders(fs::directory_iterator(data_path("layers")), {});
  std::ranges::sort(folders);
  for (const fs::path& folder : folders) {
    if (!fs::exists(folder / "model.cfg")) continue;
    const std::string original = read_text(folder / "model.cfg");
    for (int round = 0; round < 12; ++round) {
      std::string text = original;
      const std::size_t at = text.find('=', random() % text.rfind('=')) + 1;
      text.replace(at, text.find('\n', at) - at, values[random() % values.size()]);
      try {
        EXPECT_FALSE(parse(text).graph.outputs.empty()) << text;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::StartsWith("a.cfg:")) << text;
      }
    }
  }
}

TEST(Weights, ErrorsSayWhatTheFileReallyIs) {
  const std::string clean = messy("weights/clean.weights");
  const std::size_t bytes_per_class = 3 * (16 + 1) * sizeof(float);
  const std::vector<std::pair<std::string, Phrases>> cases{
      {messy("weights/empty.weights"), {"is empty", "41416"}},
      {messy("weights/cut-short.weights"), {"30001", "41416", "ends in layer 6"}},
      {messy("weights/too-long.weights"), {"41620", "41416", "another model"}},
      {messy("weights/backbone.conv.3"), {"backbone", "layers 0 to 2"}},
      {messy("weights/lfs-pointer.weights"), {"Git LFS", "130 bytes"}},
      {messy("weights/web-page.weights"), {"HTML"}},
      {messy("weights/nan.weights"), {"layer 0", "NaN"}},
      {messy("cfg/clean.cfg"), {"is a cfg file"}},
      {clean.substr(0, 3), {"before layer 0"}},
      {clean.substr(0, 20), {"before layer 0"}},
      {clean + std::string(78 * bytes_per_class, '\0'), {"classes=80"}},
  };
  for (const auto& test : cases) {
    const std::string message = message_of<InputError>([&] {
      Network network = parse(messy("cfg/clean.cfg"));
      attach_weights(network, in_memory("a.weights", test.first));
      read_parameters(network);
    });
    EXPECT_THAT(message, testing::StartsWith("a.weights: "));
    expect_phrases(message, test.second);
  }
}

TEST(Weights, TheHeadersOfPyTorchPortsAreRead) {
  const auto values_of = [](const std::string& bytes) {
    Network network = parse(messy("cfg/clean.cfg"));
    attach_weights(network, in_memory("w", bytes));
    EXPECT_THAT(network.warnings, IsEmpty());
    return read_parameters(network);
  };
  const std::string clean = messy("weights/clean.weights");
  const std::string five_numbers = std::string(12, '\0') + clean.substr(12);
  EXPECT_EQ(values_of(five_numbers), values_of(clean));
  EXPECT_EQ(values_of(clean.substr(0, 16) + clean.substr(20)), values_of(clean));
  // Four bytes short is not the shorter header.
  expect_phrases(message_of<InputError>([&] { values_of(clean.substr(0, clean.size() - 4)); }), {"cut short"});

  const Network network = parse(messy("cfg/clean.cfg"));
  const std::string backbone = five_numbers.substr(0, messy("weights/backbone.conv.3").size());
  EXPECT_EQ(inspect_starting_weights(network, in_memory("w", backbone)).layers, 3);
  const std::string more_classes = five_numbers + std::string(3 * (16 + 1) * sizeof(float), '\0');
  EXPECT_EQ(inspect_starting_weights(network, in_memory("w", more_classes)).other_classes, 3);
}

TEST(Weights, ZerosFromAnInterruptedDownloadAreNoticed) {
  const std::string clean = messy("weights/clean.weights");
  const auto said = [&](std::size_t first, std::size_t end) {
    const std::string bytes = std::string(clean).replace(first, end - first, end - first, '\0');
    Network network = parse(messy("cfg/clean.cfg"));
    try {
      attach_weights(network, in_memory("w", bytes));
      return "warning: " + join(network.warnings, "");
    } catch (const InputError& error) {
      EXPECT_THROW(inspect_starting_weights(network, in_memory("w", bytes)), InputError);
      return std::string("error: ") + error.what();
    }
  };
  expect_phrases(said(20000, clean.size()), {"error: w: ", "only zeros", "interrupted"});
  expect_phrases(said(4096, 20000), {"error: w: ", "only zeros"});
  expect_phrases(said(clean.size() - 1000, clean.size()), {"error: w: layer 7 ends in 250 zeros"});
  expect_phrases(said(clean.size() - 128, clean.size()), {"warning: w: layer 7 ends in 32 zeros", "pruned"});
  EXPECT_EQ(said(clean.size() - 8, clean.size()), "warning: ");
}

TEST(Weights, AWrongSizeComesWithTheCfgsWarnings) {
  Network network = parse(replace_all(messy("cfg/clean.cfg"), "filters=8", "filter=8"));
  expect_phrases(
      message_of<InputError>([&] { attach_weights(network, in_memory("w", messy("weights/clean.weights"))); }),
      {"41416", "a.cfg:21:", "filters?"});
}

TEST(Weights, TheFirstBadLayerIsNamedWhicheverIsReadFirst) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const auto& [variance, phrase] : {std::pair{-1.F, "negative"}, std::pair{kInfinity, "infinite"}}) {
    Network network = parse("[net]\ninputs=1\n[batchnorm]\n[conv]\n");
    const std::string bytes = weights_file({0, 1, 0, variance, 0, kInfinity});
    attach_weights(network, in_memory("w", bytes));
    expect_phrases(message_of<InputError>([&] { network.graph.read(network.arrays.back().parameter); }),
                   {"layer 0", "variances", phrase});
  }
}

TEST(Weights, FlippedKernelsAreReadByRows) {
  Network network = parse("[net]\ninputs=2\n[conv]\nfilters=3\nflipped=1\n");
  const std::string bytes = weights_file({0, 0, 0, 1, 2, 3, 4, 5, 6});
  attach_weights(network, in_memory("w", bytes));
  std::vector<float> rows(4);
  network.graph.read(network.graph.nodes[0].parameters[0], 1, rows);
  EXPECT_THAT(rows, ElementsAre(2, 5, 3, 6));
}

TEST(Weights, ArraysThatAreNotLoadedTakeNoRoom) {
  Network network = parse("[net]\ninputs=1\n[conv]\ndontload=1\n[conv]\nbatch_normalize=1\ndontloadscales=1\n");
  const std::string bytes = weights_file({7, 8});
  attach_weights(network, in_memory("w", bytes));
  std::vector<float> values;
  for (const Node& node : network.graph.nodes) {
    for (const ParameterId id : node.parameters) values.push_back(network.graph.read(id).at(0));
  }
  EXPECT_THAT(values, ElementsAre(0, 0, 8, 1, 7, 0, 0));
  EXPECT_EQ(network.warnings.size(), 2);
}

TEST(Weights, SeededValuesAreThoseThatOutputsWereRecordedWith) {
  Network network = parse(kNet + "[conv]\nfilters=3\n");
  attach_seeded_weights(network, 1);
  EXPECT_THAT(
      network.graph.read(network.arrays[0].parameter),
      ElementsAre(FloatNear(0.09919188F, 1e-8F), FloatNear(-0.09397789F, 1e-8F), FloatNear(0.02632822F, 1e-8F)));
  const ParameterId kernel = network.arrays[1].parameter;
  const std::vector<float> whole = network.graph.read(kernel);
  std::vector<float> last_row(4);
  network.graph.read(kernel, 2, last_row);
  EXPECT_EQ(last_row, std::vector(whole.begin() + 8, whole.end()));
  EXPECT_THAT(seeded_input({1, 1, 4}, 1).values, ElementsAre(87 / 255.F, 78 / 255.F, 70 / 255.F, 58 / 255.F));
}

}  // namespace
}  // namespace nightglass
