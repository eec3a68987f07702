// Tiles see an object several times: whole or cut by a seam, and at several scales. The sightings of one object are
// gathered, each edge of its box is averaged over those that saw that edge, and its score rises with each tile that
// agrees and falls with each that should have seen it and did not. Two boxes of one tile are never the same object,
// which keeps neighbours apart.

#include "detect/merge_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

namespace nightglass {
namespace {

constexpr float kSeamWidth = 0.035F;  // of a tile: an edge this near to a seam may be the seam's and not the object's
constexpr float kCutWeight = 0.7F;
constexpr float kSameObject = 0.45F;  // the IoU, within the part that both could see

/// Left, top, right and bottom.
using Edges = std::array<float, 4>;

Edges edges_of(const Tile& tile) {
  return {static_cast<float>(tile.left), static_cast<float>(tile.top), static_cast<float>(tile.left + tile.width),
          static_cast<float>(tile.top + tile.height)};
}

/// Of two places for this side, the one nearer to the middle, and the other.
float inner(int side, float a, float b) {
  return side < 2 ? std::max(a, b) : std::min(a, b);
}
float outer(int side, float a, float b) {
  return side < 2 ? std::min(a, b) : std::max(a, b);
}

Edges intersection(const Edges& a, const Edges& b) {
  return {inner(0, a[0], b[0]), inner(1, a[1], b[1]), inner(2, a[2], b[2]), inner(3, a[3], b[3])};
}

float area_of(const Edges& box) {
  return std::max(box[2] - box[0], 0.F) * std::max(box[3] - box[1], 0.F);
}

float iou_of(const Edges& a, const Edges& b) {
  const float shared = area_of(intersection(a, b));
  return shared > 0 ? shared / (area_of(a) + area_of(b) - shared) : 0;
}

/// Finds the boxes near a box, so that the time grows in proportion to the picture.
class CellIndex {
 public:
  CellIndex(const Edges& picture, Size cell) : picture_(picture), cell_(cell) {}

  /// Adding a number again, with a box that has grown, does no harm.
  void add(int number, const Edges& box) {
    for_each_cell(box, [&](std::int64_t key) {
      std::vector<int>& cell = cells_[key];
      if (std::ranges::find(cell, number) == cell.end()) cell.push_back(number);
    });
  }

  std::vector<int> nearby(const Edges& box) const {
    std::vector<int> numbers;
    for_each_cell(box, [&](std::int64_t key) {
      const auto cell = cells_.find(key);
      if (cell != cells_.end()) numbers.insert(numbers.end(), cell->second.begin(), cell->second.end());
    });
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
    return numbers;
  }

 private:
  void for_each_cell(const Edges& box, const auto& visit) const {
    const auto cell = [&](int side) {
      const auto pixel = static_cast<std::int64_t>(std::clamp(box[side], 0.F, picture_[2 + side % 2]));
      return pixel / (side % 2 == 0 ? cell_.width : cell_.height);
    };
    for (std::int64_t y = cell(1); y <= cell(3); ++y) {
      for (std::int64_t x = cell(0); x <= cell(2); ++x) visit(y << 32 | x);
    }
  }

  Edges picture_;
  Size cell_;
  std::unordered_map<std::int64_t, std::vector<int>> cells_;
};

/// One box of one tile.
struct Sighting {
  int class_id = 0;
  int tile = 0;
  float score = 0;
  Edges box{};
  std::array<bool, 4> is_cut{};

  float rank() const { return std::ranges::count(is_cut, true) > 0 ? kCutWeight * score : score; }
};

struct MergedObject {
  Edges box{};
  Edges weights{};  // 0 for a side that was only ever seen cut
  std::vector<const Sighting*> sightings{};
  float score = 0;

  bool is_whole() const { return std::ranges::count(weights, 0.F) == 0; }
  bool was_seen_in(int tile) const { return std::ranges::count(sightings, tile, &Sighting::tile) > 0; }

  /// The IoU, leaving out what lies beyond a seam that cut either.
  float agreement(const Sighting& seen) const {
    Edges window{-INFINITY, -INFINITY, INFINITY, INFINITY};
    for (int side = 0; side < 4; ++side) {
      if (seen.is_cut[side]) window[side] = seen.box[side];
      if (weights[side] == 0) window[side] = inner(side, window[side], box[side]);
    }
    return iou_of(intersection(box, window), intersection(seen.box, window));
  }

  void add(const Sighting& seen, float weight) {
    sightings.push_back(&seen);
    for (int side = 0; side < 4; ++side) {
      if (!seen.is_cut[side]) {
        weights[side] += weight;
        box[side] += weight / weights[side] * (seen.box[side] - box[side]);
      } else if (weights[side] == 0) {
        box[side] = outer(side, box[side], seen.box[side]);
      }
    }
  }
};

class TileMerger {
 public:
  TileMerger(std::span<const TileResult> results, Size network, float nms)
      : results_(results),
        network_(network),
        nms_(nms),
        picture_(edges_of(results.back().tile)),
        tiles_(picture_, network) {
    for (int tile = 0; tile < std::ssize(results); ++tile) tiles_.add(tile, edges_of(results[tile].tile));
  }

