#include "quantize/output_error.h"

#include <algorithm>
#include <cmath>

#include "ops/head.h"

namespace nightglass::calibration {
namespace {

void add_differences(std::span<const float> expected, std::span<const float> found, SquaredError& sums) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double difference = found[i] - expected[i];
    sums.error += difference * difference;
    sums.signal += double{expected[i]} * expected[i];
  }
}

}  // namespace

double SquaredError::relative() const {
  const double ratio = error == 0 ? 0 : std::sqrt(error / signal);
  return std::isnan(ratio) ? INFINITY : ratio;
}

Reference::Reference(const Graph& graph, Outputs outputs) {
  for (const Node& node : std::span(graph.nodes).last(graph.outputs.size())) {
    if (const auto* op = std::get_if<ops::Head>(&node.op))
      heads_.push_back({*op, graph.read(node.parameters[0]), planar_layout(graph.shapes[node.output])});
  }
  if (heads_.empty()) plain_ = outputs.front();

  std::vector<Slot> all;
  for (std::size_t head = 0; head < heads_.size(); ++head) {
    for (int index = 0; index < ops::slot_count(heads_[head].op, heads_[head].layout.shape); ++index) {
      Slot slot = read_slot(outputs, head, index, false);
      if (slot.objectness > 0) all.push_back(std::move(slot));
    }
  }
  constexpr std::ptrdiff_t kMostSlots = 256;
  const auto end = all.begin() + std::min(kMostSlots, std::ssize(all));
  std::ranges::partial_sort(all, end, std::greater(), &Slot::objectness);
  for (const Slot& slot : std::span(all.begin(), end))
    slots_.push_back(read_slot(outputs, slot.head, slot.index, true));
}

Reference::Slot Reference::read_slot(Outputs outputs, std::size_t head, int index, bool whole) const {
  const auto& [op, table, layout] = heads_[head];
  const FloatReader tensor{outputs[head].data(), layout};
  auto fields = ops::slot_at(op, table.data(), tensor, index, nullptr);
  fields.activated = true;
  Slot slot{head, index, ops::slot_field(fields, ops::box_fields(op))};
  if (!whole) return slot;
  slot.box = ops::slot_box(fields);
  for (int k = 0; k < op.classes; ++k) slot.scores.push_back(slot.objectness * ops::class_field(fields, k));
  return slot;
}

void Reference::compare(Outputs outputs, SquaredError& sums) const {
  add_differences(plain_, outputs.front(), sums);
  for (const Slot& expected : slots_) {
    const Slot found = read_slot(outputs, expected.head, expected.index, true);
    add_differences(expected.scores, found.scores, sums);
    const float overlap = ops::iou(ops::box_pair(expected.box, found.box));
    // A box may shift a little and still be right, while any change of a score can change the ranking.
    const double lost = std::ranges::max(expected.scores) * (1 - overlap) / 2;
    if (overlap >= 0 && expected.box.width * expected.box.height > 0) sums.error += lost * lost;
  }
}

float Reference::best_score() const {
  float best = 0;
  for (const Slot& slot : slots_) best = std::max(best, std::ranges::max(slot.scores));
  return best;
}

}  // namespace nightglass::calibration
