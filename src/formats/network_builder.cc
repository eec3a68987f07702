#include "formats/network_builder.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"

namespace nightglass {

LayerBuilder::LayerBuilder(Network& network)
    : network_(network),
      number_(static_cast<int>(network.layers.size())),
      tensor_(number_ == 0 ? Graph::kInput : network.layer_outputs.back()) {}

std::vector<int> LayerBuilder::references(std::string_view key) {
  std::vector<int> layers = section().integers(key);
  if (layers.empty() || layers.size() > limits::kSourcesOfLayer) {
    section().reject(key, fmt::format("[{}] has {} layers in {}=; expected 1 to {}", section().name(), layers.size(),
                                      key, limits::kSourcesOfLayer));
  }
  for (int& layer : layers) {
    if (layer < -number_ || layer >= number_) {
      section().reject(key, fmt::format("{}={} refers to layer {}, and layer {} can read only {}", key,
                                        section().text(key), layer < 0 ? number_ + layer : layer, number_,
                                        number_ == 0 ? "the input" : fmt::format("layers 0 to {}", number_ - 1)));
    }
    if (layer < 0) layer += number_;
  }
  return layers;
}

int LayerBuilder::reference(std::string_view key) {
  const std::vector<int> layers = references(key);
  if (layers.size() > 1) {
    section().warn(section().line_of(key), fmt::format("only the first layer in {}= counts, as in Darknet", key));
  }
  return layers.front();
}

void LayerBuilder::apply(const Operation& op, std::vector<ParameterId> parameters) {
  combine(op, {tensor_}, std::move(parameters));
}

void LayerBuilder::combine(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameters) {
  tensor_ = network_.graph.add(op, std::move(inputs), std::move(parameters), number_);
}

ParameterId LayerBuilder::stored(StoredArray::Kind kind, std::size_t rows, std::size_t columns, float initial,
                                 StoredArray::Transposed transposed) {
  using Kind = StoredArray::Kind;
  if (section().flag("dontload")) {
    if (kind == Kind::weights || (kind == Kind::scale && section().name() == "batchnorm")) {
      section().warn(section().line_of("dontload"),
                     fmt::format("dontload=1 leaves layer {} untrained, so results that depend on it mean nothing. "
                                 "Remove the line unless you are training",
                                 number_));
    }
    return filled(rows, columns, initial);
  }
  // A [batchnorm] section pays no heed to dontloadscales.
  if (kind != Kind::weights && kind != Kind::bias && section().name() != "batchnorm" &&
      section().flag("dontloadscales")) {
    if (kind == Kind::scale) {
      section().warn(section().line_of("dontloadscales"),
                     fmt::format("dontloadscales=1 leaves the batch norm of layer {} at scale 1, mean 0 and variance "
                                 "0, as in Darknet. Remove the line unless you are training",
                                 number_));
    }
    return filled(rows, columns, initial);
  }
  const ParameterId id = network_.graph.add_parameter({rows, columns});
  network_.arrays.push_back({number_, kind, id, transposed});
  return id;
}

ParameterId LayerBuilder::filled(std::size_t rows, std::size_t columns, float value) {
  return network_.graph.add_parameter(filled_parameter(rows, columns, value));
}

void LayerBuilder::finish(std::string details, double flops) {
  network_.layers.push_back({std::string(section().name()), std::move(details), shape(), flops / 1e9});
  network_.layer_outputs.push_back(tensor_);
}

}  // namespace nightglass
