// From a user's files to a compiled model.

#include "runtime/load.h"

#include <limits>
#include <tuple>

#include "backend/registry.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/options.h"
#include "formats/calibration.h"
#include "formats/model_files.h"
#include "formats/weights.h"
#include "nightglass/pull.h"
#include "passes/quantize.h"
#include "runtime/fit.h"
#include "runtime/model_state.h"

namespace nightglass {
namespace {

enum class Purpose { inspect, load };

void attach(Network& network, const ModelFiles& files, const LoadOptions& options) {
  if (files.weights || !options.seed_missing_weights) return attach_model_weights(network, files);
  if (files.calibration)
    fail<InputError>("{}: needs the weights it was made for. {}", files.calibration->file.name(),
                     files.missing_weights);
  attach_seeded_weights(network, *options.seed_missing_weights);
}

std::shared_ptr<const Calibration> calibration_for(const ModelFiles& files, const Network& network, bool may_make_up) {
  if (!files.calibration && !may_make_up) fail_missing_calibration(files);
  return std::make_shared<Calibration>(files.calibration ? read_calibration(files.calibration->file, files, network.cfg)
                                                         : passes::made_up_calibration(network.graph));
}

ModelInfo describe(const ModelFiles& files, Network& network, const LoadOptions& options) {
  ModelInfo info{.name = files.name, .cfg = files.cfg.path, .warnings = files.warnings};
  if (files.weights) info.weights = files.weights->path;
  info.seeded_weights = !files.weights && options.seed_missing_weights;
  ClassNames classes = class_names(files, network);
  info.names = std::move(classes.names);
  info.names_file = std::move(classes.path);
  info.warnings.insert(info.warnings.end(), network.warnings.begin(), network.warnings.end());
  info.input = network.graph.shapes[Graph::kInput];
  info.layers = network.layers;
  for (const LayerInfo& layer : info.layers) info.bflops += layer.bflops;
  info.letterbox = network.letterbox;
  info.nms_distance_power = network.nms_distance_power;
  return info;
}

std::pair<Fitted, MemoryBudget> fit(const std::shared_ptr<const Device>& device, const Graph& graph,
                                    const CompileOptions& how, const LoadOptions& options) {
  const Concurrency usual = device->concurrency();
  const Concurrency wanted{count_option("max_contexts", options.max_contexts, limits::kThreads, usual.contexts),
                           count_option("max_batch", options.max_batch, limits::kBatch, usual.batch)};
  const MemoryBudget budget{options.memory_limit, device->info().free_bytes};
  return {fit_to_memory(device, graph, how, wanted, budget), budget};
}

struct Compiled {
  ModelInfo info;
  ExecutionPlan plan;
  std::vector<float> class_tree;
};

ModelFiles find_files(const std::filesystem::path& model, const LoadOptions& options, Purpose purpose) {
  check_size(options.size);
  const bool needs_weights = purpose == Purpose::load && options.weights.empty() && !options.seed_missing_weights;
  const std::filesystem::path cfg = locate(model, needs_weights ? Needs::model : Needs::cfg);
  ModelFiles files = find_model(cfg, locate(options.weights, Needs::weights), options.names);
  const bool is_int8 = implied_precision(options.precision, options.calibration) == "int8";
  if (is_int8 && (files.weights || !options.calibration.empty()))
    files.calibration = find_calibration(files, options.calibration);
  return files;
}

Compiled compile(const ModelFiles& files, const LoadOptions& options, Purpose purpose) {
  Network network = read_network(files.cfg.file, options.size);
  if (purpose == Purpose::load) attach(network, files, options);
  ModelInfo info = describe(files, network, options);

  info.threads = thread_count(options.threads);
  const std::string precision = implied_precision(options.precision, options.calibration);
  const auto device = open_device(options.device, precision, info.threads, Use::inference, &info.warnings);
  CompileOptions how{network.nms_distance_power};
  if (device->precision() == Precision::int8) {
    const bool may_make_up = purpose == Purpose::inspect || info.seeded_weights || options.make_up_calibration;
    how.calibration = calibration_for(files, network, may_make_up);
    info.made_up_calibration = !files.calibration;
    if (files.calibration) info.calibration = files.calibration->path;
  }
  auto [fitted, budget] = fit(device, network.graph, how, options);
  // Each thread has scratch memory of its own, so a count that the caller left to us may have to give way.
  while (options.threads == 0 && info.threads > 1 && fitted.max_bytes() > budget.room()) {
    info.threads /= 2;
    std::tie(fitted, budget) = fit(open_device(options.device, precision, info.threads), network.graph, how, options);
  }
  // Someone who asks what a model needs should be told, also if there is not that much.
  if (purpose == Purpose::inspect) budget.free = std::numeric_limits<std::size_t>::max();
  require_room(fitted.plan, 1, budget);

  const DeviceInfo device_info = fitted.plan.device->info();
  info.detector = !fitted.plan.heads.empty();
  info.device = device_info.id;
  info.device_description = device_info.description;
  info.precision = precision_name(fitted.plan.device->precision());
  info.max_contexts = fitted.concurrency.contexts;
  info.max_batch = fitted.concurrency.batch;
  info.weights_bytes = fitted.plan.program_bytes();
  info.context_bytes = fitted.plan.context_bytes(1);
  info.max_bytes = fitted.max_bytes();
  info.int8_share = passes::int8_share(fitted.plan.graph);
  return {std::move(info), std::move(fitted.plan), std::move(network.class_tree)};
}

std::shared_ptr<const OutputDecoding> output_decoding(const Compiled& compiled) {
  const Graph& graph = compiled.plan.graph;
  OutputDecoding decoding{{compiled.info.input.width, compiled.info.input.height}, {}, {}, compiled.class_tree};
  for (const TensorId output : graph.outputs) decoding.shapes.push_back(graph.shapes[output]);
  for (const ExecutionPlan::Head& head : compiled.plan.heads)
    decoding.heads.push_back({head.op, graph.read(head.table)});
  return std::make_shared<const OutputDecoding>(std::move(decoding));
}

}  // namespace

Model::Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Model load_found(const ModelFiles& files, const LoadOptions& options) {
  Compiled compiled = compile(files, options, Purpose::load);
  const int threads = compiled.info.threads;
  auto decoding = output_decoding(compiled);
  const std::shared_ptr<const Model::State> state(new Model::State{
      std::move(compiled.info), options.memory_limit, std::move(decoding), Program(std::move(compiled.plan), threads)});
  state->scheduler();  // makes the first context, so that a lack of memory shows now
  return Model(state);
}

Model Model::load(const std::filesystem::path& model, const LoadOptions& options) {
  return at_boundary([&] { return load_found(find_files(model, options, Purpose::load), options); });
}

ModelInfo Model::inspect(const std::filesystem::path& model, const LoadOptions& options) {
  return at_boundary(
      [&] { return compile(find_files(model, options, Purpose::inspect), options, Purpose::inspect).info; });
}

const ModelInfo& Model::info() const {
  return state_->info;
}

}  // namespace nightglass
