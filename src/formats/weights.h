#pragma once

#include <cstdint>
#include <optional>

#include "base/file.h"
#include "base/function_ref.h"
#include "formats/network.h"

namespace nightglass {

/// Checks that the file is what the network needs, and makes it the source of the stored parameters. The values are
/// read, and checked, only when they are asked for. Throws InputError.
void attach_weights(Network& network, const InputFile& file);

/// What training can take from a file that need not be the whole network's.
struct StartingWeights {
  int layers = 0;                  ///< It fills this many, from layer 0 on.
  std::uint64_t needed_bytes = 0;  ///< For the whole network.
  std::uint64_t seen = 0;          ///< The header's count of images trained on.
  /// If it is too long by just what more classes would add: their number. `layers` then stops where that matters.
  std::optional<std::int64_t> other_classes{};
};

/// Reads and checks the values of those layers. Throws InputError, also if the file ends inside a layer.
StartingWeights inspect_starting_weights(const Network& network, const InputFile& file);

/// As attach_weights, for the first `layers` layers. What follows them plays no part.
void attach_leading_weights(Network& network, const InputFile& file, int layers);

/// A weights file in Darknet's current format.
std::vector<std::byte> encode_weights(const Network& network, std::uint64_t seen,
                                      FunctionRef<std::vector<float>(const StoredArray&)> values_of);

/// Gives the stored parameters the values that Darknet starts training from.
void attach_initial_weights(Network& network, std::uint64_t seed);

/// Gives the stored parameters reproducible values that keep every layer's output near 1, for timing and tests.
void attach_seeded_weights(Network& network, std::uint32_t seed);

/// Gives a parameter its values through `read(first, out)`, which counts them in the order of the weights file.
template <class Read>
void set_stored_source(Parameter& parameter, bool transposed, Read read) {
  parameter.source = [rows = parameter.rows, columns = parameter.columns, transposed, read = std::move(read)](
                         const Graph&, std::size_t first_row, std::span<float> out) {
    if (!transposed) return read(first_row * columns, out);
    std::vector<float> part(out.size() / columns);
    for (std::size_t column = 0; column < columns; ++column) {
      read(column * rows + first_row, std::span(part));
      for (std::size_t row = 0; row < part.size(); ++row) out[row * columns + column] = part[row];
    }
  };
}

}  // namespace nightglass
