#include "protocol.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensors.h"

namespace nightglass::serve {
namespace {

constexpr std::int64_t kAny = -1;
constexpr std::int64_t kMostImages = 1024;

struct TensorSpec {
  std::string name;
  std::string_view datatype;
  Extents shape;
};

TensorSpec input_spec(const ProtocolModel& served) {
  const Shape& network = served.model->info().input;
  if (served.input == Input::file) return {"image", "BYTES", {kAny}};
  if (served.input == Input::pixels) return {"pixels", "UINT8", {kAny, kAny, kAny, network.channels}};
  return {"input", "FP32", {kAny, network.channels, network.height, network.width}};
}

/// In the order in which they are computed below.
std::vector<TensorSpec> output_specs(const ProtocolModel& served) {
  std::vector<TensorSpec> specs;
  if (served.input == Input::network) {
    for (Extents shape : served.model->output_shapes()) {
      shape.front() = kAny;
      specs.push_back({fmt::format("output_{}", specs.size()), "FP32", shape});
    }
    return specs;
  }
  if (served.model->info().detector) specs.push_back({"boxes", "FP32", {kAny, kAny, 4}});
  specs.push_back({"scores", "FP32", {kAny, kAny}});
  specs.push_back({"class_ids", "INT32", {kAny, kAny}});
  specs.push_back({"names", "BYTES", {kAny, kAny}});
  specs.push_back({"counts", "INT32", {kAny}});
  return specs;
}

/// Also gives the input's shape the spec's rank, where what was meant is plain.
void check_input(const ProtocolModel& served, InputTensor& input) {
  TensorSpec spec = input_spec(served);
  if (input.name != spec.name || input.datatype != spec.datatype) {
    refuse(
        "the input is {} of type {}, but {} takes \"{}\" of type {}. Image files go to {name}, UINT8 pixels to "
        "{name}.pixels, and the network's FP32 input to {name}.network",
        excerpt(input.name), excerpt(input.datatype), served.name(), spec.name, spec.datatype,
        fmt::arg("name", served.model->name()));
  }
  Extents shape = input.shape;
  if (served.input == Input::file && shape.size() == 2 && shape.back() == 1) shape.pop_back();  // as Triton batches
  if (shape.size() + 1 == spec.shape.size()) shape.insert(shape.begin(), 1);
  // Grey, RGB and RGBA are converted as those of a file are.
  if (served.input == Input::pixels && shape.size() == 4 && shape[3] >= 1 && shape[3] <= 4) spec.shape[3] = shape[3];
  const auto fits = [](std::int64_t found, std::int64_t wanted) {
    return wanted == kAny ? found > 0 : found == wanted;
  };
  if (!std::ranges::equal(shape, spec.shape, fits)) {
    refuse("the shape of {} is {:.100}; expected {}, where -1 is any size from 1", spec.name, dump(input.shape),
           dump(spec.shape));
  }
  if (shape.front() > kMostImages) {
    refuse<HttpStatus::too_large>("the request has {} images, and the limit is {}", shape.front(), kMostImages);
  }
  input.shape = shape;
}

/// For each output that is wanted, its place among the specs. Asking for none is asking for all.
std::vector<std::size_t> check_outputs(const ProtocolModel& served, std::vector<RequestedOutput>& wanted) {
  const std::vector<TensorSpec> specs = output_specs(served);
  if (wanted.empty()) {
    for (const TensorSpec& spec : specs) wanted.push_back({spec.name});
  }
  std::vector<std::size_t> places;
  for (const RequestedOutput& output : wanted) {
    const std::size_t place = std::ranges::find(specs, output.name, &TensorSpec::name) - specs.begin();
    if (place == specs.size()) {
      refuse("{} has no output {}; it has {}", served.name(), excerpt(output.name),
             dump(json_list(specs, &TensorSpec::name)));
    }
    if (std::ranges::count(places, place) > 0) refuse("the output {} is asked for twice", output.name);
    if (output.best_classes > 0 && (served.input != Input::network || served.model->info().detector)) {
      refuse("classification is for the output of a classifier's network, as NAME.network gives it");
    }
    places.push_back(place);
  }
  return places;
}

/// A row for each image, as long as the longest. The rest of a row is class -1, with zeros and empty names.
std::vector<OutputTensor> as_tensors(const std::vector<PipelineItem>& items, bool with_boxes) {
  std::vector<std::int32_t> counts;
  counts.reserve(items.size());
  for (const PipelineItem& one : items) counts.push_back(static_cast<int>(one.detections.size() + one.classes.size()));
  const std::int64_t images = std::ssize(items);
  const std::int64_t longest = std::ranges::max(counts);

  std::vector<float> boxes(images * longest * 4);
  std::vector<float> scores(images * longest);
  std::vector<std::int32_t> class_ids(images * longest, -1);
  std::vector<std::string> names(images * longest);
  for (std::int64_t image = 0; image < images; ++image) {
    std::int64_t at = image * longest;
    const auto add = [&](const auto& found) {
      scores[at] = found.score;
      class_ids[at] = found.class_id;
      names[at++] = found.name;
    };
    std::ranges::for_each(items[image].classes, add);
    for (const Detection& found : items[image].detections) {
      std::ranges::copy(std::array{found.box.left, found.box.top, found.box.width, found.box.height}, &boxes[4 * at]);
      add(found);
    }
  }
  std::vector<OutputTensor> tensors;
  if (with_boxes) tensors.push_back({.shape = {images, longest, 4}, .values = std::move(boxes)});
  tensors.push_back({.shape = {images, longest}, .values = std::move(scores)});
  tensors.push_back({.shape = {images, longest}, .values = std::move(class_ids)});
  tensors.push_back({.shape = {images, longest}, .values = std::move(names)});
  tensors.push_back({.shape = {images}, .values = std::move(counts)});
  return tensors;
}

std::vector<PipelineItem> run_files(ServedModel& model, InputTensor& input, const RequestOptions& options,
                                    const Request& request) {
  const std::vector<std::string_view> files = input.files(input.shape.front());
  const auto source = [&](std::size_t i) {
    return ImageBytes{std::as_bytes(std::span(files[i])), fmt::format("{}[{}]", input.name, i)};
  };
  return model.run_images(files.size(), source, options, request);
}

std::vector<PipelineItem> run_pixels(ServedModel& model, InputTensor& input, const RequestOptions& options,
                                     const Request& request) {
  const std::int64_t images = input.shape[0];
  const ImageView view{.width = static_cast<int>(input.shape[2]),
                       .height = static_cast<int>(input.shape[1]),
                       .channels = static_cast<int>(input.shape[3])};
  const std::int64_t pixels = input.shape[1] * input.shape[2];
  if (pixels > *options.read.max_pixels) {
    refuse("{} has {}x{} pixels, and the limit is {}", input.name, view.width, view.height, *options.read.max_pixels);
  }
  const std::string_view bytes = input.bytes(images * pixels * view.channels);
  const auto source = [&](std::size_t i) {
    ImageView image = view;
    image.data = bytes.data() + i * pixels * view.channels;
    return image;
  };
  return model.run_images(images, source, options, request);
}

std::size_t elements_of(const Extents& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
}

std::vector<OutputTensor> run_network(ServedModel& model, InferRequest& infer, const RequestOptions& options,
                                      const Request& request) {
  constexpr std::size_t kBytesInJson = 12;
  const auto in_json = [&](const RequestedOutput& output) { return !output.binary.value_or(infer.binary_outputs); };
  InputTensor& input = infer.input;
  std::size_t bytes = 0;
  for (const Extents& shape : model.output_shapes()) bytes += input.shape.front() * elements_of(shape);
  bytes *= std::ranges::any_of(infer.outputs, in_json) ? kBytesInJson : sizeof(float);
  if (bytes > model.max_answer_bytes()) {
    refuse<HttpStatus::too_large>(
        "the answer would have about {} bytes, and the limit is {} (--max-buffered). Send fewer images", bytes,
        model.max_answer_bytes());
  }
  const std::span<const float> values = input.floats(elements_of(input.shape));
  request.reserve(bytes);
  std::vector<OutputTensor> tensors;
  for (Tensor& output : model.forward({values.data(), input.shape}, options.time_left(request))) {
    tensors.push_back({.shape = output.shape, .values = std::move(output.values)});
  }
  return tensors;
}

/// Each image's best scores, as "score:index:name".
OutputTensor best_classes(const OutputTensor& tensor, std::size_t wanted, const std::vector<std::string>& names) {
  const auto& scores = std::get<std::vector<float>>(tensor.values);
  const std::size_t classes = scores.size() / tensor.shape.front();
  const auto count = static_cast<std::int64_t>(std::min(wanted, classes));
  std::vector<std::string> labels;
  std::vector<std::size_t> order(classes);
  for (const float* row = scores.data(); row != scores.data() + scores.size(); row += classes) {
    std::iota(order.begin(), order.end(), 0);
    const auto rank = [&](std::size_t k) { return std::pair(std::isnan(row[k]) ? INFINITY : -row[k], k); };
    std::ranges::partial_sort(order, order.begin() + count, {}, rank);
    for (const std::size_t k : std::span(order).first(count)) {
      labels.push_back(fmt::format("{}:{}{}", row[k], k, k < names.size() ? ":" + names[k] : ""));
    }
  }
  return {.shape = {tensor.shape.front(), count}, .values = std::move(labels)};
}

}  // namespace

std::string ProtocolModel::name() const {
  constexpr std::array kSuffixes{"", ".pixels", ".network"};
  return model->name() + kSuffixes[static_cast<std::size_t>(input)];
}

Json ProtocolModel::metadata() const {
  const auto write = [](const TensorSpec& spec) {
    return Json{{"name", spec.name}, {"datatype", spec.datatype}, {"shape", spec.shape}};
  };
  return {{"name", name()},
          {"versions", {kModelVersion}},
          {"platform", "nightglass"},
          {"inputs", Json::array({write(input_spec(*this))})},
          {"outputs", json_list(output_specs(*this), write)}};
}

Json ProtocolModel::configuration() const {
  const auto write = [](const TensorSpec& spec) {
    const std::string type = fmt::format("TYPE_{}", spec.datatype == "BYTES" ? "STRING" : spec.datatype);
    return Json{{"name", spec.name}, {"data_type", type}, {"dims", spec.shape}};
  };
  // To Triton, a max_batch_size of 0 says that the dims have the batch in them.
  return {{"name", name()},
          {"platform", "nightglass"},
          {"backend", "nightglass"},
          {"max_batch_size", 0},
          {"input", Json::array({write(input_spec(*this))})},
          {"output", json_list(output_specs(*this), write)}};
}

Response ProtocolModel::infer(RequestOptions options, const Request& request) const {
  InferRequest call = read_infer_request(request);
  options.apply(call.options);
  check_input(*this, call.input);
  const std::vector<std::size_t> places = check_outputs(*this, call.outputs);

  const auto run = input == Input::file ? run_files : run_pixels;
  std::vector<OutputTensor> all = input == Input::network
                                      ? run_network(*model, call, options, request)
                                      : as_tensors(run(*model, call.input, options, request), model->info().detector);
  std::vector<OutputTensor> outputs;
  for (const RequestedOutput& wanted : call.outputs) {
    OutputTensor& tensor = all[places[outputs.size()]];
    if (wanted.best_classes > 0) tensor = best_classes(tensor, wanted.best_classes, model->info().names);
    tensor.name = wanted.name;
    tensor.binary = wanted.binary.value_or(call.binary_outputs);
    outputs.push_back(std::move(tensor));
  }
  return write_infer_response(name(), call.id, outputs);
}

}  // namespace nightglass::serve
