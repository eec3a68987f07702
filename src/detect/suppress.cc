#include "detect/suppress.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <string_view>
#include <tuple>

#include "base/errors.h"
#include "nightglass/darknet.h"
#include "nightglass/detection.h"

namespace nightglass {
namespace {

/// Cuts the range of some boxes' centres along one axis into cells of about the boxes' mean size.
class Axis {
 public:
  Axis(std::span<const ops::Hit> hits, float CenterBox::* centre, float CenterBox::* size)
      : centre_(centre), size_(size) {
    double last = -HUGE_VAL;
    double sizes = 0;
    for (const ops::Hit& hit : hits) {
      if (!std::isfinite(hit.box.*centre + hit.box.*size)) continue;
      first_ = std::min<double>(first_, hit.box.*centre);
      last = std::max<double>(last, hit.box.*centre);
      sizes += std::abs(hit.box.*size);
    }
    if (!(last > first_)) return;
    const auto count = static_cast<double>(hits.size());
    cells_ = static_cast<int>(std::clamp((last - first_) * count / sizes, 1.0, std::sqrt(count)));
    density_ = cells_ / (last - first_);
  }

  int cells() const { return cells_; }

  /// The first and the last cell that a box touches. An edge that is no number may be anywhere.
  std::pair<int, int> reach(const CenterBox& box) const {
    const auto cell = [&](float edge, int otherwise) {
      const double place = (edge - first_) * density_;
      return std::isnan(place) ? otherwise : static_cast<int>(std::clamp(place, 0.0, cells_ - 1.0));
    };
    return {cell(box.*centre_ - box.*size_ / 2, 0), cell(box.*centre_ + box.*size_ / 2, cells_ - 1)};
  }

 private:
  float CenterBox::* centre_;
  float CenterBox::* size_;
  double first_ = HUGE_VAL;
  double density_ = 0;
  int cells_ = 1;
};

/// For so many hits of a class, a grid is not worth its memory.
constexpr std::ptrdiff_t kFewHits = 1024;

constexpr auto kRanksBefore = [](const ops::Hit& a, const ops::Hit& b) { return ops::ranks_before(a, b); };

/// These two take one class's hits, and write the survivors to `out`, best first. They return the end of those.
/// Each survivor first screens all weaker hits by their edges, which is vectorised and leaves few to compare.
ops::Hit* suppress_few(std::span<ops::Hit> hits, ops::Hit* out, float threshold, float distance_power) {
  std::ranges::sort(hits, kRanksBefore);
  const std::ptrdiff_t count = std::ssize(hits);
  std::array<float, kFewHits> lefts;
  std::array<float, kFewHits> rights;
  std::array<float, kFewHits> tops;
  std::array<float, kFewHits> bottoms;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    const ops::BoxPair edges = ops::box_pair(hits[i].box, hits[i].box);
    std::tie(lefts[i], rights[i]) = std::tie(edges.across.low, edges.across.high);
    std::tie(tops[i], bottoms[i]) = std::tie(edges.down.low, edges.down.high);
  }
  std::array<char, kFewHits> alive;
  std::array<char, kFewHits> flags;
  std::fill_n(alive.begin(), count, 1);
  const std::string_view near(flags.data(), count);  // for its fast search
  for (std::ptrdiff_t best = 0; best < count; ++best) {
    if (alive[best] == 0) continue;
    *out++ = hits[best];
    const auto [left, right, top, bottom] = std::array{lefts[best], rights[best], tops[best], bottoms[best]};
    for (std::ptrdiff_t i = best + 1; i < count; ++i) {
      const int apart = int{lefts[i] > right} | int{rights[i] < left} | int{tops[i] > bottom} | int{bottoms[i] < top};
      flags[i] = static_cast<char>(alive[i] & ~apart);
    }
    for (std::size_t i = best; (i = near.find('\1', i + 1)) != near.npos;) {
      if (ops::overlaps(hits[best].box, hits[i].box, threshold, distance_power)) alive[i] = 0;
    }
  }
  return out;
}

/// Boxes that overlap share a cell of a grid, so each meets only the survivors near it, however large the crowd.
ops::Hit* suppress_many(std::span<ops::Hit> hits, ops::Hit* out, float threshold, float distance_power) {
  std::ranges::sort(hits, kRanksBefore);
  const Axis across(hits, &CenterBox::x, &CenterBox::width);
  const Axis down(hits, &CenterBox::y, &CenterBox::height);
  std::vector<std::vector<CenterBox>> grid(across.cells() * down.cells());
  for (const ops::Hit& hit : hits) {
    const auto any_cell = [&, columns = across.reach(hit.box), rows = down.reach(hit.box)](const auto& test) {
      for (int y = rows.first; y <= rows.second; ++y) {
        for (int x = columns.first; x <= columns.second; ++x) {
          if (test(grid[y * across.cells() + x])) return true;
        }
      }
      return false;
    };
    const auto beats_it = [&](const CenterBox& better) {
      return ops::overlaps(better, hit.box, threshold, distance_power);
    };
    if (any_cell([&](const std::vector<CenterBox>& cell) { return std::ranges::any_of(cell, beats_it); })) continue;
    any_cell([&](std::vector<CenterBox>& cell) {
      cell.push_back(hit.box);
      return false;
    });
    *out++ = hit;
  }
  return out;
}

/// A counting sort.
std::vector<ops::Hit> grouped_by_class(std::span<const ops::Hit> hits) {
  std::vector<std::size_t> places;
  for (const ops::Hit& hit : hits) {
    if (hit.class_id >= std::ssize(places)) places.resize(hit.class_id + 1);
    ++places[hit.class_id];
  }
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
  std::vector<ops::Hit> grouped(hits.size());
  for (const ops::Hit& hit : hits) grouped[places[hit.class_id]++] = hit;
  return grouped;
}

void suppress_by_class(std::span<Candidate> candidates, const SuppressOptions& options) {
  std::vector<ops::Hit> hits;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const auto& [box, objectness, scores] = candidates[i];
    for (std::size_t k = 0; objectness != 0 && k < scores.size(); ++k) {
      if (scores[k] > 0) hits.push_back({box, scores[k], static_cast<int>(k), static_cast<int>(i)});
    }
  }
  // No score changes until nothing more can fail.
  std::vector<ops::Hit> kept = hits;
  suppress_hits(kept, options.nms, options.distance_power);
  for (const ops::Hit& hit : hits) candidates[hit.slot].scores[hit.class_id] = 0;
  for (const ops::Hit& hit : kept) candidates[hit.slot].scores[hit.class_id] = hit.score;
}

