// The same bytes as the body of each kind of request to the server.

#include <algorithm>
#include <string>

#include "harness.h"
#include "http.h"
#include "tensors.h"

namespace nightglass::fuzz {
namespace {

bool lies_within(std::string_view part, std::string_view whole) {
  return part.empty() || (part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size());
}

/// The first line is the Content-Type.
void try_form(std::string_view bytes) {
  const std::size_t end = std::min(bytes.find('\n'), bytes.size());
  const serve::Request request{.headers = {{"Content-Type", std::string(bytes.substr(0, end))}},
                               .body = std::string(bytes.substr(std::min(end + 1, bytes.size())))};
  require(lies_within(serve::read_upload(request).bytes, request.body), "an upload lies outside its body");
}

/// The JSON ends at the first form feed, and binary data may follow.
void try_tensors(std::string_view bytes) {
  const std::size_t json_bytes = std::min(bytes.find('\f'), bytes.size());
  const serve::Request request{.headers = {{"Inference-Header-Content-Length", std::to_string(json_bytes)}},
                               .body = std::string(bytes).erase(json_bytes, 1)};
  serve::InputTensor input = serve::read_infer_request(request).input;
  const std::size_t count = input.shape.empty() ? 1 : static_cast<std::size_t>(input.shape.front()) % 1024;
  if (input.datatype == "FP32") require(input.floats(count).size() == count, "floats are missing");
  if (input.datatype == "UINT8") require(input.bytes(count).size() == count, "bytes are missing");
  if (input.datatype == "BYTES") require(input.files(count).size() == count, "files are missing");
}

}  // namespace

void test_one(std::string_view bytes) {
  for (const auto parse : {try_form, try_tensors}) {
    try {
      parse(bytes);
    } catch (const serve::HttpError& http_error) {
      require(http_error.code < serve::HttpStatus::internal_error, http_error.what());
    }
  }
}

}  // namespace nightglass::fuzz
