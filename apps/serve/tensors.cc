#include "tensors.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "json.h"

namespace nightglass::serve {
namespace {

static_assert(std::endian::native == std::endian::little, "binary tensors are copied as they are");

/// Either alphabet, with or without padding and line breaks.
std::string from_base64(std::string_view text, std::string_view tensor) {
  static const auto kValues = [] {
    std::array<std::int8_t, 256> values{};
    values.fill(-1);
    std::int8_t next = 0;
    for (const unsigned char c : std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")) {
      values[c] = next++;
    }
    values['-'] = values['+'];
    values['_'] = values['/'];
    return values;
  }();
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  std::uint32_t bits = 0;
  int held = 0;
  for (const unsigned char c : text) {
    if (c == '=') held = 0;  // pieces that were encoded one by one each end in padding
    if (c == '=' || c == '\n' || c == '\r') continue;
    if (kValues[c] < 0) {
      refuse("{} has {}; expected an image file's bytes in base64. The server opens no path or address", tensor,
             excerpt(text));
    }
    bits = bits << 6 | kValues[c];
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  return bytes;
}

void require_count(const InputTensor& input, std::string_view what, std::size_t found, std::size_t needed) {
  if (found == needed) return;
  refuse("{} has {} {}, but {} of shape {} needs {}", input.name, found, what, input.datatype, json_list(input.shape),
         needed);
}

void require_numbers(const InputTensor& input, std::size_t count, std::size_t bytes_each) {
  if (input.binary_size) return require_count(input, "bytes", input.binary.size(), count * bytes_each);
  if (!input.strings.empty()) refuse("the data of {} has strings; expected numbers for {}", input.name, input.datatype);
  require_count(input, "numbers", input.numbers.size(), count);
}

template <class Number>
void append_binary(std::string& out, std::span<const Number> values) {
  if (!values.empty()) out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void append_binary(std::string& out, std::span<const std::string> values) {
  for (const std::string& value : values) {
    const auto length = static_cast<std::uint32_t>(value.size());
    append_binary(out, std::span(&length, 1));
    out += value;
  }
}

template <class Number>
std::string as_json(Number value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string as_json(const std::string& value) {
  return json_string(value);
}

}  // namespace

std::span<const float> InputTensor::floats(std::size_t count) {
  require_numbers(*this, count, sizeof(float));
  if (binary_size) {  // they follow the JSON directly, and so are not aligned
    numbers.resize(count);
    std::memcpy(numbers.data(), binary.data(), binary.size());
  }
  constexpr float kBrightest = 2;  // resizing may overshoot 1 a little
  for (const float& value : numbers) {
    if (std::abs(value) <= kBrightest) continue;
    refuse("value {} of {} is {}; expected 0 to 1. If white is 255, divide by it", &value - numbers.data(), name,
           value);
  }
  return numbers;
}

std::string_view InputTensor::bytes(std::size_t count) {
  require_numbers(*this, count, 1);
  if (binary_size) return binary;
  std::string& bytes = strings.emplace_back();
  for (const float value : numbers) {
    if (value < 0 || value > 255 || value != std::floor(value)) {
      refuse("value {} of {} is {}; expected whole numbers from 0 to 255", bytes.size(), name, value);
    }
    bytes += static_cast<char>(static_cast<std::uint8_t>(value));
  }
  return bytes;
}

std::vector<std::string_view> InputTensor::files(std::size_t count) {
  if (!binary_size) {
    if (!numbers.empty()) refuse("the data of {} has numbers; expected strings in base64 for BYTES", name);
    require_count(*this, "strings", strings.size(), count);
    for (std::string& text : strings) text = from_base64(text, name);
    return {strings.begin(), strings.end()};
  }
  std::vector<std::string_view> files;
  std::string_view rest = binary;
  while (files.size() < count) {
    std::uint32_t length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() < sizeof length + length) {
      refuse("element {} of {} is cut short. Each element of BYTES is its length in 4 bytes, and then that many",
             files.size(), name);
    }
    files.push_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  require_count(*this, "bytes", binary.size(), binary.size() - rest.size());
  return files;
}

InferRequest read_infer_request(const Request& request) {
  const std::string_view body = request.body;
  std::size_t json_bytes = body.size();
  if (const auto text = request.header("inference-header-content-length")) {
    const auto [end, problem] = std::from_chars(text->data(), text->data() + text->size(), json_bytes);
    if (problem != std::errc() || end != text->data() + text->size() || json_bytes > body.size()) {
      refuse("Inference-Header-Content-Length is {}; expected the length of the JSON, within the body's {} bytes",
             excerpt(*text), body.size());
    }
  }
  InferRequest infer = parse_infer_request(body.substr(0, json_bytes));
  InputTensor& input = infer.input;
  input.binary = body.substr(json_bytes);
  if (input.binary.size() != input.binary_size.value_or(0)) {
    refuse("{} bytes follow the JSON, but the binary_data_size of {} is {}", input.binary.size(), excerpt(input.name),
           input.binary_size.value_or(0));
  }
  return infer;
}

Response write_infer_response(std::string_view model, const std::optional<std::string>& id,
                              std::span<const OutputTensor> outputs) {
  constexpr std::array kDatatypes{"FP32", "INT32", "BYTES"};
  std::string json = fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)", json_string(model),
                                 kModelVersion, id ? fmt::format(R"("id":{},)", json_string(*id)) : "");
  std::optional<std::string> binary;
  for (const OutputTensor& output : outputs) {
    json += fmt::format(R"({}{{"name":"{}","datatype":"{}","shape":{},)", &output == outputs.data() ? "" : ",",
                        output.name, kDatatypes[output.values.index()], json_list(output.shape));
    if (output.binary) {
      if (!binary) binary.emplace();
      const std::size_t before = binary->size();
      std::visit([&](const auto& values) { append_binary(*binary, std::span(values)); }, output.values);
      json += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", binary->size() - before);
    } else {
      const auto each = [](const auto& value) { return as_json(value); };
      json += R"("data":)";
      json += std::visit([&](const auto& values) { return json_list(values, each); }, output.values);
      json += '}';
    }
  }
  json += "]}";
  if (!binary) return {std::move(json)};
  const std::string json_bytes = std::to_string(json.size());
  return {.body = std::move(json += *binary),
          .content_type = "application/octet-stream",
          .headers = {{"Inference-Header-Content-Length", json_bytes}}};
}

}  // namespace nightglass::serve
