#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/network.h"

namespace nightglass {

/// What the code for one section needs in order to add its layer to a network.
class LayerBuilder {
 public:
  /// For the first section of the network's cfg that has no layer yet.
  explicit LayerBuilder(Network& network);

  Network& network() { return network_; }
  Section& section() { return network_.cfg.layers[number_]; }
  int number() const { return number_; }

  /// At first the previous layer's output; each new node takes its place.
  TensorId tensor() const { return tensor_; }
  Shape shape() const { return shape(tensor_); }
  Shape shape(TensorId id) const { return network_.graph.shapes[id]; }

  /// The earlier layers that a key lists. Throws InputError.
  std::vector<int> references(std::string_view key);
  /// For a key that takes only one.
  int reference(std::string_view key);
  TensorId output_of(int layer) const { return network_.layer_outputs[layer]; }

  /// Adds a node that reads `tensor()`.
  void apply(const Operation& op, std::vector<ParameterId> parameters = {});
  void combine(const Operation& op, std::vector<TensorId> inputs, std::vector<ParameterId> parameters = {});
  void continue_from(TensorId id) { tensor_ = id; }

  /// The next array of the weights file. If the section says not to load it, every value is `initial`.
  ParameterId stored(StoredArray::Kind kind, std::size_t rows, std::size_t columns, float initial = 0,
                     StoredArray::Transposed transposed = StoredArray::Transposed::no);
  ParameterId filled(std::size_t rows, std::size_t columns, float value);

  void finish(std::string details, double flops = 0);

 private:
  Network& network_;
  int number_;
  TensorId tensor_;
};

/// Each throws InputError, or ShapeError if the layer cannot take its input.
void build_layer(LayerBuilder& layer);
void build_head(LayerBuilder& layer);

/// The table that ops/softmax.h defines, from the file that the section's `tree` key names.
std::vector<float> read_class_tree(LayerBuilder& layer, std::size_t nodes);

}  // namespace nightglass
