#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nightglass/error_analysis.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model.h"
#include "nightglass/pipeline.h"
#include "nightglass/problem.h"

// Work on labelled images. A path to them is what `Dataset::read` takes. No function here changes a file of a dataset.
namespace nightglass {

/// An image, and what is in it. Boxes are in fractions of the upright image, and are not clipped.
struct Example {
  std::filesystem::path image{};
  Size size{};            ///< Zero unless the image was decoded.
  bool labelled = false;  ///< It has labels, even of no box, or its path gives it a class.
  std::vector<Truth> truths{};
  std::vector<Truth> difficult{};      ///< Objects that mAP neither asks for nor holds against a detector.
  int class_id = 0;                    ///< For a classifier.
  int line = 0;                        ///< In the list; 0 if there is none.
  std::filesystem::path label_file{};  ///< Where the boxes come from, if anywhere.
  std::vector<Truth> crowds{};         ///< COCO's regions of many objects.
  std::vector<float> areas{};          ///< Of each of `truths`, in pixels, if they come from a COCO file.
};

/// One checked list of images. It holds no pixels, and any number of threads may read it.
struct Split {
  std::filesystem::path list{};  ///< The list, folder or COCO file that names the images. Empty if there are none.
  ReadOptions read{};
  std::size_t listed = 0;
  std::vector<Example> examples{};  ///< Without the images that cannot be used.

  Image image(std::size_t index) const { return Image::read(examples[index].image, read); }
};

struct DatasetOptions {
  std::filesystem::path names{};  ///< Replaces the dataset's class names, or gives it some.
  int threads = 0;                ///< 0 for all that the process may use.
  ReadOptions read{};
  Progress progress{};
};

/// Labelled images, whichever way they were published.
struct NIGHTGLASS_API Dataset {
  /// Reads a folder, a data.yaml, a COCO file, or Darknet's .data file or list, and decodes every image once. An
  /// InputError lists all that is wrong.
  static Dataset read(const std::filesystem::path& path, const DatasetOptions& options = {});

  std::filesystem::path path{};
  std::string format{};  ///< "darknet", "yolo", "yaml", "coco" or "voc".
  bool detector = true;
  std::vector<std::string> names{};  ///< One for each class. An example's class is a place in here.
  bool named = false;                ///< False if `names` are only the classes' numbers.
  Split train{}, valid{}, test{};    ///< Each in the order of its images' file names.
  bool held_out = false;             ///< It has no validation split of its own, so `valid` is a fifth of its images.
  std::vector<Problem> problems{};   ///< Warnings, and notes that say what was found and decided.
  std::vector<std::filesystem::path> files{};  ///< What was read besides the images and their label files.
};

struct CheckOptions {
  std::filesystem::path weights{};  ///< To start from. None are looked for.
  bool clear = false;               ///< Take the weights' count of iterations as 0.
  std::filesystem::path names{};    ///< Replaces the dataset's.
  std::optional<Size> size{};       ///< Replaces the cfg's width and height.
  int threads = 0;                  ///< 0 for all that the process may use.
  ReadOptions read{};
  Progress progress{};
};

/// The usable part of one list of images.
struct ListSummary {
  struct Class {
    std::size_t images = 0;
    std::size_t boxes = 0;
  };

  std::string key{};  ///< "train", "valid" or "test".
  std::filesystem::path path{};
  std::size_t images = 0;
  std::size_t left_out = 0;     ///< Listed, and not among `images`.
  std::size_t backgrounds = 0;  ///< A detector's images without a box.
  std::size_t boxes = 0;
  std::size_t boxes_over_edge = 0;
  std::vector<Class> classes{};
};

struct CheckReport {
  bool ok = false;                  ///< None of the problems is an error.
  std::vector<Problem> problems{};  ///< Errors first.
  bool detector = false;
  std::vector<std::string> names{};
  std::vector<ListSummary> lists{};
  std::string format{};  ///< As in Dataset.
  bool held_out = false;
};

/// Checks that these files are fit for training, and decodes every image. What is wrong is reported, not thrown.
/// With a .data file, `cfg` has to be ready for training. With any other dataset it is the model to start from. If it
/// is empty, the dataset is checked alone.
NIGHTGLASS_API CheckReport check_dataset(const std::filesystem::path& data, const std::filesystem::path& cfg = {},
                                         const CheckOptions& options = {});
NIGHTGLASS_API CheckReport check_dataset(const Dataset& dataset, const std::filesystem::path& cfg = {},
                                         const CheckOptions& options = {});

struct EvaluateOptions {
  std::filesystem::path list{};         ///< Replaces the dataset's validation images.
  std::filesystem::path names{};        ///< The model's. They replace a .data file's.
  std::filesystem::path annotations{};  ///< A COCO instances file. Without it, COCO's figures come from the labels.
  std::filesystem::path plots{};        ///< A folder to write precision-recall plots into.
  float iou = 0.5F;                     ///< For mAP, a detection must overlap its truth by more than this.
  float threshold = 0.25F;              ///< For the `Counts`, `confusion` and `worst_images`. No AP depends on it.
  int points = 0;                       ///< Levels of recall for mAP, such as 11 or 101. 0 takes the whole area.
  int top = 0;                          ///< A classifier's k. 0 takes the .data file's `top`, or else 5.
  std::optional<bool> letterbox{};      ///< The cfg's `letter_box` unless set.
  ReadOptions read{};
  Progress progress{};
  bool tile = false;    ///< As in DetectOptions.
  std::string split{};  ///< "train", "valid", "test" or "all". If empty, a COCO file's own, and otherwise "valid".
  std::filesystem::path report{};  ///< A folder to write index.html into, which shows where the model fails.
};

/// Of the detections above the threshold, as `darknet detector map` counts them. A ratio of nothing is 0.
struct Counts {
  std::size_t true_positives = 0;
  std::size_t false_positives = 0;
  std::size_t false_negatives = 0;
  double precision = 0;
  double recall = 0;
  double f1 = 0;
  double average_iou = 0;
};

struct CurvePoint {
  double recall = 0;
  double precision = 0;  ///< The best at this recall or a higher one.
};

/// The twelve figures of pycocotools. One is absent if there is no truth of its size.
struct CocoFigures {
  std::optional<double> ap{}, ap50{}, ap75{};
  std::optional<double> ap_small{}, ap_medium{}, ap_large{};
  std::optional<double> ar1{}, ar10{}, ar100{};
  std::optional<double> ar_small{}, ar_medium{}, ar_large{};
};

struct DetectorFigures {
  struct Class {
    std::size_t truths = 0;
    double average_precision = 0;  ///< Darknet's.
    Counts counts{};
    std::vector<CurvePoint> curve{};  ///< A point for each truth that was found.
    CocoFigures coco{};
    std::optional<OperatingPoint> best_threshold{};
  };

