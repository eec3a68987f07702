// Text, the files of a model and .npy files.

#include <gmock/gmock.h>

#include "formats/model_files.h"
#include "formats/paths.h"
#include "formats/text.h"
#include "formats/weights.h"
#include "nightglass/system.h"
#include "support/files.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::data_path;
using test::message_of;
using test::TemporaryFolder;
using test::WorkingFolder;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

constexpr const char* kTwoClasses = "[net]\ninputs=2\n[softmax]\n";

struct Named {
  Strings names;
  std::string warnings;
};

Named names_of(const fs::path& model, const fs::path& names = {}) {
  const ModelFiles files = find_model(model, {}, names);
  Network network = read_network(files.cfg.file);
  return {class_names(files, network).names, join(network.warnings, "\n")};
}

InputFile in_memory(const std::string& bytes) {
  return InputFile::from_memory("a", std::as_bytes(std::span(bytes)));
}

Strings lines_of(const std::string& bytes) {
  Strings lines;
  for_each_line(in_memory(bytes), "text", [&](const TextLine& line) { lines.emplace_back(line.text); });
  return lines;
}

TEST(Text, EveryEncodingAndLineEndGivesTheSameLines) {
  for (const std::string& bytes :
       {"é€\nb"s, "\uFEFFé€ \r\n\tb\u00A0\r\n"s, "é€\rb\r"s, "é€\r\r\nb\r\r\n\x1A"s, "\xE9\x80\nb\n"s,
        "\xFF\xFE\xE9\0\xAC\x20\n\0b\0"s, "\xFE\xFF\0\xE9\x20\xAC\0\n\0b"s}) {
    EXPECT_THAT(lines_of(bytes), ElementsAre("é€", "b"));
  }
  EXPECT_THAT(lines_of("\xFF\xFE\x3D\xD8\x15\xDC"), ElementsAre("\U0001F415"));
}

TEST(Text, WhatIsAmbiguousOrDamagedIsNamed) {
  for (const auto& test :
       std::vector<std::pair<std::string, std::string>>{{std::string(80, '\0'), "80 bytes of zeros"},
                                                        {"a.jpg\nb.jpg\n" + std::string(5, '\0'), "5 bytes of zeros"},
                                                        {"a\0\n\0b\0"s, "UTF-16 without a byte-order mark"},
                                                        {"\0a\0\n\0b"s, "UTF-16 without a byte-order mark"},
                                                        {"a\n\xFF\xFE"
                                                         "b\0\n\0"s,
                                                         "save it as UTF-8"},
                                                        {"\xFF\xFE\0\0a\0\0\0b\0\0\0"s, "UTF-32"},
                                                        {"\xFF\xFE\x3D\xD8", "starts as UTF-16, and is cut short"},
                                                        {"\xFF\xFE"
                                                         "a\0b"s,
                                                         "starts as UTF-16, and is cut short"}}) {
    EXPECT_THAT(message_of<InputError>([&] { lines_of(test.first); }), HasSubstr(test.second));
  }
}

TEST(FileTypes, OtherFrameworksModelsAndArchivesAreNamed) {
  const std::string zip = "PK\3\4" + std::string(26, '\0');
  struct Case {
    std::string name, start, said;
  };
  for (const Case& test : std::vector<Case>{{"a", zip + "best/data.pkl", "PyTorch"},
                                            {"a", "\x80\x02\x8a\x0a\x6c\xfc", "PyTorch"},
                                            {"a", "\x80\x04\x95", "pickle"},
                                            {"a", "\x08\x07\x12\x07pytorch", "ONNX"},
                                            {"a", "\x20\x01\0\0\0\0\0\0{\"a\":"s, "safetensors"},
                                            {"a", zip + "metadata.json{\"keras_version\"", "Keras"},
                                            {"a", "\x1c\0\0\0TFL3"s, "TensorFlow Lite"},
                                            {"a", "ftrt\0\0\0\0"s, "TensorRT"},
                                            {"a", "<?xml version=\"1.0\"?>\n<net name=", "OpenVINO"},
                                            {"a", "7767517\n75 83\n", "ncnn"},
                                            {"a", "a.cfg" + std::string(252, '\0') + "ustar", "tar archive"},
                                            {"a", zip + "a.cfg", "zip archive"},
                                            {"a.pb", "\n\x10\n\x05input", "TensorFlow model"},
                                            {"a.caffemodel", "\n\x04VOC", "Caffe"},
                                            {"yolov5s.yaml", "nc: 80\nbackbone:\n  [[-1, 1, Conv, [64]],\n", "YAML"}}) {
    const TemporaryFolder folder;
    // Longer than the network needs, which training would take for another model's weights.
    const InputFile file = InputFile::open(folder.write(test.name, test.start + std::string(100, ' ')));
    const Network network = read_network(in_memory("[net]\ninputs=1\n[conv]\n"));
    EXPECT_THAT(message_of<InputError>([&] { read_cfg(file); }), HasSubstr(test.said));
    EXPECT_THAT(message_of<InputError>([&] { inspect_starting_weights(network, file); }), HasSubstr(test.said));
  }
  const TemporaryFolder folder;
  folder.write("best.pt", "");
  EXPECT_THAT(message_of<InputError>([&] { find_model(folder.path(), {}, {}); }), HasSubstr("best.pt is a PyTorch"));
  EXPECT_THAT(find_model(folder.write("a.cfg", kTwoClasses), {}, {}).missing_weights,
              HasSubstr("best.pt is a PyTorch"));
}

