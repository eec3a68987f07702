// From a user's files to an ONNX file. docs/export.md defines its inputs, outputs and metadata.

#include "nightglass/onnx.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/options.h"
#include "base/output.h"
#include "base/strings.h"
#include "formats/calibration.h"
#include "formats/model_files.h"
#include "nightglass/pull.h"
#include "nightglass/system.h"
#include "onnx/heads.h"
#include "onnx/layers.h"
#include "onnx/suppression.h"
#include "passes/quantize.h"
#include "passes/rewrite.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using onnx::kAnyBatch;
using onnx::Value;

/// Of the inputs, the outputs and the metadata. It goes up if any of them changes its meaning.
constexpr int kFormatVersion = 1;
constexpr std::array kOutputNames{"heads", "boxes", "nms"};

void check(const fs::path& output, const OnnxOptions& options) {
  if (!output.has_filename())
    fail<ArgumentError>("output is \"{}\"; expected a file, such as model.onnx", output.string());
  if (static_cast<std::size_t>(options.outputs) >= kOutputNames.size()) {
    fail<ArgumentError>("outputs is {}; expected heads, boxes or nms", static_cast<int>(options.outputs));
  }
  if (const std::string precision = lower_case(implied_precision(options.precision, options.calibration));
      precision != "auto" && precision != "fp32" && precision != "int8") {
    fail<ArgumentError>("precision is \"{}\"; an export has fp32 or int8", options.precision);
  }
  check_size(options.size);
  require_fraction("threshold", options.threshold);
  require_fraction("nms", options.nms);
  if (options.max_detections < 1 || options.max_detections > onnx::kMostCandidates) {
    fail<ArgumentError>("max_detections is {}; expected 1 to {}", options.max_detections, onnx::kMostCandidates);
  }
}

void require_one_file(const Network& network, std::size_t bytes) {
  if (bytes <= onnx::Message::kMostBytes) return;
  fail<InputError>("{}: needs {} bytes or more in ONNX, whose limit for a file is {}", network.cfg_name, bytes,
                   onnx::Message::kMostBytes);
}

std::size_t parameter_bytes(const Graph& graph) {
  std::size_t bytes = 0;
  for (const Node& node : graph.nodes) {
    const auto* convolution = std::get_if<ops::Convolution>(&node.op);
    const std::size_t each = convolution != nullptr && convolution->quantization ? 1 : sizeof(float);
    for (const ParameterId id : node.parameters) bytes += graph.parameters[id].size() * each;
  }
  return bytes;
}

/// Without their tensors. None for a classifier.
std::vector<onnx::Head> find_heads(const Graph& graph) {
  std::vector<onnx::Head> heads;
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<ops::Head>(&node.op);
    if (op != nullptr) heads.push_back({*op, graph.read(node.parameters[0]), graph.shapes[node.output]});
  }
  return heads;
}

onnx::Slots join_slots(const std::vector<onnx::Slots>& parts) {
  onnx::Slots all;
  for (const auto field :
       {&onnx::Slots::centres, &onnx::Slots::sizes, &onnx::Slots::objectness, &onnx::Slots::scores}) {
    std::vector<Value> values(parts.size());
    std::ranges::transform(parts, values.begin(), field);
    all.*field = concat(1, values);
  }
  for (const onnx::Slots& part : parts) all.count += part.count;
  return all;
}

void add_graph(onnx::Builder& builder, const Network& network, std::vector<onnx::Head> heads,
               const OnnxOptions& options) {
  const Graph& graph = network.graph;
  const std::vector<Value> outputs =
      add_network(graph, builder.input({"images", onnx::batch_of(graph.shapes[Graph::kInput])}));
  if (options.outputs == OnnxOutputs::heads) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      builder.output({fmt::format("output_{}", i), onnx::batch_of(graph.shapes[graph.outputs[i]])}, outputs[i]);
    }
    return;
  }

  builder.enter("boxes");
  const bool nms = options.outputs == OnnxOutputs::nms;
  // A distance between boxes depends on the image's proportions, so the letterbox is undone before suppression.
  std::optional<Value> image_sizes;
  if (nms && network.letterbox) image_sizes = builder.input({"image_sizes", {kAnyBatch, 2}});
  std::vector<onnx::Slots> parts;
  for (std::size_t i = 0; i < heads.size(); ++i) {
    heads[i].tensor = outputs[i];
    onnx::Slots& part = parts.emplace_back(decode_head(heads[i], image_sizes));
    if (nms) part.scores = scores_above(heads[i].op, part, options.threshold);
  }
  const onnx::Slots slots = join_slots(parts);
  if (nms) {
    builder.enter("nms");
    return output_detections(slots, network.classes, {options.nms, network.nms_distance_power, options.max_detections});
  }
  builder.output({"boxes", {kAnyBatch, slots.count, 4}}, to_boxes(slots.centres, slots.sizes));
  builder.output({"scores", {kAnyBatch, slots.count, network.classes}}, slots.scores);
  builder.output({"objectness", {kAnyBatch, slots.count}}, slots.objectness.reshape({slots.count}));
}

