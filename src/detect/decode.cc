#include "detect/decode.h"

#include "base/errors.h"
#include "ops/head.h"

namespace nightglass {
namespace {

using Slot = ops::Slot<FloatReader>;

void check_class_map(const ops::Head& head, std::span<const int> class_map) {
  if (!class_map.empty() && !head.tree) fail<ArgumentError>("class_map is only for a [region] head with a class tree");
  for (const int node : class_map) {
    if (node < 0 || node >= head.classes) {
      fail<ArgumentError>("class_map names node {}; expected 0 to {}", node, head.classes - 1);
    }
  }
}

std::vector<float> mapped_scores(const Slot& slot, std::span<const int> class_map, float threshold) {
  std::vector<float> scores;
  for (const int node : class_map) {
    const float score = ops::objectness_of(slot) * ops::node_probability(slot, node, 0);
    scores.push_back(score > threshold ? score : 0);
  }
  return scores;
}

}  // namespace

void collect_hits(std::span<const HostHead> heads, float threshold, const ops::BoxMapping& to_image,
                  std::vector<ops::Hit>& hits) {
  int first_slot = 0;
  for (const auto& [head, table, tensor] : heads) {
    const int slots = ops::slot_count(head, tensor.shape());
    ops::SoftmaxMemo memo;
    for (int i = 0; i < slots; ++i) {
      const Slot slot = ops::slot_at(head, table, tensor, i, &memo);
      if (!ops::may_score(slot, threshold)) continue;
      const CenterBox box = ops::box_in_image(slot, to_image);
      ops::for_each_score(slot, threshold,
                          [&](int class_id, float score) { hits.push_back({box, score, class_id, first_slot + i}); });
    }
    first_slot += slots;
  }
}

std::vector<Candidate> decode_candidates(std::span<const HostHead> heads, float threshold,
                                         const ops::BoxMapping& to_image, std::span<const int> class_map) {
  std::vector<Candidate> candidates;
  for (const auto& [head, table, tensor] : heads) {
    check_class_map(head, class_map);
    ops::SoftmaxMemo memo;
    for (int i = 0; i < ops::slot_count(head, tensor.shape()); ++i) {
      Slot slot = ops::slot_at(head, table, tensor, i, &memo);
      slot.activated = true;
      if (ops::is_yolo(head) && !ops::may_score(slot, threshold)) continue;
      Candidate& candidate = candidates.emplace_back();
      candidate.box = ops::box_in_image(slot, to_image);
      candidate.objectness = head.kind == ops::Head::Kind::region ? 1 : ops::objectness_of(slot);
      if (class_map.empty()) {
        candidate.scores.resize(head.classes);
        ops::for_each_score(slot, threshold, [&](int class_id, float score) { candidate.scores[class_id] = score; });
      } else {
        candidate.scores = mapped_scores(slot, class_map, threshold);
      }
    }
  }
  return candidates;
}

}  // namespace nightglass
