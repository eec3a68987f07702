#include "dataset/dataset.h"

#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "detect/suppress.h"
#include "eval/annotations.h"
#include "eval/average_precision.h"
#include "formats/text.h"
#include "pipeline/ordered_loop.h"
#include "support/files.h"

namespace nightglass {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct ReadLabels {
  std::vector<Truth> truths;
  std::string problems{};
};

ReadLabels labels_of(std::string_view text) {
  const test::TemporaryFolder folder;
  Problems problems;
  ReadLabels result{read_labels(folder.write("a.txt", text), 2, problems)};
  for (const Problem& problem : problems.sorted()) result.problems += problem.text();
  return result;
}

TEST(Labels, PlainFormsReadAlike) {
  for (const char* text :
       {"1 0.5 0.25 0.125 0.75", "1,0.5,0.25,0.125,0.75,\r", "1, 0.5, 0.25, 0.125, 0.75", "1;0,5;0,25;0,125;0,75",
        "1 0,5 0,25 0,125 0,75", "1.0e0\t5e-1\t.25\t+0.125\t0.75", R"("1"," 0.5","0.25","0.125","0.75")",
        "# boxes\n\n1 0.5 0.25 0.125 0.75 # a disc", "class x y w h\n1 0.5 0.25 0.125 0.75",
        "[1, 0.5, 0.25, 0.125, 0.75]", "1\u30000.5\uFF0C0.25\uFF0C0.125\uFF0C0.75",
        "sep=,\nclass_id,x_center,cy,Width,<height>\n1,0.5,0.25,0.125,0.75"}) {
    const auto [truths, problems] = labels_of(text);
    EXPECT_EQ(problems, "") << text;
    ASSERT_EQ(truths.size(), 1) << text;
    const auto& [class_id, box] = truths[0];
    EXPECT_EQ(class_id, 1);
    EXPECT_THAT((std::array{box.x, box.y, box.width, box.height}), ElementsAre(0.5, 0.25, 0.125, 0.75)) << text;
  }
}

TEST(Labels, WrongLinesAreNamedAndGiveNoBox) {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"\n-1 0.5 0.5 0.1 0.1", "a.txt:2: found class -1; expected a whole number from 0 to 1"},
           {"0.5 0.5 0.1 0.1 1", "found class 0.5"},
           {"dog 0.5 0.5 0.1 0.1", "class is \"dog\""},
           {"class xmin ymin w h", "the centre's x and y"},
           {"class x y h w", "the centre's x and y"},
           {"0 nan 0.5 0.1 0.1", "x is \"nan\""},
           {"#DIV/0!,0.5,0.5,0.1,0.1", "class is \"#DIV/0!\""},
           {"0 0.5 0.5 0.1", "found 4 fields"},
           {"0 .1 .1 .2 .1 .2 .2 .1 .2", "outline"},
           {"0 0.5 0.5 0.1 40", "height is 40; expected 0 to 1"},
           {"0 0.5 0.5 -0.1 0.1", "error: boxes of negative size"},
           {"0 1.2 0.5 0.1 0.1", "warning: boxes wholly outside"},
           {"<!DOCTYPE html>", "error: label files that cannot be read"}}) {
    const auto [truths, problems] = labels_of(text);
    EXPECT_THAT(truths, IsEmpty()) << text;
    EXPECT_THAT(problems, HasSubstr(message));
  }
}

TEST(Labels, AreSoughtBesideTheImageAndThenFromTheNearestFolder) {
  EXPECT_THAT(
      label_places("/images/set/JPEGImages/a.b.JPG"),
      ElementsAre("/images/set/JPEGImages/a.b.txt", "/images/set/labels/a.b.txt", "/labels/set/JPEGImages/a.b.txt"));
  EXPECT_THAT(label_places("/my_images/images.png"), ElementsAre("/my_images/images.txt"));
}

