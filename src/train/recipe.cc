#include "train/recipe.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "dataset/dataset.h"
#include "formats/model_files.h"
#include "runtime/fit.h"
#include "train/detection_heads.h"
#include "train/fitted_anchors.h"
#include "train/input_size.h"
#include "train/training_graph.h"

namespace nightglass {
namespace {

using namespace std::string_view_literals;

// docs/recipe.md has the measurements behind the figures in this file.

/// Keys with which the model's own training froze, slowed or skipped a layer.
constexpr std::array kKeysOfEarlierTraining{
    "stopbackward"sv, "onlyforward"sv,    "dont_update"sv, "burnin_update"sv, "train_only_bn"sv,      "learning_rate"sv,
    "dontload"sv,     "dontloadscales"sv, "dontsave"sv,    "numload"sv,       "counters_per_class"sv, "map"sv};

void set(Section& section, std::string_view key, double value) {
  section.set(key, value == std::floor(value) ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value));
}

Network network_of(const Cfg& cfg, const std::string& name, Use use = Use::inference) {
  const std::string text = write_cfg(cfg);
  return read_network(InputFile::from_memory(name, std::as_bytes(std::span(text))), {}, use);
}

/// The model's layers, for other classes and with nothing left of how it was trained.
Cfg bare_cfg(Network& model, int classes, Size size) {
  Cfg cfg{Section(model.cfg_name, "net", 1), model.cfg.layers};
  set(cfg.net, "width", size.width);
  set(cfg.net, "height", size.height);
  set(cfg.net, "channels", model.graph.shapes[Graph::kInput].channels);
  if (model.letterbox) set(cfg.net, "letter_box", 1);
  for (Section& layer : cfg.layers) {
    for (const std::string_view key : kKeysOfEarlierTraining) layer.erase(key);
    // It is there for schedules of hundreds of thousands of iterations, and only slows a short one.
    if (layer.name() == "dropout") {
      layer = Section(model.cfg_name, "dropout", layer.line());
      set(layer, "probability", 0);
    }
  }
  for (const DetectionHead& head : detection_heads(model)) {
    set(cfg.layers[head.layer], "classes", classes);
    set(cfg.layers[head.convolution], "filters", static_cast<double>(head.anchors) * (kFieldsBeforeClasses + classes));
  }
  return cfg;
}

/// Whether a mirror image could belong to another class: "turn left", or characters.
bool has_handed_classes(const Dataset& dataset) {
  const auto is_character = [](const std::string& name) { return name.size() == 1; };
  const auto names_a_side = [](std::string name) {
    std::ranges::replace_if(name, [](char c) { return !is_alphanumeric(c); }, ' ');
    const std::string words = " " + lower_case(name) + " ";
    return words.find(" left ") != words.npos || words.find(" right ") != words.npos;
  };
  constexpr std::ptrdiff_t kDigits = 10;
  return dataset.named && (std::ranges::any_of(dataset.names, names_a_side) ||
                           std::ranges::count_if(dataset.names, is_character) >= kDigits);
}

void set_augmentation(Cfg& cfg, std::span<const DetectionHead> heads, bool flips, const Split& train) {
  set(cfg.net, "flip", flips ? 1 : 0);
  set(cfg.net, "hue", 0.02);
  set(cfg.net, "saturation", 1.3);
  set(cfg.net, "exposure", 1.3);
  std::size_t most_boxes = 0;
  for (const Example& example : train.examples) most_boxes = std::max(most_boxes, example.truths.size());
  for (const DetectionHead& head : heads) {
    Section& section = cfg.layers[head.layer];
    set(section, "jitter", 0.15);
    section.erase("resize");
    set(section, "random", 0);
    set(section, "max", static_cast<double>(std::clamp<std::size_t>(most_boxes, 200, 100'000)));
  }
}

/// Darknet weighs a class by the largest of these over its own, up to `max_delta`. Roots make that a milder cure for
/// rare classes than their counts would.
std::string class_counters(const Dataset& dataset) {
  std::vector<int> counters;
  for (const ListSummary::Class& one : summarize(dataset.train, task_of(dataset)).classes)
    counters.push_back(static_cast<int>(10 * std::sqrt(std::max<std::size_t>(one.boxes, 1))));
  return join(counters, ",");
}

/// A [region] layer has other formulas, and keeps its own settings.
void set_losses(Cfg& cfg, std::span<const DetectionHead> heads, const Dataset& dataset) {
  const std::string counters = class_counters(dataset);
  for (const DetectionHead& head : heads) {
    if (head.region) continue;
    Section& section = cfg.layers[head.layer];
    for (const std::string_view key :
         {"truth_thresh", "iou_thresh_kind", "cls_normalizer", "objectness_smooth", "focal_loss"})
      section.erase(key);
    section.set("iou_loss", "ciou");
    set(section, "iou_normalizer", 0.07);
    set(section, "max_delta", 3);
    set(section, "iou_thresh", 0.213);
    set(section, "ignore_thresh", 0.5);
    section.set("counters_per_class", counters);
  }
}

/// Adam moves every weight by about the rate, and a filter with many inputs has small weights. So it gets less.
void set_optimizer(Network& network) {
  constexpr double kInputsAtFullRate = 256;
  set(network.cfg.net, "adam", 1);
  // Darknet adds the decay to the gradient, where Adam magnifies it until it erases the weights that learn little.
  set(network.cfg.net, "decay", 0);
  for (const StoredArray& array : network.arrays) {
    Section& layer = network.cfg.layers[array.layer];
    if (array.kind != StoredArray::Kind::weights || layer.name() != "convolutional") continue;
    const auto inputs = static_cast<double>(network.graph.parameters[array.parameter].columns);
    if (inputs > kInputsAtFullRate) set(layer, "learning_rate", std::sqrt(kInputsAtFullRate / inputs));
  }
}

/// The images that the whole run shows to the network.
double images_to_show(std::size_t pictures, bool pretrained, bool on_gpu) {
  constexpr double kLeastEpochs = 20;
  const auto count = static_cast<double>(pictures);
  return std::max(1400 * std::sqrt(count), kLeastEpochs * count) * (pretrained ? 1 : 3) * (on_gpu ? 2 : 1);
}

/// The largest that leaves a thousand iterations, and that the device has room for.
int choose_batch(const Cfg& cfg, double images, const RecipeRequest& request, bool on_gpu) {
  // Batch norm needs several images. Where even these do not fit, the trainer raises the subdivisions.
  constexpr int kSmallest = 4;
  const auto allowed = static_cast<unsigned>(std::clamp(images / 1000 / request.ranks, 8.0, on_gpu ? 64.0 : 16.0));
  int batch = static_cast<int>(std::bit_floor(allowed));
  // The rest is for the model that is evaluated, and for other programs.
  const std::size_t room =
      MemoryBudget{request.options.trainer.memory_limit, request.device->info().free_bytes}.room() / 4 * 3;
  Network network = network_of(cfg, request.name, Use::training);
  for (; batch > kSmallest; batch /= 2) {
    const ExecutionPlan plan(request.device, build_training_graph(network, {batch}).graph, {.use = Use::training});
    if (fits_banks(plan, batch) && plan.program_bytes() + plan.context_bytes(batch) <= room) break;
  }
  return batch * request.ranks;
}

void set_schedule(Section& net, const Recipe& recipe, int ranks) {
  set(net, "batch", recipe.batch);
  set(net, "subdivisions", recipe.batch % ranks == 0 ? ranks : 1);
  set(net, "max_batches", recipe.iterations);
  set(net, "learning_rate", 0.003 * std::sqrt(std::min(recipe.batch, 32) / 16.0));
  // A linear warm-up, and then one half of a cosine.
  set(net, "burn_in", std::min(recipe.iterations / 4, std::clamp(recipe.iterations / 20, 100, 1000)));
  set(net, "power", 1);
  net.set("policy", "sgdr");
}

}  // namespace

void complete_augmentation(Augmentation& augmentation, const Split& train) {
  // People seldom label the sliver of an object at a picture's edge, so cropping should not make such labels.
  augmentation.least_visible = 0.5F;

  // Darknet's builds without OpenCV refuse a cfg with mosaic. Its four parts would cut most large objects in pieces.
  constexpr float kLargeArea = 1.F / 16;
  std::size_t boxes = 0;
  std::size_t large = 0;
  for (const Example& example : train.examples) {
    boxes += example.truths.size();
    large +=
        std::ranges::count_if(example.truths, [](const Truth& t) { return t.box.width * t.box.height > kLargeArea; });
  }
  if (augmentation.tile_for || 2 * large > boxes) return;
  augmentation.mosaic = augmentation.mosaic_bound = true;
}

Recipe derive_recipe(Network& model, const Dataset& dataset, const RecipeRequest& request, Problems& problems) {
  const TrainOptions& options = request.options;
  const int classes = static_cast<int>(dataset.names.size());
  const Size size =
      options.trainer.size ? *options.trainer.size : choose_input_size(model, dataset.train, options.tile, problems);
  Network network = network_of(bare_cfg(model, classes, size), model.cfg_name);
  const std::vector<DetectionHead> heads = detection_heads(network);
  fit_anchors(network, heads, box_sizes(dataset.train, size, model.letterbox, options.tile), problems);

  Cfg& cfg = network.cfg;
  const bool handed = has_handed_classes(dataset);
  if (handed)
    problems.note("pictures are not mirrored, because the classes' names tell left from right, or are characters");
  set_augmentation(cfg, heads, !handed && model.cfg.net.flag("flip"), dataset.train);
  set_losses(cfg, heads, dataset);
  set_optimizer(network);

  const DeviceInfo device = request.device->info();
  const bool on_gpu = device.id != "cpu" && device.id != "reference";
  const double images = images_to_show(dataset.train.examples.size(), request.pretrained, on_gpu);
  Recipe recipe{.size = size, .batch = options.batch > 0 ? options.batch : choose_batch(cfg, images, request, on_gpu)};
  constexpr int kRound = 50;
  recipe.iterations =
      options.trainer.iterations.value_or(round_up(static_cast<int>(images / recipe.batch) + 1, kRound));
  set_schedule(cfg.net, recipe, request.ranks);
  problems.note(
      "{} of {} go through the {} about {}", count_of(recipe.iterations, "iteration"), count_of(recipe.batch, "image"),
      count_of(dataset.train.examples.size(), "training picture"),
      count_of(ceil_div(std::size_t{1} * recipe.iterations * recipe.batch, dataset.train.examples.size()), "time"));

  std::string name = request.name;
  std::ranges::replace_if(name, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  recipe.cfg = fmt::format("{} from {}\n{}", kPreparedMark, name, write_cfg(cfg));
  return recipe;
}

}  // namespace nightglass