TEST(Paths, LoseWhatShellsAndFileManagersAdd) {
  for (const char* written :
       {R"(/a b/(c).jpg)", R"('/a b/(c).jpg')", R"(“\a b\(c).jpg”)", R"(/a\ b/\(c\).jpg)", "file:///a%20b/%28c).jpg"}) {
    EXPECT_EQ(plain_path(written), "/a b/(c).jpg") << written;
  }
  EXPECT_EQ(plain_path("100%25/~/a.jpg"), "100%25/~/a.jpg");
  EXPECT_EQ(plain_path("~/a.jpg"), os::environment("HOME").value_or("~") + "/a.jpg");
}

TEST(Paths, IgnoreCaseOnlyIfNothingElseFitsAndOneFileDoes) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  for (const char* name : {"Set/a.JPG", "sub/set/a.jpg", "Set/bb.jpg", "Set/BB.jpg"}) folder.write(name, "");
  const auto found = [](std::vector<fs::path> places) { return first_existing(places); };
  EXPECT_EQ(found({"set/a.jpg"}), "Set/a.JPG");
  EXPECT_EQ(found({"set/a.jpg", "sub/set/a.jpg"}), "sub/set/a.jpg");
  EXPECT_EQ(found({"set/Bb.jpg"}), "set/Bb.jpg");
}

TEST(FindModel, TheDemoIsBuiltInUnlessAModelHasItsName) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  folder.write("demo/notes.txt", "");
  EXPECT_TRUE(find_model("demo", {}, {}).cfg.path.empty());
  EXPECT_TRUE(find_model("demo", {}, {}).weights);
  EXPECT_THAT(names_of("demo").warnings, IsEmpty());
  folder.write("demo/a.cfg", kTwoClasses);
  EXPECT_EQ(find_model("demo", {}, {}).cfg.path, "demo/a.cfg");
}

TEST(FindModel, FindsWeightsBesideTheCfg) {
  const std::vector<std::pair<Strings, std::string>> cases{
      {{"cfg/a.weights", "cfg/a_best.weights"}, "cfg/a.weights"},
      {{"cfg/a.WEIGHTS", "cfg/b.weights"}, "cfg/a.WEIGHTS"},
      {{"cfg/a_last.weights", "cfg/backup/a_best.weights"}, "cfg/backup/a_best.weights"},
      {{"backup/a_final.weights"}, "backup/a_final.weights"},
      {{"cfg/b.weights", "cfg/._b.weights"}, "cfg/b.weights"},
      {{"cfg/b.weights", "cfg/b.cfg"}, ""},
      {{"cfg/b.weights", "cfg/c.weights"}, ""},
  };
  for (const auto& [present, expected] : cases) {
    const TemporaryFolder folder;
    for (const std::string& name : present) folder.write(name, "");
    const ModelFiles files = find_model(folder.write("cfg/a.cfg", kTwoClasses), {}, {});
    EXPECT_EQ(files.weights ? files.weights->path.lexically_relative(folder.path()) : "", expected);
    EXPECT_EQ(files.warnings.size(), present.back().ends_with("_best.weights") ? 1 : 0);
    if (expected.empty()) {
      EXPECT_THAT(files.missing_weights, AllOf(HasSubstr("a.weights"), HasSubstr("b.weights")));
    }
  }
}