TEST(Labels, AClassifierTakesTheClassFromThePath) {
  const std::vector<std::string> labels{"cat", "catfish", "dog"};
  EXPECT_THAT(classes_in_path("train/1_dog.png", labels), ElementsAre(2));
  EXPECT_THAT(classes_in_path("train/1_catfish.png", labels), ElementsAre(1));
  EXPECT_THAT(classes_in_path("cats_and_dogs\\dog\\1.png", labels), ElementsAre(2));
  EXPECT_THAT(classes_in_path("cat_with_catfish.png", labels), ElementsAre(0, 1));
  for (const char* path : {"cats/1.png", "cat12.png", "a/BigCat/cat.1.png"}) {
    EXPECT_THAT(classes_in_path(path, labels), ElementsAre(0)) << path;
  }
  for (const char* path : {"bird.png", "vacation/bird/1.png", "cattle/1.png", "hotdog.png"}) {
    EXPECT_THAT(classes_in_path(path, labels), IsEmpty()) << path;
  }
  EXPECT_THAT(classes_in_path("c12/a.png", std::vector<std::string>{"c1", "c2"}), IsEmpty());
  EXPECT_THAT(classes_in_path("a_hot dog.png", std::vector<std::string>{"dog", "hot dog"}), ElementsAre(1));
}

TEST(Annotations, TellNamesakesApartByTheirFolders) {
  const Annotations annotations{"a.json", {{"left/1.jpg"}, {"right/1.jpg"}, {"2.jpg"}}};
  Split dataset{.examples = {{"/set/right/1.jpg"}, {"left/1.jpg"}, {"set/2.jpg"}, {"other/1.jpg"}}};
  Problems problems;
  EXPECT_THAT(join_annotations(dataset, annotations, problems), ElementsAre(1, 0, 2));
  EXPECT_THAT(problems.sorted().at(0).text(), HasSubstr("other/1.jpg: a.json has 2 images of that file_name"));
}

TEST(Annotations, DoNotGiveOneImagesBoxesToItsNamesake) {
  Problems problems;
  join_annotations({.examples = {{"left/1.jpg"}, {"right/1.jpg"}}}, {"a.json", {{"left/1.jpg"}}}, problems);
  EXPECT_THAT(problems.sorted().at(0).text(), HasSubstr("left/1.jpg and right/1.jpg are both left/1.jpg in a.json"));
}

TEST(Annotations, CategoriesAreMatchedByNameAndElseByOrder) {
  struct Case {
    std::vector<std::string> categories;  // each has a box, but for one in brackets
    std::vector<int> classes;             // of the boxes
    std::string said;
  };
  for (const Case& test : std::vector<Case>{
           {{"dog", "Potted_Plant"}, {1, 0}, ""},
           {{"(things)", "potted plant", "dog"}, {0, 1}, ""},
           {{"(dog)", "dog", "potted plant"}, {1, 0}, ""},
           {{"dog"}, {1}, ""},
           {{"", ""}, {0, 1}, ""},
           {{"(Dinge)", "Pflanze", "Hund"}, {0, 1}, "matched by their order"},
           {{"dog", "cat", "potted plant"}, {1, 0}, "warning: a.json: 1 of its categories, such as \"cat\""},
           {{"dog", "plant"}, {1}, "their order does not fit"}}) {
    json coco{{"images", {{{"id", 1}, {"file_name", "a.jpg"}}}}};
    for (int id = 0; const std::string& name : test.categories) {
      const bool has_box = !name.starts_with('(');
      coco["categories"].push_back({{"id", ++id}, {"name", has_box ? name : name.substr(1, name.size() - 2)}});
      if (has_box) coco["annotations"].push_back({{"image_id", 1}, {"category_id", id}, {"bbox", {5, 5, 9, 9}}});
    }
    const test::TemporaryFolder folder;
    Problems problems;
    const Annotations found =
        read_annotations(folder.write("a.json", coco.dump()), std::vector<std::string>{"pottedplant", "dog"}, problems);
    EXPECT_TRUE(std::ranges::equal(found.images[0].truths, test.classes, {}, &CocoTruth::class_id)) << coco;
    std::string said;
    for (const Problem& problem : problems.sorted())
      said += replace_all(problem.text(), (folder.path() / "").string(), "");
    EXPECT_THAT(said, HasSubstr(test.said));
    EXPECT_EQ(said.empty(), test.said.empty()) << said;
  }
}