void suppress_by_objectness(std::span<Candidate> candidates, const SuppressOptions& options) {
  std::vector<ops::Hit> hits;
  std::vector<bool> lost(candidates.size());
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    lost[i] = candidates[i].objectness > 0;
    if (lost[i]) hits.push_back({candidates[i].box, candidates[i].objectness, 0, static_cast<int>(i)});
  }
  suppress_hits(hits, options.nms, options.distance_power);
  for (const ops::Hit& hit : hits) lost[hit.slot] = false;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!lost[i]) continue;
    candidates[i].objectness = 0;
    std::ranges::fill(candidates[i].scores, 0.F);
  }
}

/// Darknet's suppression sorts its list by each class's score in turn, which comes to this order.
bool darknet_ranks_before(const Candidate& a, const Candidate& b) {
  return std::ranges::lexicographical_compare(std::views::reverse(b.scores), std::views::reverse(a.scores));
}

}  // namespace

void suppress_hits(std::vector<ops::Hit>& hits, float threshold, float distance_power) {
  std::vector<ops::Hit> grouped = grouped_by_class(hits);
  ops::Hit* kept = hits.data();
  for (auto first = grouped.begin(); first != grouped.end();) {
    const auto last = std::ranges::upper_bound(first, grouped.end(), first->class_id, {}, &ops::Hit::class_id);
    kept = (last - first <= kFewHits ? suppress_few : suppress_many)({first, last}, kept, threshold, distance_power);
    first = last;
  }
  hits.resize(kept - hits.data());
}

float iou(const CenterBox& a, const CenterBox& b) {
  return ops::iou(ops::box_pair(a, b));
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

void suppress(std::span<Candidate> candidates, const SuppressOptions& options) {
  at_boundary([&] {
    require_fraction("nms", options.nms);
    if (options.nms == 0) return;
    (options.class_blind ? suppress_by_objectness : suppress_by_class)(candidates, options);
  });
}

}  // namespace nightglass
