#pragma once

#include <array>
#include <string>
#include <string_view>

#include "http.h"
#include "served_model.h"

// What our models are in the Open Inference Protocol.
namespace nightglass::serve {

/// A model of the protocol has one list of inputs, all of which a client must send. So each thing that can be sent has
/// a model of its own, whose metadata says all that there is to know.
enum class Input { file, pixels, network };

struct ProtocolModel {
  ServedModel* model;
  Input input;

  /// NAME, NAME.pixels or NAME.network.
  std::string name() const;

  Json metadata() const;
  /// Triton's `config`, which its tools read beside the metadata.
  Json configuration() const;
  Response infer(RequestOptions options, const Request& request) const;
};

inline constexpr std::array kInputs{Input::file, Input::pixels, Input::network};

}  // namespace nightglass::serve