  std::vector<Detection> merge() const {
    std::vector<Sighting> all = sightings();
    std::ranges::stable_sort(all, {}, [](const Sighting& seen) { return std::pair(seen.class_id, -seen.rank()); });
    std::vector<Detection> merged;
    for (auto first = all.begin(); first != all.end();) {
      const auto last = std::ranges::upper_bound(first, all.end(), first->class_id, {}, &Sighting::class_id);
      std::vector<MergedObject> objects = gather({first, last});
      for (MergedObject& object : objects) object.score = score(object);
      suppress_repeats(objects);
      for (const MergedObject& object : objects) {
        const auto& [left, top, right, bottom] = object.box;
        if (object.score > 0)
          merged.push_back({first->class_id, {}, object.score, {left, top, right - left, bottom - top}});
      }
      first = last;
    }
    return merged;
  }

 private:
  /// The network's pixels for each of the picture's, along a side.
  float zoom(int tile) const {
    return std::sqrt(static_cast<float>(network_.width * network_.height) / area_of(edges_of(results_[tile].tile)));
  }

  std::vector<Sighting> sightings() const {
    std::vector<Sighting> all;
    for (int tile = 0; tile < std::ssize(results_); ++tile) {
      const Edges bounds = edges_of(results_[tile].tile);
      for (const Detection& found : results_[tile].detections) {
        const float left = bounds[0] + found.box.left;
        const float top = bounds[1] + found.box.top;
        Sighting seen{found.class_id, tile, found.score, {left, top, left + found.box.width, top + found.box.height}};
        for (int side = 0; side < 4; ++side) {
          if (bounds[side] == picture_[side]) continue;
          seen.box[side] = inner(side, seen.box[side], bounds[side]);
          seen.is_cut[side] =
              std::abs(seen.box[side] - bounds[side]) < kSeamWidth * (bounds[2 + side % 2] - bounds[side % 2]);
        }
        if (std::isfinite(found.box.width + found.box.height + left + top) && area_of(seen.box) > 0)
          all.push_back(seen);
      }
    }
    return all;
  }

  /// Takes the sightings of one class, best first.
  std::vector<MergedObject> gather(std::span<const Sighting> all) const {
    std::vector<MergedObject> objects;
    CellIndex index(picture_, network_);
    for (const Sighting& seen : all) {
      int best = static_cast<int>(objects.size());
      float best_fit = 0;
      for (const int number : index.nearby(seen.box)) {
        const MergedObject& object = objects[number];
        const float agreement = object.agreement(seen);
        if (agreement <= kSameObject || object.was_seen_in(seen.tile)) continue;
        if (const float fit = agreement + iou_of(object.box, seen.box); fit > best_fit) {
          best = number;
          best_fit = fit;
        }
      }
      if (best_fit == 0) objects.push_back({seen.box});
      objects[best].add(seen, seen.rank() * std::sqrt(zoom(seen.tile)));
      index.add(best, objects[best].box);
    }
    return objects;
  }

  float score(const MergedObject& object) const {
    constexpr float kPartShare = 0.7F;   // of the score of a sighting that shows only a part
    constexpr float kSupport = 0.7F;     // the weight of further sightings
    constexpr float kMissCost = 0.25F;   // of a tile that shows the object large, and did not find it
    constexpr float kPlainSize = 48.0F;  // in the network's pixels: an object of this size makes half a miss
    float best = 0;
    float sum = 0;
    for (const Sighting* seen : object.sightings) {
      const bool shows_all = object.is_whole() && iou_of(seen->box, object.box) > kSameObject;
      const float value = shows_all ? seen->score : kPartShare * seen->score;
      best = std::max(best, value);
      sum += value;
    }
    float misses = 0;
    const float area = area_of(object.box);
    for (const int tile : tiles_.nearby(object.box)) {
      if (area_of(intersection(object.box, edges_of(results_[tile].tile))) < 0.9F * area || object.was_seen_in(tile))
        continue;
      const float seen_area = area * zoom(tile) * zoom(tile);
      misses += seen_area / (seen_area + kPlainSize * kPlainSize);
    }
    return (1 - (1 - best) * std::exp(kSupport * (best - sum))) / (1 + kMissCost * misses);
  }

  /// The factor on an object's score for lying on a better one.
  float repeat_factor(const MergedObject& object, const MergedObject& better) const {
    constexpr float kInside = 0.8F;
    const float shared = area_of(intersection(object.box, better.box));
    const float area = area_of(object.box);
    if (iou_of(object.box, better.box) > nms_ || (!object.is_whole() && shared > kInside * area)) return 0;
    const float smaller = std::min(area, area_of(better.box));
    const auto shows_both = [&](const Sighting* seen) { return better.was_seen_in(seen->tile); };
    if (shared <= smaller / 3 || std::ranges::any_of(object.sightings, shows_both)) return 1;
    // No tile took them for two objects. If their sizes are far apart, they may be two all the same.
    return 10 * smaller > std::max(area, area_of(better.box)) ? 0.25F : 0.5F;
  }

  void suppress_repeats(std::vector<MergedObject>& objects) const {
    if (nms_ == 0) return;
    std::ranges::stable_sort(objects, std::greater(), &MergedObject::score);
    CellIndex index(picture_, network_);
    for (int number = 0; number < std::ssize(objects); ++number) {
      MergedObject& object = objects[number];
      float factor = 1;
      for (const int better : index.nearby(object.box))
        factor = std::min(factor, repeat_factor(object, objects[better]));
      object.score *= factor;
      if (factor > 0) index.add(number, object.box);
    }
  }

  std::span<const TileResult> results_;
  Size network_;
  float nms_;
  Edges picture_;
  CellIndex tiles_;
};

}  // namespace

std::vector<Detection> merge_tiles(std::span<const TileResult> results, Size network, float nms) {
  return TileMerger(results, network, nms).merge();
}

}  // namespace nightglass