TEST(Suppression, OfACrowdKeepsWhatComparingAllPairsDoes) {
  std::mt19937 random(1);
  const auto fraction = [&] { return static_cast<float>(random() % 4096) / 4096; };
  for (int round = 0; round < 12; ++round) {
    std::vector<ops::Hit> hits;
    for (int slot = 0; slot < 800; ++slot) {
      const float scale = random() % 40 == 0 ? 2 : 0.03F * static_cast<float>(1 + round % 4);
      const CenterBox box{fraction(), round == 0 ? 0 : fraction(), scale * fraction(), scale * fraction()};
      hits.push_back({box, fraction(), slot % 2, slot});
    }
    hits[0].box.x = round % 2 == 0 ? NAN : 1e30F;
    hits[1].box.width = INFINITY;
    const float threshold = 0.2F * static_cast<float>(round % 3);

    std::vector<ops::Hit> expected;
    std::ranges::sort(hits, ops::ranks_before);
    for (const ops::Hit& hit : hits) {
      const auto beats_it = [&](const ops::Hit& better) {
        return better.class_id == hit.class_id && ops::overlaps(better.box, hit.box, threshold, 0);
      };
      if (std::ranges::none_of(expected, beats_it)) expected.push_back(hit);
    }
    suppress_hits(hits, threshold, 0);
    std::ranges::sort(hits, ops::ranks_before);
    EXPECT_TRUE(std::ranges::equal(hits, expected, {}, &ops::Hit::slot, &ops::Hit::slot)) << round;
  }
}

TEST(Problems, CountAllCasesAndShowTheFirst) {
  Problems problems;
  problems.note("last");
  for (int i = 0; i < 1500; ++i) problems.add(Severity::error, "slips", std::to_string(i));
  const std::vector<Problem> all = problems.sorted();
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(all[0].messages.size(), 1000);
  EXPECT_THAT(all[0].text(), testing::StartsWith("error: slips: 1500 in all\n  0\n  1\n"));
  EXPECT_THAT(all[0].text(), testing::EndsWith("\n  9\n  and 1490 more"));
}

TEST(Parallel, ReportsOnTheCallingThreadAndPassesFailuresOn) {
  std::vector<int> visits(100);
  std::vector<std::size_t> steps;
  const Progress progress = [&, caller = std::this_thread::get_id()](std::size_t done, std::size_t /*total*/) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    steps.push_back(done);
  };
  for_each_index(visits.size(), 4, progress, [&](std::size_t index) { ++visits[index]; });
  EXPECT_THAT(visits, testing::Each(1));
  EXPECT_TRUE(steps.front() == 0 && steps.back() == 100 && std::ranges::is_sorted(steps));
  const auto fail_once = [](std::size_t index) {
    if (index == 50) throw InputError("bad");
  };
  EXPECT_THROW(for_each_index(100, 4, {}, fail_once), InputError);
}

constexpr CenterBox kLeft{0.2F, 0.5F, 0.2F, 0.2F};
constexpr CenterBox kMiddle{0.5F, 0.5F, 0.2F, 0.2F};
constexpr CenterBox kRight{0.8F, 0.5F, 0.2F, 0.2F};

DetectorFigures darknet_figures(const Example& example, const std::vector<Candidate>& candidates, int points = 0) {
  std::vector<ops::Hit> hits;
  for (int slot = 0; slot < std::ssize(candidates); ++slot) {
    for (const int class_id : {0, 1}) {
      const float score = candidates[slot].scores[class_id];
      if (score > 0) hits.push_back({candidates[slot].box, score, class_id, slot});
    }
  }
  DarknetMap map({.classes = 2, .points = points});
  map.add(example.truths, map.match(example, hits));
  return map.figures(1);
}