TEST(FindModel, SaysWhichWeightsRunWhereTrainingHasLeftOthers) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  folder.write("models/net.v2.cfg", kTwoClasses);
  folder.write("models/backup/net_best.weights", "");
  EXPECT_THAT(find_model("models", {}, {}).missing_weights, HasSubstr("may be one of models/backup/net_best.weights"));

  for (const char* old : {"models/net.v2.weights", "models/backup/net_best.weights"}) {
    fs::last_write_time(folder.write(old, ""), fs::file_time_type::clock::now() - std::chrono::hours(24));
  }
  folder.write("backup/net.v2_best.weights", "");
  EXPECT_THAT(find_model("models", {}, {}).warnings,
              ElementsAre(AllOf(HasSubstr("using models/net.v2.weights and not"),
                                HasSubstr("The newest is backup/net.v2_best.weights"))));
  EXPECT_THAT(find_model("models", "models/net.v2.weights", {}).warnings, IsEmpty());
}

TEST(FindModel, NamesTheModelAndRefusesToChooseBetweenCfgs) {
  const TemporaryFolder folder;
  EXPECT_EQ(find_model(folder.write("birds/model.cfg", kTwoClasses), {}, {}).name, "birds");
  EXPECT_EQ(find_model(folder.write("fish/tiny.cfg", kTwoClasses), {}, {}).name, "tiny");
  EXPECT_EQ(find_model(folder.path() / "fish/", {}, {}).name, "fish");
  folder.write("fish/large.cfg", kTwoClasses);
  const auto problem = [&](const char* model) {
    return message_of<InputError>([&] { find_model(folder.path() / model, {}, {}); });
  };
  EXPECT_THAT(problem("fish"), AllOf(HasSubstr("large.cfg"), HasSubstr("tiny.cfg")));
  EXPECT_THAT(problem("."), HasSubstr("without a .cfg"));
  EXPECT_THAT(problem("absent"), HasSubstr("no such file or folder"));
  EXPECT_THAT(problem("absent.cfg"), HasSubstr("absent.cfg: cannot be read"));
}

TEST(ClassNames, MessyFilesGiveTheCleanNames) {
  const fs::path cfg = data_path("messy/cfg/clean.cfg");
  for (const char* name : {"clean", "bom-crlf", "no-final-newline", "blank-lines-at-end"}) {
    const Named named = names_of(cfg, data_path("messy/names/"s + name + ".names"));
    EXPECT_THAT(named.names, ElementsAre("red square", "blue disc"));
    EXPECT_THAT(named.warnings, IsEmpty());
  }
  EXPECT_EQ(names_of(cfg, data_path("messy/names/non-ascii.names")).names[0], "kırmızı kare");
  EXPECT_THAT(message_of<InputError>([&] { names_of(cfg, data_path("messy/names/too-few.names")); }),
              AllOf(HasSubstr("too-few.names: has 1 name"), HasSubstr("clean.cfg has 2 classes")));
}

TEST(ClassNames, AGuessCountsOnlyIfItFitsAndHasNoRival) {
  struct Case {
    std::vector<std::pair<const char*, const char*>> files;
    Strings names;
    const char* warning;
  };
  const std::vector<Case> cases{
      {{}, {"0", "1"}, ""},
      {{{"names.txt", "x\ny\n"}, {"a.txt", "notes\n"}}, {"x", "y"}, ""},
      {{{"b.names", "x\ny\n"}, {"c.names", "p\nq\nr\n"}}, {"x", "y"}, ""},
      {{{"b.names", "x\ny\n"}, {"c.names", "p\nq\n"}}, {"0", "1"}, "c.names"},
      {{{"classes.txt", "x\n"}}, {"0", "1"}, "has 1 name"},
      {{{"a.names", "x\ny\nz\n"}}, {"x", "y"}, "has 3 names"},
      {{{"a.names", "x\n\ny\n"}}, {"x", "y"}, "blank lines"},
      {{{"a.names", "# shapes\nName\nx\ny\n"}}, {"x", "y"}, "all before \"x\" is skipped"},
      {{{"a.names", "__ignore__\n_background_\nx\ny\n"}}, {"x", "y"}, "skipped"},
      {{{"a.names", "background\ny\n"}}, {"background", "y"}, ""},
      {{{"a.names", "[\n]\n"}}, {"[", "]"}, ""},
      {{{"a.names", ",\n;\n"}}, {",", ";"}, ""},
      {{{"a.names", "\"x\"\ny,\n"}}, {"\"x\"", "y,"}, ""},
      {{{"a.names", "x\ncaf\xE9\n"}}, {"x", "café"}, "a.names:2: is not UTF-8"},
      {{{"_darknet.labels", "x\ny"}}, {"x", "y"}, ""},
      {{{"labels.txt", "[\"x\",\n\"y\"]"}}, {"0", "1"}, "JSON"},
      {{{"labels.txt", "item {\n}"}}, {"0", "1"}, "label map"},
      {{{"a.names", "\ny\n"}}, {"0", "y"}, ""},
  };
  for (const Case& test : cases) {
    const TemporaryFolder folder;
    for (const auto& [name, text] : test.files) folder.write(name, text);
    const Named named = names_of(folder.write("a.cfg", kTwoClasses));
    EXPECT_EQ(named.names, test.names);
    EXPECT_THAT(named.warnings, HasSubstr(test.warning));
    EXPECT_EQ(named.warnings.empty(), *test.warning == '\0');
  }
}

