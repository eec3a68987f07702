#include "detect/suppress.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/errors.h"
#include "nightglass/darknet.h"
#include "nightglass/detection.h"

namespace nightglass {
namespace {

void suppress_by_class(std::span<Candidate> candidates, const SuppressOptions& options) {
  std::vector<ops::Hit> hits;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const auto& [box, objectness, scores] = candidates[i];
    for (std::size_t k = 0; objectness != 0 && k < scores.size(); ++k) {
      if (scores[k] > 0) hits.push_back({box, scores[k], static_cast<int>(k), static_cast<int>(i)});
    }
  }
  for (const ops::Hit& hit : hits) candidates[hit.slot].scores[hit.class_id] = 0;
  suppress_hits(hits, options.threshold, options.distance_power);
  for (const ops::Hit& hit : hits) candidates[hit.slot].scores[hit.class_id] = hit.score;
}

void suppress_by_objectness(std::span<Candidate> candidates, const SuppressOptions& options) {
  std::vector<ops::Hit> hits;
  std::vector<bool> lost(candidates.size());
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    lost[i] = candidates[i].objectness > 0;
    if (lost[i]) hits.push_back({candidates[i].box, candidates[i].objectness, 0, static_cast<int>(i)});
  }
  suppress_hits(hits, options.threshold, options.distance_power);
  for (const ops::Hit& hit : hits) lost[hit.slot] = false;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!lost[i]) continue;
    candidates[i].objectness = 0;
    std::ranges::fill(candidates[i].scores, 0.F);
  }
}

}  // namespace

void suppress_hits(std::vector<ops::Hit>& hits, float threshold, float distance_power) {
  std::ranges::sort(hits, [](const ops::Hit& a, const ops::Hit& b) {
    return a.class_id != b.class_id ? a.class_id < b.class_id : ops::ranks_before(a, b);
  });
  // Survivors gather at the front; those of the current class are [class_start, kept).
  auto class_start = hits.begin();
  auto kept = hits.begin();
  for (const ops::Hit& hit : hits) {
    if (class_start != kept && class_start->class_id != hit.class_id) class_start = kept;
    const auto beats_it = [&](const ops::Hit& better) {
      return ops::overlaps(better.box, hit.box, threshold, distance_power);
    };
    if (std::none_of(class_start, kept, beats_it)) *kept++ = hit;
  }
  hits.erase(kept, hits.end());
}

bool darknet_ranks_before(const Candidate& a, const Candidate& b) {
  return std::ranges::lexicographical_compare(std::views::reverse(b.scores), std::views::reverse(a.scores));
}

std::vector<std::size_t> darknet_order(std::span<const Candidate> candidates, bool class_blind) {
  return at_boundary([&] {
    std::vector<std::size_t> order(candidates.size());
    std::iota(order.begin(), order.end(), 0);
    const auto rest = std::ranges::stable_partition(order, [&](std::size_t i) { return candidates[i].objectness > 0; });
    std::stable_sort(order.begin(), rest.begin(), [&](std::size_t a, std::size_t b) {
      return class_blind ? candidates[a].objectness > candidates[b].objectness
                         : darknet_ranks_before(candidates[a], candidates[b]);
    });
    return order;
  });
}

void require_fraction(const char* name, float value) {
  if (value >= 0 && value <= 1) return;
  const std::string hint = value > 1 && value <= 100 ? fmt::format(". For {}%, give {}", value, value / 100) : "";
  fail<ArgumentError>("{} is {}; expected a number from 0 to 1{}", name, value, hint);
}

void suppress(std::span<Candidate> candidates, const SuppressOptions& options) {
  at_boundary([&] {
    require_fraction("threshold", options.threshold);
    (options.class_blind ? suppress_by_objectness : suppress_by_class)(candidates, options);
  });
}

}  // namespace nightglass
