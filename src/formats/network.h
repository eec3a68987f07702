#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/cfg.h"
#include "graph/graph.h"
#include "nightglass/model_info.h"

namespace nightglass {

/// An array of the weights file.
struct StoredArray {
  enum class Kind : std::uint8_t { bias, scale, mean, variance, weights };
  /// Whether the file holds the parameter's transpose.
  enum class Transposed : std::uint8_t { no, yes, if_file_is };

  int layer = 0;
  Kind kind = Kind::weights;
  ParameterId parameter = 0;
  Transposed transposed = Transposed::no;
};

/// All that a cfg file says about inference.
struct Network {
  /// Its outputs are those of the heads, or else the last layer's. Stored parameters have no source until weights are
  /// attached.
  Graph graph;
  Cfg cfg;
  std::string cfg_name{};
  std::vector<LayerInfo> layers{};
  std::vector<TensorId> layer_outputs{};
  std::vector<StoredArray> arrays{};  ///< In the order of the file.

  int classes = 0;  ///< Of the heads, or the length of a flat output. A feature map has none.
  bool letterbox = false;
  float nms_distance_power = 0;
  /// If the output is a softmax over a tree: its table, as ops/softmax.h defines it.
  std::vector<float> class_tree{};
  std::filesystem::path tree_file{};  ///< If a layer has read one.
  std::vector<std::string> warnings{};
  /// Only in a network for training: the parameter that holds ops::Controls.
  std::optional<ParameterId> controls{};
};

/// By how much the network shrinks its input at most.
Size total_stride(const Graph& graph);

/// `size` replaces the cfg's own. For training, dropout gets a node, and so does the normalising of a shortcut's
/// weights. Throws InputError with the file and the line.
Network read_network(const InputFile& cfg, std::optional<Size> size = {}, Use use = Use::inference);

}  // namespace nightglass
