#include "train/initial_weights.h"

#include <cmath>

#include "base/random.h"
#include "formats/stored_source.h"

namespace nightglass {

void attach_initial_weights(Network& network, std::uint64_t seed) {
  using Kind = StoredArray::Kind;
  for (const StoredArray& array : network.arrays) {
    Parameter& parameter = network.graph.parameters[array.parameter];
    Section& section = network.cfg.layers[array.layer];
    const RandomStream random(seed, array.layer);
    if (array.kind != Kind::weights || section.name() == "shortcut") {
      const bool is_factor = array.kind == Kind::scale || array.kind == Kind::weights;
      parameter = filled_parameter(parameter.rows, parameter.columns, is_factor ? 1 : 0);
    } else if (section.name() == "implicit") {
      set_stored_source(parameter, false,
                        [random, mean = section.real("mean"), deviation = section.real("std")](std::size_t first,
                                                                                               std::span<float> out) {
                          for (float& value : out)
                            value = mean + deviation * static_cast<float>(random.normal(first++));
                        });
    } else {
      set_stored_source(parameter, false,
                        [random, spread = std::sqrt(2 / static_cast<double>(parameter.columns))](std::size_t first,
                                                                                                 std::span<float> out) {
                          for (float& value : out)
                            value = static_cast<float>(spread * (2 * random.uniform(first++) - 1));
                        });
    }
  }
}

}  // namespace nightglass
