#include <algorithm>
#include <array>

#include "formats/weights.h"

namespace nightglass {

std::vector<std::byte> encode_weights(const Network& network, std::uint64_t seen,
                                      FunctionRef<std::vector<float>(const StoredArray&)> values_of) {
  constexpr std::array<std::int32_t, 3> kVersion{0, 2, 5};
  std::size_t size = sizeof kVersion + sizeof seen;
  for (const StoredArray& array : network.arrays)
    size += network.graph.parameters[array.parameter].size() * sizeof(float);

  std::vector<std::byte> file(size);
  auto next = file.begin();
  const auto append = [&](auto values) { next = std::ranges::copy(std::as_bytes(values), next).out; };
  append(std::span(kVersion));
  append(std::span(&seen, 1));
  for (const StoredArray& array : network.arrays) {
    const std::vector<float> values = values_of(array);
    if (array.transposed != StoredArray::Transposed::yes) {
      append(std::span(values));
      continue;
    }
    const Parameter& parameter = network.graph.parameters[array.parameter];
    for (std::size_t column = 0; column < parameter.columns; ++column) {
      for (std::size_t row = 0; row < parameter.rows; ++row)
        append(std::span(&values[row * parameter.columns + column], 1));
    }
  }
  return file;
}

}  // namespace nightglass
