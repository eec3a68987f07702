// Weights from a counter-based generator, so that any part of any array can be made on its own. Recorded
// outputs depend on every bit of this.

#include <cmath>

#include "base/random.h"
#include "formats/weights.h"

namespace nightglass {
namespace {

using Kind = StoredArray::Kind;

struct Uniform {
  double centre = 0;
  double spread = 1;
};

/// The variance of a layer's weights times its fan-in: what makes up for its activation and its neighbours.
double power(const Cfg& cfg, int layer) {
  const auto section = [&](int at) { return at >= 0 && at < std::ssize(cfg.layers) ? cfg.layers[at].name() : ""; };
  const std::string_view activation = cfg.layers[layer].text("activation");
  double result = 1;
  if (activation == "leaky" || activation == "relu" || activation == "relu6") result = 2;
  if (activation == "ramp") result = 1.6;
  if (activation == "mish") result = 2.1;
  if (activation == "swish") result = 1.9;

  int next = layer + 1;
  while (section(next) == "dropout") ++next;
  const std::string_view after = section(layer + 1);
  if (layer == 0) result *= 8;
  if (section(next) == "shortcut") result *= 0.025;
  if (after == "yolo" || after == "Gaussian_yolo" || after == "region") result *= 0.5;
  if (section(layer - 1) == "scale_channels") result *= 3;
  if (section(layer - 1) == "maxpool") result *= 0.75;
  return result;
}

Uniform distribution(const Cfg& cfg, const StoredArray& array, std::size_t fan_in) {
  const Section& section = cfg.layers[array.layer];
  if (array.kind == Kind::scale) return {1, 0.25};
  if (array.kind == Kind::mean) return {0, 0.1};
  if (array.kind == Kind::variance) return {1.1, 0.5};
  if (array.kind == Kind::bias) {
    // A positive bias keeps swish from either dying out or blowing up with depth.
    if (section.text("activation") == "swish") return {0.3, 0.25};
    return {0, section.text("activation") == "mish" ? 0.5 : 0.1};
  }
  if (section.name() == "shortcut") return {0.6, 0.5};
  if (section.name() == "implicit") return {0, 1};
  return {0, std::sqrt(3 * power(cfg, array.layer) / static_cast<double>(fan_in))};
}

}  // namespace

void attach_seeded_weights(Network& network, std::uint32_t seed) {
  for (const StoredArray& array : network.arrays) {
    Parameter& parameter = network.graph.parameters[array.parameter];
    const RandomStream stream(seed, 8 * (array.layer + 1) + static_cast<int>(array.kind));
    const Uniform uniform = distribution(network.cfg, array, parameter.columns);
    set_stored_source(parameter, array.transposed == StoredArray::Transposed::yes,
                      [stream, uniform](std::size_t first, std::span<float> out) {
                        for (std::size_t i = 0; i < out.size(); ++i) {
                          const auto top = static_cast<std::int32_t>(stream.bits(first + i) >> 40);
                          out[i] = static_cast<float>(uniform.centre + uniform.spread * (top * 0x1p-23 - 1));
                        }
                      });
  }
}

}  // namespace nightglass
