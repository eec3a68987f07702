// Reads a request of the Open Inference Protocol.

#include <algorithm>

#include "tensors.h"

namespace nightglass::serve {
namespace {

using Event = Json::parse_event_t;

/// Takes the input's values aside as they are parsed, and bounds the rest. As a tree, a body of zeros and commas would
/// take many times its size.
class TensorFilter {
 public:
  explicit TensorFilter(InputTensor& input) : input_(input) {}

  /// Returns whether the tree is to keep `value`.
  bool operator()(int depth, Event event, Json& value) {
    if (depth > kDeepest) refuse("the JSON is nested more than {} deep", kDeepest);
    if (event == Event::key && depth == 1) in_inputs_ = value == "inputs";
    if (event == Event::key && depth <= kTensorDepth) in_data_ = in_inputs_ && depth == kTensorDepth && value == "data";
    if (!in_data_ || depth <= kTensorDepth) return keep();

    if (event == Event::array_start || event == Event::array_end) return event == Event::array_start;
    if (value.is_number()) {
      input_.numbers.push_back(value.get<float>());
    } else if (value.is_string()) {
      keep();
      input_.strings.push_back(std::move(value.get_ref<std::string&>()));
    } else {
      refuse("the input's data has something other than numbers, strings and lists of them");
    }
    return false;
  }

 private:
  static constexpr int kTensorDepth = 3;  // {"inputs": [{"data": ...
  static constexpr int kDeepest = 16;
  static constexpr int kMostOthers = 10'000;

  bool keep() {
    if (++others_ > kMostOthers) refuse("the JSON has more than {} items besides the input's numbers", kMostOthers);
    return true;
  }

  InputTensor& input_;
  bool in_inputs_ = false;
  bool in_data_ = false;
  int others_ = 0;
};

struct Kind {
  bool (Json::*matches)() const noexcept;
  std::string_view name;
};
constexpr Kind kObject{&Json::is_object, "an object"};
constexpr Kind kList{&Json::is_array, "a list"};
constexpr Kind kString{&Json::is_string, "a string"};
constexpr Kind kBoolean{&Json::is_boolean, "true or false"};
constexpr Kind kCount{&Json::is_number_unsigned, "a whole number from 0"};

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump(value);
}

const Json& require(const Json& value, const Kind& kind, std::string_view what) {
  if (!(value.*kind.matches)()) {
    refuse("{} is the {} {}; expected {}", what, value.type_name(), excerpt(text_of(value)), kind.name);
  }
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it is a part of the parsed tree
}

/// Null is as good as absent, since some clients write every field that they know.
const Json* optional(const Json* object, const char* key, const Kind& kind) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(key);
  return found == object->end() || found->is_null() ? nullptr : &require(*found, kind, key);
}

const Json& required(const Json& object, const char* key, const Kind& kind, std::string_view owner) {
  const Json* value = optional(&object, key, kind);
  if (value == nullptr) refuse("{} has no \"{}\"; expected {} there", owner, key, kind.name);
  return *value;
}

const Json* tensor_parameters(const Json& tensor) {
  const Json* parameters = optional(&tensor, "parameters", kObject);
  if (parameters != nullptr && parameters->contains("shared_memory_region")) {
    refuse("shared memory is not supported. Send and take tensors in the body");
  }
  return parameters;
}

void read_input(const Json& tensor, InputTensor& input) {
  input.name = text_of(required(tensor, "name", kString, "the input"));
  input.datatype = text_of(required(tensor, "datatype", kString, "the input"));
  for (const Json& extent : required(tensor, "shape", kList, "the input")) {
    if (require(extent, kCount, "an extent of the shape").get<std::uint64_t>() > INT32_MAX) {
      refuse("an extent of the shape is {}; expected at most {}", text_of(extent), INT32_MAX);
    }
    input.shape.push_back(extent.get<std::int64_t>());
  }
  if (const Json* size = optional(tensor_parameters(tensor), "binary_data_size", kCount)) {
    input.binary_size = size->get<std::uint64_t>();
    if (!input.numbers.empty() || !input.strings.empty()) refuse("the input has both data and a binary_data_size");
  } else {
    required(tensor, "data", kList, "the input");
  }
}