TEST(DarknetMap, AveragesPrecisionOverAllClasses) {
  // Right, wrong, right: a precision of 1 up to half the truths, and then of 2/3.
  const std::vector<Candidate> found{{kLeft, 1, {0.9F, 0}}, {kMiddle, 1, {0.8F, 0}}, {kRight, 1, {0.1F, 0}}};
  Example example{.truths = {{0, kLeft}, {0, kRight}}};
  const DetectorFigures figures = darknet_figures(example, found);
  EXPECT_DOUBLE_EQ(figures.classes[0].average_precision, 5.0 / 6);
  EXPECT_DOUBLE_EQ(figures.map, 5.0 / 12);
  EXPECT_THAT(figures.counts, testing::FieldsAre(1, 1, 1, 0.5, 0.5, 0.5, 0.5));
  EXPECT_DOUBLE_EQ(darknet_figures(example, found, 11).classes[0].average_precision, (6 + 5 * 2.0 / 3) / 11);

  example.difficult = {{0, kMiddle}};
  EXPECT_DOUBLE_EQ(darknet_figures(example, found).classes[0].average_precision, 1);
}

TEST(DarknetMap, CountsInTheOrderThatSuppressionLeaves) {
  // Both overlap the truth by 0.6, and each other too little to be suppressed. The last class puts the weak one first.
  const DetectorFigures figures =
      darknet_figures({.truths = {{0, kMiddle}}},
                      {{{0.45F, 0.5F, 0.2F, 0.2F}, 1, {0.9F, 0}}, {{0.55F, 0.5F, 0.2F, 0.2F}, 1, {0.1F, 0.1F}}});
  EXPECT_DOUBLE_EQ(figures.classes[0].average_precision, 1);
  EXPECT_EQ(figures.counts.true_positives, 0);
  EXPECT_EQ(figures.counts.false_positives, 1);
}

TEST(CocoPrecision, ExcusesDetectionsInACrowdAndSortsTruthsByArea) {
  const std::vector<CocoTruth> truths{{0, {0, 0, 10, 10}, 100}, {0, {100, 0, 200, 200}, 40000, true}};
  CocoPrecision coco(2);
  // The last overlaps its truth by 0.72, which passes five of the ten thresholds.
  coco.add(0, truths,
           CocoPrecision::match(
               truths, {{0, {110, 10, 20, 20}, 0.9F}, {0, {150, 10, 20, 20}, 0.8F}, {0, {0, 0, 10, 7.2}, 0.5F}}));
  const auto [mean, classes, truths_by_size] = coco.figures(2);
  EXPECT_THAT(mean, testing::FieldsAre(0.5, 1, 0, 0.5, std::nullopt, std::nullopt, 0, 0.5, 0.5, 0.5, std::nullopt,
                                       std::nullopt));
  EXPECT_EQ(classes[1].ap, std::nullopt);
}

json shared_json(const std::string& path) {
  return json::parse(test::read_text(test::shared_path("data/" + path)));
}

void expect_near(const CocoFigures& found, const json& expected, double tolerance) {
  for (const auto& [key, figure] : std::map<std::string, std::optional<double>>{{"AP", found.ap},
                                                                                {"AP50", found.ap50},
                                                                                {"AP75", found.ap75},
                                                                                {"AP_small", found.ap_small},
                                                                                {"AP_medium", found.ap_medium},
                                                                                {"AP_large", found.ap_large},
                                                                                {"AR1", found.ar1},
                                                                                {"AR10", found.ar10},
                                                                                {"AR100", found.ar100},
                                                                                {"AR_small", found.ar_small},
                                                                                {"AR_medium", found.ar_medium},
                                                                                {"AR_large", found.ar_large}}) {
    EXPECT_NEAR(figure.value_or(-1), expected.at(key).get<double>(), tolerance) << key;
  }
}