std::string npy(const std::string& type, const std::string& order, const std::string& shape, const std::string& values,
                char version = 1) {
  const std::string header = "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0') +
         header + values;
}

TEST(Npy, WritesTheBytesThatNumpyDoes) {
  const TemporaryFolder folder;
  const fs::path original = data_path("layers/avgpool/input.npy");
  Tensor::read(original).write(folder.path() / "a.npy");
  EXPECT_EQ(test::read_text(folder.path() / "a.npy"), test::read_text(original));
  for (const Tensor& tensor : {Tensor{{}, {1}}, Tensor{{2}, {1, 2}}, Tensor{{0, 3}, {}}}) {
    tensor.write(folder.path() / "a.npy");
    EXPECT_EQ(Tensor::read(folder.path() / "a.npy").shape, tensor.shape);
    EXPECT_EQ(Tensor::read(folder.path() / "a.npy").values, tensor.values);
  }
  EXPECT_THROW(Tensor({{3}, {1}}).write(folder.path() / "b.npy"), ArgumentError);
  EXPECT_THROW((void)TensorView(Tensor{{-1, -1}, {1}}), ArgumentError);
}

TEST(Npy, ReadsEveryKindOfFloat) {
  const std::vector<std::pair<std::string, std::vector<float>>> cases{
      {npy(">f4", "False", "(1,)", "\x3F\xC0\0\0"s), {1.5}},
      {npy("<f8", "False", "(1,)", "\0\0\0\0\0\0\xF8\xBF"s, 2), {-1.5}},
      {npy("<f2", "False", "(2,)", "\0\xBE\1\0"s, 3), {-1.5, 0x1p-24}},
      {npy(">f2", "True", "(2, 3)", "\x3C\0\x44\0\x40\0\x45\0\x42\0\x46\0"s), {1, 2, 3, 4, 5, 6}},
  };
  const TemporaryFolder folder;
  for (const auto& [bytes, values] : cases) EXPECT_EQ(Tensor::read(folder.write("a.npy", bytes)).values, values);
}

TEST(Npy, SaysWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"1,2,3\n4,5,6\n", "not a NumPy"},
      {"PK\3\4 arr_0.npy", "savez"},
      {npy("|u1", "False", "(1,)", "a"), "\"|u1\"; expected float32"},
      {npy("<f4", "False", "(1,)", "abcd", 4), "version 4"},
      {npy("<f4", "False", "(2,)", "abcd"), "cut short"},
      {npy("<f4", "False", "(2,)", "").substr(0, 30), "cut short"},
      {npy("<f4", "False", "(99999999, 99999)", ""), "cut short"},
      {npy("<f4", "False", "(4294967296, 4294967296)", ""), "header"},
      {npy("<f4", "False", "(-1,)", ""), "header"},
  };
  const TemporaryFolder folder;
  for (const auto& test : cases) {
    EXPECT_THAT(message_of<InputError>([&] { Tensor::read(folder.write("a.npy", test.first)); }),
                AllOf(HasSubstr("a.npy: "), HasSubstr(test.second)));
  }
}

}  // namespace
}  // namespace nightglass
