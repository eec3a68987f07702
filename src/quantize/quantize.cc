// From a user's files and pictures to a calibration file.

#include "nightglass/quantize.h"

#include <algorithm>

#include "base/errors.h"
#include "base/options.h"
#include "base/output.h"
#include "eval/evaluate.h"
#include "formats/calibration.h"
#include "formats/weights.h"
#include "nightglass/pull.h"
#include "passes/quantize.h"
#include "passes/rewrite.h"
#include "quantize/float_layers.h"
#include "quantize/pictures.h"
#include "runtime/load.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;

/// Scores a model on the labelled images of `QuantizeOptions::data`.
class Scorer {
 public:
  /// Checks the dataset's files, and adds them to `inputs`.
  Scorer(const ModelFiles& files, const QuantizeOptions& options, ProtectedInputs& inputs)
      : options_(options),
        evaluating_{.names = options.names, .letterbox = options.letterbox, .read = options.read},
        set_(read_eval_set(options.data, load(files).info(), evaluating_)) {
    inputs.add(options.data);
    inputs.add(set_.dataset.list);
    for (const Example& example : set_.dataset.examples) inputs.add(example.image);
  }

  /// In int8 if the files have a calibration.
  Evaluation run(const ModelFiles& files) {
    evaluating_.progress = std::bind_front(options_.progress, files.calibration ? "Scoring int8" : "Scoring fp32");
    return evaluate(set_, load(files), evaluating_);
  }

  static double score(const Evaluation& found) { return found.detector ? found.detector->map : found.classifier->top1; }

 private:
  Model load(const ModelFiles& files) const {
    const char* precision = files.calibration ? "int8" : "fp32";
    return load_found(files,
                      {.device = "cpu", .precision = precision, .threads = options_.threads, .size = options_.size});
  }

  const QuantizeOptions& options_;
  EvaluateOptions evaluating_;
  EvalSet set_;
};

Graph prepared_graph(Graph graph) {
  passes::isolate_outputs(graph);
  passes::fold_weights(graph);
  passes::fuse_epilogues(graph);
  return graph;
}

void describe_layers(Graph graph, const Calibration& calibration, CalibrationFile& file) {
  passes::apply_calibration(graph, calibration);
  file.int8_share = passes::int8_share(graph);
  for (const std::size_t place : passes::convolution_nodes(graph)) {
    const auto& op = std::get<ops::Convolution>(graph.nodes[place].op);
    if (op.groups == 1) (op.quantization ? file.int8_layers : file.float_layers).push_back(graph.nodes[place].layer);
  }
}

CalibrationFile write_calibration(ModelFiles files, std::span<const ImageInput> images, const fs::path& output,
                                  const QuantizeOptions& options) {
  Network network = read_network(files.cfg.file, options.size);
  attach_model_weights(network, files);
  ProtectedInputs inputs{files.cfg.path, class_names(files, network).path, options.names, network.tree_file,
                         files.weights ? files.weights->path : ""};
  const std::vector<ImageInput> listed = calibration::list_pictures(images, inputs);
  std::optional<Scorer> scorer;
  if (!options.data.empty()) scorer.emplace(files, options, inputs);

  calibration::Job job{prepared_graph(network.graph), {}, thread_count(options.threads), options.progress};
  CalibrationFile file{.path = output.empty() ? usual_calibration_path(files) : output,
                       .detector = std::holds_alternative<ops::Head>(job.graph.nodes.back().op),
                       .warnings = files.warnings};
  require_not_input(file.path);
  const bool letterbox = options.letterbox.value_or(network.letterbox);
  const bool is_classifier = !file.detector && network.classes > 0;
  const Fit fit = is_classifier ? Fit::center_crop : (letterbox ? Fit::letterbox : Fit::stretch);
  const calibration::Pictures pictures =
      calibration::read_pictures(listed, job.graph.shapes[Graph::kInput], fit, options);
  job.pictures = pictures.images;
  file.images = pictures.images.size();
  file.warnings.insert(file.warnings.end(), network.warnings.begin(), network.warnings.end());
  file.warnings.insert(file.warnings.end(), pictures.warnings.begin(), pictures.warnings.end());
  if (file.path.has_parent_path()) make_folder(file.path.parent_path());
  OutputFile out(file.path);

  Calibration result = calibration::calibrate(job);
  const auto [error, best_score] = calibration::choose_float_layers(job, options.tolerance, result);
  file.error = error;
  describe_layers(job.graph, result, file);
  if (file.detector && best_score < DetectOptions().threshold)
    file.warnings.push_back(files.name + " finds nothing in these pictures. Calibrate on some that show its classes");

  const std::vector<std::byte> bytes = encode_calibration(result, files, network.cfg);
  if (scorer) {
    const Evaluation before = scorer->run(files);
    for (const Problem& problem : before.problems) {
      if (problem.severity == Severity::warning) file.warnings.push_back(problem.text().substr(sizeof "warning:"));
    }
    files.calibration = ModelFile{InputFile::from_memory(file.path.string(), bytes), {}};
    file.score_before = Scorer::score(before);
    file.score_after = Scorer::score(scorer->run(files));
  }
  out.append(bytes);
  out.commit();
  return file;
}

}  // namespace

CalibrationFile quantize(const fs::path& model, std::span<const ImageInput> images, const fs::path& output,
                         const QuantizeOptions& options) {
  return at_boundary([&] {
    if (!output.empty() && !output.has_filename())
      fail<ArgumentError>("output is \"{}\"; expected a file, such as model.calibration", output.string());
    check_size(options.size);
    require_fraction("tolerance", options.tolerance);
    QuantizeOptions complete = options;
    if (!complete.progress) complete.progress = [](const std::string&, std::size_t, std::size_t) {};
    const fs::path cfg = locate(model, options.weights.empty() ? Needs::model : Needs::cfg);
    return write_calibration(find_model(cfg, locate(options.weights, Needs::weights), options.names), images, output,
                             complete);
  });
}

}  // namespace nightglass