/// Its numbers are floats, so that they are written as in the cfg.
using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, float>;

Json anchors_of(const std::vector<onnx::Head>& heads) {
  Json lists = Json::array();
  for (const onnx::Head& head : heads) {
    Json& pairs = lists.emplace_back(Json::array());
    for (int i = 0; head.op.kind != ops::Head::Kind::detection && i < head.op.anchors; ++i) {
      pairs.push_back({head.table[2 * i], head.table[2 * i + 1]});
    }
  }
  return lists;
}

onnx::Metadata describe(const Network& network, const std::vector<onnx::Head>& heads, const ClassNames& classes,
                        const OnnxOptions& options) {
  constexpr std::array kColors{"gray", "gray_alpha", "rgb", "rgba", "other"};
  const int channels = network.graph.shapes[Graph::kInput].channels;
  onnx::Metadata metadata{{"format_version", std::to_string(kFormatVersion)},
                          {"outputs", kOutputNames[static_cast<int>(options.outputs)]},
                          {"names", Json(classes.names).dump()},
                          {"color", kColors[std::min<std::size_t>(channels, kColors.size()) - 1]},
                          {"pixel_range", "[0, 1]"},
                          {"resize", "bilinear_align_corners"},
                          {"fit", heads.empty() ? "center_crop" : (network.letterbox ? "letterbox" : "stretch")}};
  if (passes::int8_share(network.graph) > 0) metadata.emplace_back("precision", "int8");
  if (heads.empty()) return metadata;
  if (network.letterbox) metadata.emplace_back("letterbox_fill", "0.5");
  metadata.emplace_back("anchors", anchors_of(heads).dump());
  metadata.emplace_back("nms_distance_power", fmt::format("{}", network.nms_distance_power));
  if (options.outputs == OnnxOutputs::nms) {
    metadata.emplace_back("threshold", fmt::format("{}", options.threshold));
    metadata.emplace_back("nms", fmt::format("{}", options.nms));
  }
  return metadata;
}

std::vector<OnnxTensor> describe(const std::vector<onnx::Port>& ports) {
  std::vector<OnnxTensor> tensors(ports.size());
  std::ranges::transform(ports, tensors.begin(), [](const onnx::Port& port) {
    return OnnxTensor{port.name, port.type == onnx::Type::int32 ? "int32" : "float32", port.shape};
  });
  return tensors;
}

OnnxFile write_onnx(const ModelFiles& files, const fs::path& output, const OnnxOptions& options) {
  Network network = read_network(files.cfg.file, options.size);
  network.letterbox = options.letterbox.value_or(network.letterbox);
  const std::vector<onnx::Head> heads = find_heads(network.graph);
  if (heads.empty() && options.outputs != OnnxOutputs::heads) {
    fail<ArgumentError>("{} has no detection layer, so it gives no boxes. Export its heads", files.name);
  }
  attach_model_weights(network, files);
  const bool is_int8 = implied_precision(options.precision, options.calibration) == "int8";
  const std::optional<ModelFile> calibration = is_int8 ? find_calibration(files, options.calibration) : std::nullopt;
  if (is_int8 && !calibration) fail_missing_calibration(files);
  const ClassNames classes = class_names(files, network);
  const ProtectedInputs inputs{files.cfg.path,
                               classes.path,
                               options.names,
                               network.tree_file,
                               files.weights ? files.weights->path : "",
                               calibration ? calibration->path : ""};
  require_not_input(output);

  passes::prune(network.graph);
  passes::fold_weights(network.graph);
  if (calibration) passes::apply_calibration(network.graph, read_calibration(calibration->file, files, network.cfg));
  require_one_file(network, parameter_bytes(network.graph));  // before any of them is read
  onnx::Builder builder("input");
  add_graph(builder, network, heads, options);
  onnx::Message model = builder.model("darknet", version(), describe(network, heads, classes, options));
  require_one_file(network, model.size());

  OnnxFile file{output,        model.size(), onnx::kOpset, describe(builder.inputs()), describe(builder.outputs()),
                files.warnings};
  file.warnings.insert(file.warnings.end(), network.warnings.begin(), network.warnings.end());
  const std::string bytes = std::move(model).join();
  if (output.has_parent_path()) make_folder(output.parent_path());
  write_file(output, bytes);
  return file;
}

}  // namespace

OnnxFile export_onnx(const fs::path& model, const fs::path& output, const OnnxOptions& options) {
  return at_boundary([&] {
    check(output, options);
    const fs::path cfg = locate(model, options.weights.empty() ? Needs::model : Needs::cfg);
    return write_onnx(find_model(cfg, locate(options.weights, Needs::weights), options.names), output, options);
  });
}

}  // namespace nightglass
