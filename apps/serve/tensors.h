#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "http.h"

// The messages of the Open Inference Protocol: JSON, followed by the bytes of the tensors that are binary.
namespace nightglass::serve {

using Extents = std::vector<std::int64_t>;

/// Every model here has one input, so every request has.
struct InputTensor {
  std::string name{};
  std::string datatype{};
  Extents shape{};

  std::optional<std::size_t> binary_size{};
  std::string_view binary{};  ///< In the request's body.
  // Otherwise, the JSON's `data`, flattened.
  std::vector<float> numbers{};
  std::vector<std::string> strings{};

  // Each takes the values out of whichever form they came in, and refuses if there are not `count` of them.
  std::span<const float> floats(std::size_t count);
  std::string_view bytes(std::size_t count);
  std::vector<std::string_view> files(std::size_t count);
};

struct RequestedOutput {
  std::string name{};
  std::optional<bool> binary{};
  std::size_t best_classes = 0;  ///< Triton's classification extension: so many labels in place of the scores.
};

struct InferRequest {
  std::optional<std::string> id{};
  Fields options{};  ///< Its parameters, less those of the protocol, as a query would have them.
  InputTensor input{};
  std::vector<RequestedOutput> outputs{};  ///< None stands for all.
  bool binary_outputs = false;
};

struct OutputTensor {
  std::string name{};
  Extents shape{};
  std::variant<std::vector<float>, std::vector<std::int32_t>, std::vector<std::string>> values{};
  bool binary = false;
};

/// Checks the message's form, but not whether it suits a model. The result points into `http`.
InferRequest read_infer_request(const Request& http);
Response write_infer_response(std::string_view model, const std::optional<std::string>& id,
                              std::span<const OutputTensor> outputs);

inline constexpr std::string_view kModelVersion = "1";

}  // namespace nightglass::serve
