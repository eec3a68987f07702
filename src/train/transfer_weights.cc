#include "train/transfer_weights.h"

#include <algorithm>
#include <cmath>

#include "formats/weights.h"
#include "train/detection_heads.h"

namespace nightglass {
namespace {

/// Nearly every box is background. A head that starts by saying so is spared a first, violent correction.
constexpr float kObjectnessPrior = 0.01F;
/// So that a new filter's output starts near its bias.
constexpr float kNewFilterScale = 0.1F;

/// Sets one array of a head's convolution, which has its initial values, for a start on `classes` classes.
void set_priors(std::span<float> values, StoredArray::Kind kind, int classes) {
  if (kind == StoredArray::Kind::weights) {
    for (float& value : values) value *= kNewFilterScale;
  }
  if (kind != StoredArray::Kind::bias) return;
  for (std::size_t filter = 0; filter < values.size(); ++filter) {
    const auto field = static_cast<int>(filter % (kFieldsBeforeClasses + classes));
    if (field == kFieldsBeforeClasses - 1) values[filter] = std::log(kObjectnessPrior / (1 - kObjectnessPrior));
    // Every class is as likely as the others.
    if (field >= kFieldsBeforeClasses) values[filter] = -std::log(static_cast<float>(std::max(classes - 1, 1)));
  }
}

void copy_known_filters(std::span<const float> old_values, int old_classes, std::span<float> values, int anchors,
                        std::span<const int> known_classes) {
  const std::size_t fields = kFieldsBeforeClasses + known_classes.size();
  const std::size_t old_fields = kFieldsBeforeClasses + old_classes;
  const std::size_t length = values.size() / anchors / fields;
  if (old_values.size() != anchors * old_fields * length) return;
  for (std::size_t filter = 0; filter < anchors * fields; ++filter) {
    std::size_t field = filter % fields;
    if (field >= kFieldsBeforeClasses) {
      const int known = known_classes[field - kFieldsBeforeClasses];
      if (known < 0) continue;
      field = kFieldsBeforeClasses + known;
    }
    std::ranges::copy(old_values.subspan((filter / fields * old_fields + field) * length, length),
                      values.subspan(filter * length).begin());
  }
}

}  // namespace

std::vector<std::byte> transfer_weights(const Network& source, int loaded_layers, Network& target,
                                        std::span<const int> known_classes, std::uint64_t seed) {
  attach_initial_weights(target, seed);
  const std::vector<DetectionHead> heads = detection_heads(target);
  // The two networks have the same layers, and so the same arrays in the same order.
  auto next = source.arrays.begin();
  return encode_weights(target, 0, [&](const StoredArray& array) {
    const ParameterId old_parameter = (next++)->parameter;
    std::vector<float> old_values =
        array.layer < loaded_layers ? source.graph.read(old_parameter) : std::vector<float>();
    const auto head = std::ranges::find(heads, array.layer, &DetectionHead::convolution);
    if (head == heads.end() && old_values.size() == target.graph.parameters[array.parameter].size()) return old_values;

    std::vector<float> values = target.graph.read(array.parameter);
    if (head != heads.end()) {
      set_priors(values, array.kind, target.classes);
      copy_known_filters(old_values, source.classes, values, head->anchors, known_classes);
    }
    return values;
  });
}

}  // namespace nightglass