RequestedOutput read_output(const Json& tensor) {
  RequestedOutput output{text_of(required(tensor, "name", kString, "an output"))};
  const Json* parameters = tensor_parameters(tensor);
  if (const Json* binary = optional(parameters, "binary_data", kBoolean)) output.binary = binary->get<bool>();
  if (const Json* count = optional(parameters, "classification", kCount))
    output.best_classes = count->get<std::uint64_t>();
  return output;
}

void read_parameters(const Json& parameters, InferRequest& request) {
  for (const auto& [name, value] : parameters.get_ref<const Json::object_t&>()) {
    // Hints that the protocol's clients add, which change no result.
    if (name == "priority" || name == "content_type" || name == "headers" || value.is_null()) continue;
    if (name == "binary_data_output") {
      request.binary_outputs = require(value, kBoolean, name).get<bool>();
    } else if (name == "timeout") {  // Triton's is in microseconds, and 0 stands for none
      const auto microseconds = require(value, kCount, "timeout, in microseconds,").get<std::uint64_t>();
      if (microseconds > 0) request.options.emplace_back(name, fmt::format("{}e-6", microseconds));
    } else {
      request.options.emplace_back(name, text_of(value));
    }
  }
}

Json parse(std::string_view text, InputTensor& input) try {
  // The parser keeps all text since its last number or string, and an error spells each line break out in 8 bytes.
  constexpr int kMostBreaks = 10'000;
  for (int breaks = 0; const char c : text) {
    breaks = c == '"' || (c >= '0' && c <= '9') ? 0 : breaks + static_cast<int>(c == '\n' || c == '\r' || c == '\t');
    if (breaks > kMostBreaks) refuse("the JSON has more than {} line breaks and tabs between two values", kMostBreaks);
  }
  input.numbers.reserve(std::ranges::count(text, ',') + 1);  // growing would hold two copies
  TensorFilter filter(input);
  return Json::parse(text.begin(), text.end(), std::ref(filter));
} catch (const Json::out_of_range& error) {
  const std::string_view reason = error.what();
  refuse("the request has the number {:.100}, which is too large for FP32", reason.substr(reason.rfind(' ') + 1));
} catch (const Json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find(' ') + 1);  // the library's own number for the error
  refuse("the request is not JSON: {:.200}. If binary data follows it, set Inference-Header-Content-Length",
         reason.substr(0, reason.find("; last read")));
}

/// Of the body's first part. The binary tensors follow it.
std::size_t json_length(const Request& http) {
  const auto text = http.header("inference-header-content-length");
  if (!text) return http.body.size();
  const std::optional<std::size_t> length = parse_number<std::size_t>(*text);
  if (!length || *length > http.body.size()) {
    refuse("Inference-Header-Content-Length is {}; expected the length of the JSON, within the body's {} bytes",
           excerpt(*text), http.body.size());
  }
  return *length;
}

}  // namespace

InferRequest read_infer_request(const Request& http) {
  const std::string_view text = std::string_view(http.body).substr(0, json_length(http));
  InferRequest request;
  InputTensor& input = request.input;
  const Json root = parse(text, input);
  require(root, kObject, "the request");
  const Json& inputs = required(root, "inputs", kList, "the request");
  if (inputs.size() != 1)
    refuse("the request has {} inputs; expected one, as the model's metadata says", inputs.size());
  read_input(require(inputs.front(), kObject, "the input"), input);
  input.binary = std::string_view(http.body).substr(text.size());
  if (input.binary.size() != input.binary_size.value_or(0)) {
    refuse("{} bytes follow the JSON, but the binary_data_size of {} is {}", input.binary.size(), excerpt(input.name),
           input.binary_size.value_or(0));
  }
  if (const Json* id = optional(&root, "id", kString)) request.id = text_of(*id);
  if (const Json* parameters = optional(&root, "parameters", kObject)) read_parameters(*parameters, request);
  if (const Json* outputs = optional(&root, "outputs", kList)) {
    for (const Json& output : *outputs) request.outputs.push_back(read_output(require(output, kObject, "an output")));
  }
  return request;
}

}  // namespace nightglass::serve