TEST(CocoPrecision, AgreesWithPycocotools) {
  SKIP_WITHOUT_SHARED();
  Problems problems;
  const json instances = shared_json("coco-sample/instances.json");
  std::map<int, int> classes;
  std::vector<std::string> names;
  for (const json& category : instances["categories"]) {
    classes.emplace(category["id"], classes.size());
    names.push_back(category["name"]);
  }
  const Annotations annotations =
      read_annotations(test::shared_path("data/coco-sample/instances.json"), names, problems);
  std::map<int, std::vector<CocoDetection>> by_image;
  for (const json& image : instances["images"]) by_image[image["id"]];
  for (const json& found : shared_json("expected/coco-sample/evaluator-input.json")) {
    const json& box = found["bbox"];
    by_image.at(found["image_id"])
        .push_back({classes.at(found["category_id"]), {box[0], box[1], box[2], box[3]}, found["score"]});
  }
  CocoPrecision coco(static_cast<int>(names.size()));
  for (std::size_t index = 0; const auto& [id, found] : by_image) {
    const std::vector<CocoTruth>& truths = annotations.images[index].truths;
    coco.add(index, truths, CocoPrecision::match(truths, found));
    ++index;
  }
  expect_near(coco.figures(2).mean, shared_json("expected/coco-sample/evaluator-output.json")["pycocotools"], 1e-6);
}

TEST(Evaluate, AgreesWithDarknetOnRealModels) {
  SKIP_WITHOUT_SHARED();
  for (const std::string name : {"yolo-fastest-1.1", "yolo-fastest-1.1-xl"}) {
    SCOPED_TRACE(name);
    const json expected = shared_json("expected/coco-sample/" + name + ".json");
    const json& darknet = expected["darknet_detector_map"];
    const DetectorFigures figures = *evaluate(test::shared_path("data/coco-sample/coco.data"),
                                              Model::load(test::shared_path("data/models/" + name), {.device = "cpu"}),
                                              {.annotations = test::shared_path("data/coco-sample/instances.json")})
                                         .detector;
    EXPECT_NEAR(figures.map, darknet["mAP50"].get<double>(), 0.005);
    const double right = darknet["TP"];
    EXPECT_NEAR(figures.counts.precision, right / (right + darknet["FP"].get<double>()), 0.005);
    EXPECT_NEAR(figures.counts.recall, right / darknet["truths"].get<double>(), 0.005);
    EXPECT_NEAR(figures.counts.average_iou, darknet["average_iou_percent"].get<double>() / 100, 0.005);
    expect_near(figures.coco, expected["pycocotools"], 0.005);
  }
}

TEST(Evaluate, GoesThroughTheImagesOnce) {
  const Model model = Model::load(test::data_path("messy/cfg/clean.cfg"),
                                  {.weights = test::data_path("messy/weights/clean.weights"), .device = "cpu"});
  const test::TemporaryFolder folder;
  std::vector<std::size_t> steps;
  const Evaluation result =
      evaluate(folder.write("a.data", "valid=" + test::data_path("messy/set").string()), model,
               {.progress = [&](std::size_t done, std::size_t /*total*/) { steps.push_back(done); }});
  EXPECT_THAT(steps, ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(result.detector->map, 1);
}

TEST(Anchors, AreTheMeansOfClustersByRisingArea) {
  Split dataset{.examples = {{}}};
  for (const float side : {0.5F, 0.09F, 0.7F, 0.11F})
    dataset.examples[0].truths.push_back({0, {0.5F, 0.5F, side, side}});
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    const Anchors found = cluster_boxes(dataset, 2, {200, 100}, seed);
    EXPECT_EQ(found.cfg_line, "anchors=20,10, 120,60");
    EXPECT_NEAR(found.average_iou, (0.81 + 1 / 1.21 + 25.0 / 36 + 36.0 / 49) / 4, 1e-6);
  }
  EXPECT_EQ(cluster_boxes(dataset, 2, {13, 13}, 0).cfg_line, "anchors=1.3000,1.3000, 7.8000,7.8000");
  EXPECT_THAT(test::message_of<InputError>([&] { cluster_boxes(dataset, 5, {64, 64}, 0); }), HasSubstr("only 4"));
}

}  // namespace
}  // namespace nightglass