  double map = 0;  ///< Darknet's: the mean over all classes, those without a truth counting as 0.
  Counts counts{};
  CocoFigures coco{};  ///< Means over the classes that have a truth.
  std::vector<Class> classes{};
  std::size_t detections = 0;  ///< All that entered `map`, down to a score of 0.005.

  std::optional<OperatingPoint> best_threshold{};     ///< For F1 over all classes. None if no detection is right.
  std::vector<OperatingPoint> threshold_curve{};      ///< At 0.01, 0.02, ... 0.99.
  std::vector<ConfusionCell> confusion{};             ///< Row by row.
  std::vector<WorstImage> worst_images{};             ///< The 48 with the most mistakes.
  std::vector<SuspectLabel> suspect_labels{};         ///< Kind by kind, the 200 likeliest of each.
  std::map<Suspicion, std::size_t> suspect_counts{};  ///< Of all, listed or not.
  std::array<std::size_t, 3> truths_by_size{};        ///< Small, medium and large, as COCO's figures take them.
};

struct ClassifierFigures {
  struct Class {
    std::size_t images = 0;
    double top1 = 0;
    double topk = 0;
  };

  int k = 1;
  double top1 = 0;  ///< The share of images whose class comes first.
  double topk = 0;  ///< The share whose class is among the first `k`.
  std::vector<Class> classes{};
  std::vector<int> ranks{};  ///< For each image, the place of its class from 0, or `k` if that is further down.
  std::vector<ConfusionCell> confusion{};          ///< Row by row, of the class that comes first.
  std::vector<MisclassifiedImage> worst_images{};  ///< The 48 most confident mistakes.
};

struct Evaluation {
  std::vector<Problem> problems{};  ///< Warnings and notes.
  std::size_t images = 0;
  std::vector<std::string> names{};
  std::optional<DetectorFigures> detector{};  ///< One of these two is set.
  std::optional<ClassifierFigures> classifier{};
  std::filesystem::path report{};  ///< The page, if one was asked for.
};

/// Measures a model on the validation images. It checks the files first, and an InputError lists all that is wrong.
/// The model's classes are matched with the dataset's by name, and the figures are in the dataset's order.
NIGHTGLASS_API Evaluation evaluate(const std::filesystem::path& data, const Model& model,
                                   const EvaluateOptions& options = {});
NIGHTGLASS_API Evaluation evaluate(const Dataset& dataset, const Model& model, const EvaluateOptions& options = {});

struct AnchorOptions {
  int count = 5;
  Size size{416, 416};  ///< The network's, or the grid's for a `[region]` head.
  std::uint32_t seed = 0;
  int threads = 0;  ///< 0 for all that the process may use.
  Progress progress{};
};

struct Anchor {
  float width = 0;
  float height = 0;

  bool operator==(const Anchor&) const = default;
};

struct Anchors {
  std::vector<Problem> problems{};  ///< Warnings and notes.
  std::vector<Anchor> anchors{};    ///< By rising area.
  double average_iou = 0;           ///< Of each box with its best anchor.
  std::vector<std::size_t> boxes_by_class{};
  std::string cfg_line{};  ///< "anchors=10,14, 23,27, ..."
};

/// Clusters the boxes of the `train` list as `darknet detector calc_anchors` does. The same seed gives the same
/// anchors.
NIGHTGLASS_API Anchors find_anchors(const std::filesystem::path& data, const AnchorOptions& options = {});
NIGHTGLASS_API Anchors find_anchors(const Dataset& dataset, const AnchorOptions& options = {});

}  // namespace nightglass
