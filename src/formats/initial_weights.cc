#include <cmath>

#include "base/random.h"
#include "formats/weights.h"

namespace nightglass {

void attach_initial_weights(Network& network, std::uint64_t seed) {
  for (const StoredArray& array : network.arrays) {
    Parameter& parameter = network.graph.parameters[array.parameter];
    Section& section = network.cfg.layers[array.layer];
    const RandomStream random(seed, array.layer);
    const auto generate = [&](auto value_at) {
      set_stored_source(parameter, false, [value_at](std::size_t first, std::span<float> out) {
        for (float& value : out) value = value_at(first++);
      });
    };
    if (array.kind != StoredArray::Kind::weights || section.name() == "shortcut") {
      const bool is_factor = array.kind == StoredArray::Kind::scale || array.kind == StoredArray::Kind::weights;
      parameter = filled_parameter(parameter.rows, parameter.columns, is_factor ? 1 : 0);
    } else if (section.name() == "implicit") {
      const float mean = section.real("mean");
      const float deviation = section.real("std");
      generate([=](std::size_t i) { return mean + deviation * static_cast<float>(random.normal(i)); });
    } else {
      const double spread = std::sqrt(2 / static_cast<double>(parameter.columns));
      generate([=](std::size_t i) { return static_cast<float>(spread * (2 * random.uniform(i) - 1)); });
    }
  }
}

}  // namespace nightglass
