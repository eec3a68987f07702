#include "tensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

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
  refuse("{} has {} {}, but {} of shape {} needs {}", input.name, found, what, input.datatype, dump(input.shape),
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

/// Without brackets. It takes a slice at a time, since a tree of all values would be several times their text.
template <class Value>
void append_json(std::string& out, std::span<const Value> values) {
  constexpr std::size_t kSlice = 4096;
  for (std::size_t start = 0; start < values.size(); start += kSlice) {
    const std::string list = dump(values.subspan(start, std::min(kSlice, values.size() - start)));
    if (start > 0) out += ',';
    out.append(list, 1, list.size() - 2);
  }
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

Response write_infer_response(std::string_view model, const std::optional<std::string>& id,
                              std::span<const OutputTensor> outputs) {
  constexpr std::array kDatatypes{"FP32", "INT32", "BYTES"};
  Json root{{"model_name", model}, {"model_version", kModelVersion}};
  if (id) root["id"] = *id;
  std::optional<std::string> binary;
  for (const OutputTensor& output : outputs) {
    Json& tensor = root["outputs"].emplace_back();
    tensor = {{"name", output.name}, {"datatype", kDatatypes[output.values.index()]}, {"shape", output.shape}};
    if (output.binary) {
      if (!binary) binary.emplace();
      const std::size_t before = binary->size();
      std::visit([&](const auto& values) { append_binary(*binary, std::span(values)); }, output.values);
      tensor["parameters"]["binary_data_size"] = binary->size() - before;
    } else {
      tensor["data"] = Json::array();
    }
  }
  // Fills the empty lists. No string can be mistaken for one, since its quotes are escaped.
  constexpr std::string_view kData = R"("data":[)";
  const std::string outline = dump(root);
  std::string json;
  std::size_t copied = 0;
  for (const OutputTensor& output : outputs) {
    if (output.binary) continue;
    const std::size_t list = outline.find(kData, copied) + kData.size();
    json.append(outline, copied, list - copied);
    std::visit([&](const auto& values) { append_json(json, std::span(values)); }, output.values);
    copied = list;
  }
  json.append(outline, copied);
  if (!binary) return {std::move(json)};
  const std::string json_bytes = std::to_string(json.size());
  return {.body = std::move(json += *binary),
          .content_type = "application/octet-stream",
          .headers = {{"Inference-Header-Content-Length", json_bytes}}};
}

}  // namespace nightglass::serve
