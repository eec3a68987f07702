#include "train/detection_heads.h"

#include "base/errors.h"

namespace nightglass {

std::vector<DetectionHead> detection_heads(Network& network) {
  std::vector<Section>& layers = network.cfg.layers;
  std::vector<DetectionHead> heads;
  for (const Node& node : network.graph.nodes) {
    const auto* head = std::get_if<ops::Head>(&node.op);
    if (head == nullptr) continue;
    const Section& section = layers[node.layer];
    const bool region = head->kind == ops::Head::Kind::region;
    if (!region && head->kind != ops::Head::Kind::yolo) {
      section.reject("",
                     fmt::format("[{}] can detect, but cannot be trained. Start from a model with [yolo] or [region]",
                                 section.name()));
    }
    int convolution = node.layer - 1;
    while (convolution >= 0 && (layers[convolution].name() == "activation" || layers[convolution].name() == "dropout"))
      --convolution;
    if (convolution < 0 || layers[convolution].name() != "convolutional") {
      section.reject("", fmt::format("[{}] does not follow a convolution, so its classes cannot be changed. Edit the "
                                     "cfg, and train it from a .data file",
                                     section.name()));
    }
    const Shape input = network.graph.shapes[node.inputs[0]];
    heads.push_back({node.layer, convolution, region, head->anchors, {input.width, input.height}});
  }
  if (heads.empty()) {
    fail<InputError>(
        "{}: has no [yolo] or [region] layer; expected a detector to start from. A classifier trains from a .data file",
        network.cfg_name);
  }
  return heads;
}

}  // namespace nightglass
