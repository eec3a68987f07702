#include "train/model_checks.h"

#include <algorithm>
#include <array>

#include "formats/model_files.h"
#include "formats/text.h"
#include "formats/weights.h"
#include "train/augment.h"
#include "train/loss_settings.h"
#include "train/schedule.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// "net.cfg:2"
std::string place_of(const Section& section, std::string_view key) {
  return fmt::format("{}:{}", section.file(), section.line_of(key));
}

/// Returns the images in one iteration.
int check_batch(Section& net, Problems& problems) {
  const int batch = net.integer("batch", 1);
  const int subdivisions = net.integer("subdivisions", 1);
  if (batch == 1) {
    problems.error("{}: {} is a setting for detection; training needs several images at a time, such as batch=64",
                   place_of(net, "batch"), net.cite("batch"));
    return 1;
  }
  if (subdivisions > batch) {
    problems.warning("{}: subdivisions={} is more than {}. The batch used is {}, one image at a time",
                     place_of(net, "subdivisions"), subdivisions, net.cite("batch"), batch);
    return batch;
  }
  const int used = batch / subdivisions * subdivisions;
  if (used != batch) {
    problems.warning("{}: subdivisions={} does not divide {}. The batch used is {}", place_of(net, "subdivisions"),
                     subdivisions, net.cite("batch"), used);
  }
  return used;
}

void check_schedule(Section& net, const RunSettings& run, Problems& problems) {
  if (run.iterations && !net.has("max_batches")) return;
  const std::vector<int> steps = net.text("policy") == "steps" ? net.integers("steps") : std::vector<int>{};
  const int iterations = net.integer("max_batches", 1);
  if (!steps.empty() && std::ranges::min(steps) >= iterations) {
    problems.warning("{}: no step comes before {}, so the rate never falls. 80% and 90% of it are usual",
                     place_of(net, "steps"), net.cite("max_batches"));
  }
  if (net.integer("burn_in") >= iterations) {
    problems.warning("{}: burn_in={} is not below {}, so the rate never reaches learning_rate",
                     place_of(net, "burn_in"), net.integer("burn_in"), net.cite("max_batches"));
  }
}

void check_weights(Network& network, int batch, const CheckOptions& options, const RunSettings& run,
                   Problems& problems) {
  const InputFile file = InputFile::open(options.weights);
  const StartingWeights start = inspect_starting_weights(network, file);
  const int layers = static_cast<int>(network.layers.size());
  const std::string loaded = fmt::format(
      "Layers 0 to {} would be loaded{}", start.layers - 1,
      start.layers < layers ? fmt::format(", and the other {} start from random values", layers - start.layers) : "");
  if (file.size() < start.needed_bytes) {
    problems.note("{}: is a backbone file. {}", file.name(), loaded);
  } else if (file.size() > start.needed_bytes) {
    const std::string origin =
        start.other_classes ? fmt::format("this network with classes={}", *start.other_classes) : "another model";
    problems.warning("{}: has {} bytes, and {} needs {}, so it belongs to {}. {}", file.name(), file.size(),
                     network.cfg_name, start.needed_bytes, origin, loaded);
  } else if (batch > 1 && !options.clear) {
    // Only this network's own weights can be a run to go on with.
    Section& net = network.cfg.net;
    const std::uint64_t iteration = start.seen / batch;
    const int last = run.iterations.value_or(net.integer("max_batches"));
    if (last > 0 && std::cmp_greater_equal(iteration, last)) {
      problems.error(
          "{}: is at iteration {}, and {} has {}, so nothing is left to train. To fine-tune, reset the counter with "
          "--clear; to go on, raise max_batches",
          file.name(), iteration, run.iterations ? "the run" : network.cfg_name,
          run.iterations ? fmt::format("{} iterations", last) : net.cite("max_batches"));
    } else if (iteration > 0) {
      problems.note("{}: training would go on from iteration {} of {}. --clear starts from 0", file.name(), iteration,
                    last);
    }
  }
}

/// From the text alone, so that a cfg whose layers do not fit together still serves to check the labels.
Requirements requirements_of(Cfg& cfg) {
  Requirements requirements;
  requirements.network.detector = false;
  requirements.network.cfg = cfg.net.file();
  for (Section& layer : cfg.layers) {
    if (std::ranges::count(std::array{"yolo"sv, "Gaussian_yolo"sv, "region"sv, "detection"sv}, layer.name()) == 0)
      continue;
    requirements.network.detector = true;
    requirements.network.classes = layer.integer("classes", 1);
    requirements.network.cfg = place_of(layer, "classes");
    requirements.most_boxes = std::max(0, layer.integer("max"));
    requirements.most_boxes_source = fmt::format("{} has {}", layer.file(), layer.cite("max"));
  }
  return requirements;
}

}  // namespace

std::optional<Requirements> check_model(const fs::path& model, const CheckOptions& options, const RunSettings& run,
                                        Problems& problems) {
  std::optional<InputFile> file;
  std::optional<Cfg> cfg;
  std::optional<Network> network;
  std::optional<Requirements> requirements;
  problems.attempt([&] {
    file = find_model(model, {}, {}).cfg.file;
    cfg = read_cfg(*file);
    network = read_network(*file, options.size);
  });
  int batch = 0;
  if (cfg) {
    Cfg& text = network ? network->cfg : *cfg;
    problems.attempt([&] { batch = check_batch(text.net, problems); });
    problems.attempt([&] { check_schedule(text.net, run, problems); });
    if (network) {
      problems.attempt([&] { const Schedule schedule(text.net, run.iterations); });
      problems.attempt([&] { Augmentation::read(text); });
      problems.attempt([&] { loss_layers(*network); });
      problems.attempt([&] {
        for (const std::string& warning : ignored_training_keys(text)) problems.warning("{}", warning);
      });
    }
    problems.attempt([&] { requirements = requirements_of(text); });
    for (const std::string& warning : text.warnings()) problems.warning("{}", warning);
  }
  if (network && requirements && requirements->network.detector && !run.tile)
    problems.attempt([&] { requirements->boxes = BoxNeeds::of(*network); });
  if (network && requirements && !requirements->network.detector) {
    requirements->network.classes = network->classes;
    if (network->classes == 0) {
      problems.error("{}: ends in a feature map; expected a [yolo], [region] or [softmax] layer", network->cfg_name);
      requirements.reset();
    }
  }
  if (options.weights.empty()) return requirements;
  problems.attempt([&] {
    if (network) return check_weights(*network, batch, options, run, problems);
    InputFile::open(options.weights).reject_wrong_file_type("a weights file");
    problems.note("{}: can be checked against the cfg only when that is right", options.weights.string());
  });
  return requirements;
}

std::optional<Requirements> check_starting_model(const fs::path& model, const CheckOptions& options,
                                                 Problems& problems) {
  std::optional<Requirements> requirements;
  problems.attempt([&] {
    Network network = read_network(find_model(model, {}, {}).cfg.file, options.size);
    for (const std::string& warning : network.warnings) problems.warning("{}", warning);
    requirements = requirements_of(network.cfg);
    if (requirements->network.detector) requirements->boxes = BoxNeeds::of(network);
    requirements->network.classes = network.classes;
    if (!options.weights.empty()) check_weights(network, 0, options, {}, problems);
  });
  return requirements;
}

}  // namespace nightglass
