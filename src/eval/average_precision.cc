#include "eval/average_precision.h"

#include <algorithm>
#include <bit>

#include "detect/suppress.h"
#include "pipeline/ordered_loop.h"

namespace nightglass {
namespace {

double ratio(double part, std::size_t whole) {
  return whole > 0 ? part / static_cast<double>(whole) : 0;
}

double ratio(std::size_t part, std::size_t whole) {
  return ratio(static_cast<double>(part), whole);
}

/// Takes one class's detections by falling score.
class CurveBuilder {
 public:
  explicit CurveBuilder(std::size_t truths) : truths_(truths) {}

  void add_wrong(std::size_t count) { detections_ += count; }
  void add_right() { curve_.push_back({ratio(curve_.size() + 1, truths_), ratio(curve_.size() + 1, ++detections_)}); }

  std::vector<CurvePoint> finish() && {
    for (std::size_t i = curve_.size(); i-- > 1;) {
      curve_[i - 1].precision = std::max(curve_[i - 1].precision, curve_[i].precision);
    }
    return std::move(curve_);
  }

 private:
  std::size_t truths_;
  std::size_t detections_ = 0;
  std::vector<CurvePoint> curve_;
};

/// IoU in doubles, to the bit as pycocotools has it. With `of_first`, the shared area is measured against the first box
/// alone.
double overlap(const CocoBox& a, const CocoBox& b, bool of_first = false) {
  const double width = std::min(a.left + a.width, b.left + b.width) - std::max(a.left, b.left);
  const double height = std::min(a.top + a.height, b.top + b.height) - std::max(a.top, b.top);
  if (!(width > 0 && height > 0)) return 0;
  const double shared = width * height;
  return shared / (of_first ? a.width * a.height : a.width * a.height + b.width * b.height - shared);
}

CocoBox from_corner(const CenterBox& box, Size image = {1, 1}) {
  const double width = double{box.width} * image.width;
  const double height = double{box.height} * image.height;
  return {double{box.x} * image.width - width / 2, double{box.y} * image.height - height / 2, width, height};
}

// Darknet's mAP

Nearest best_truth(const CenterBox& box, int class_id, std::span<const Truth> truths, float least_iou) {
  return nearest_truth(box, truths, least_iou, [&](int i) { return truths[i].class_id == class_id; });
}

/// Renumbers the slots in the order of `darknet_order`, on which Darknet's counts depend.
void order_as_darknet(std::vector<ops::Hit>& hits) {
  std::ranges::sort(hits, {}, [](const ops::Hit& hit) { return std::pair(hit.slot, -hit.class_id); });
  std::vector<std::span<ops::Hit>> boxes;
  for (auto next = hits.begin(); next != hits.end(); next += std::ssize(boxes.back())) {
    boxes.emplace_back(next,
                       std::find_if(next, hits.end(), [&](const ops::Hit& hit) { return hit.slot != next->slot; }));
  }
  const auto key = [](const ops::Hit& hit) { return std::pair(hit.class_id, hit.score); };
  std::ranges::stable_sort(boxes,
                           [&](auto a, auto b) { return std::ranges::lexicographical_compare(b, a, {}, key, key); });
  for (int slot = 0; slot < std::ssize(boxes); ++slot) {
    for (ops::Hit& hit : boxes[slot]) hit.slot = slot;
  }
}

double darknet_average(std::span<const CurvePoint> curve, std::size_t truths, int points) {
  double sum = 0;
  if (points == 0) {
    for (const CurvePoint& point : curve) sum += point.precision;
    return ratio(sum, truths);
  }
  for (int point = 0; point < points; ++point) sum += precision_at(curve, point / (points - 1.0));
  return sum / points;
}

// COCO's AP

constexpr int kOverlaps = 10;
constexpr int kRecalls = 101;
constexpr std::uint32_t kMostDetections = 100;

struct AreaRange {
  double least;
  double most;

  bool holds(double area) const { return area >= least && area <= most; }
  bool wants(const CocoTruth& truth) const { return !truth.crowd && holds(truth.area); }
};

constexpr std::array<AreaRange, CocoPrecision::kAreaRanges> kRanges{
    AreaRange{0, 1e10}, AreaRange{0, 32 * 32}, AreaRange{32 * 32, 96 * 96}, AreaRange{96 * 96, 1e10}};

/// From 0.5 to 0.95, rounded as NumPy's linspace rounds them.
double overlap_threshold(int step) {
  return step == kOverlaps - 1 ? 0.95 : step * ((0.95 - 0.5) / (kOverlaps - 1)) + 0.5;
}

std::uint64_t bit(std::size_t range, int step) {
  return std::uint64_t{1} << (range * kOverlaps + step);
}

/// Those of all thresholds.
std::uint64_t bits(std::size_t range) {
  return bit(range + 1, 0) - bit(range, 0);
}

/// One class in one image. It takes the detections by falling score.
class Matcher {
 public:
  Matcher(std::span<const CocoTruth> truths, int class_id) {
    for (const CocoTruth& truth : truths) {
      if (truth.class_id == class_id) targets_.push_back({truth});
    }
  }

  void match(const CocoBox& box, CocoPrecision::Match& outcome) {
    near_.clear();
    for (Target& target : targets_) {
      target.overlap = overlap(box, target.truth.box, target.truth.crowd);
      if (target.overlap >= overlap_threshold(0)) near_.push_back(&target);
    }
    for (std::size_t range = 0; range < kRanges.size(); ++range) {
      const bool in_range = kRanges[range].holds(box.width * box.height);
      if (near_.empty() && !in_range) outcome.ignored |= bits(range);
      for (int step = 0; step < kOverlaps && !near_.empty(); ++step) {
        Target* target = best(range, step, true);
        const bool wanted = target != nullptr;
        if (!wanted) target = best(range, step, false);
        if (target != nullptr) {
          target->taken |= bit(range, step);
          outcome.matched |= bit(range, step);
        }
        const bool counts = target != nullptr ? wanted : in_range;
        if (!counts) outcome.ignored |= bit(range, step);
      }
    }
  }

 private:
  struct Target {
    CocoTruth truth;
    double overlap = 0;
    std::uint64_t taken = 0;
  };

  /// A crowd can be taken any number of times. Of equal overlaps the last wins.
  Target* best(std::size_t range, int step, bool wanted) const {
    Target* found = nullptr;
    for (Target* target : near_) {
      const bool free = target->truth.crowd || (target->taken & bit(range, step)) == 0;
      if (!free || kRanges[range].wants(target->truth) != wanted) continue;
      if (target->overlap >= (found != nullptr ? found->overlap : overlap_threshold(step))) found = target;
    }
    return found;
  }

  std::vector<Target> targets_;
  std::vector<Target*> near_;
};

CocoFigures mean_of(std::span<const CocoFigures> classes) {
  using F = CocoFigures;
  CocoFigures mean;
  for (const auto figure : {&F::ap, &F::ap50, &F::ap75, &F::ap_small, &F::ap_medium, &F::ap_large, &F::ar1, &F::ar10,
                            &F::ar100, &F::ar_small, &F::ar_medium, &F::ar_large}) {
    double sum = 0;
    std::size_t present = 0;
    for (const CocoFigures& one : classes) {
      sum += (one.*figure).value_or(0);
      present += (one.*figure).has_value() ? 1 : 0;
    }
    if (present > 0) mean.*figure = ratio(sum, present);
  }
  return mean;
}

}  // namespace

double precision_at(std::span<const CurvePoint> curve, double recall) {
  const auto point = std::ranges::lower_bound(curve, recall, {}, &CurvePoint::recall);
  return point == curve.end() ? 0 : point->precision;
}

float truth_overlap(const CenterBox& a, const CenterBox& b) {
  return static_cast<float>(overlap(from_corner(a), from_corner(b)));
}

void DarknetMap::Tally::add(const Match& match) {
  ++reported;
  right += match.first_claim ? 1 : 0;
  iou += match.first_claim ? match.iou : 0;
}

Counts DarknetMap::Tally::counts() const {
  return {right,
          reported - right,
          truths - right,
          ratio(right, reported),
          ratio(right, truths),
          ratio(2 * right, reported + truths),
          ratio(iou, reported)};
}

std::vector<DarknetMap::Match> DarknetMap::match(const Example& example, std::vector<ops::Hit> hits) const {
  constexpr float kNms = 0.45F;
  order_as_darknet(hits);
  suppress_hits(hits, kNms, settings_.nms_distance_power);
  std::ranges::sort(hits, {}, [](const ops::Hit& hit) { return std::pair(hit.slot, hit.class_id); });

  std::vector<Match> matches;
  std::vector<std::optional<std::size_t>> best_claims(example.truths.size());
  for (const auto& [box, score, class_id, slot] : hits) {
    const auto [truth, iou] = best_truth(box, class_id, example.truths, settings_.iou);
    if (truth < 0 && best_truth(box, class_id, example.difficult, settings_.iou).truth >= 0) continue;
    matches.push_back({.score = score, .class_id = class_id, .iou = iou, .truth = truth, .box = box});
    if (truth < 0) continue;
    std::optional<std::size_t>& best = best_claims[truth];
    matches.back().first_claim = !best;
    if (!best || score > matches[*best].score) best = matches.size() - 1;
  }
  for (const std::optional<std::size_t>& best : best_claims) {
    if (best) matches[*best].best_claim = true;
  }
  return matches;
}

void DarknetMap::add(std::span<const Truth> truths, std::span<const Match> matches) {
  total_.truths += truths.size();
  for (const Truth& truth : truths) ++classes_[truth.class_id].tally.truths;
  for (const Match& match : matches) {
    auto& [tally, right, wrong] = classes_[match.class_id];
    (match.best_claim ? right : wrong)
        .push_back({match.score, static_cast<std::uint32_t>(right.size() + wrong.size())});
    if (match.score <= settings_.threshold) continue;
    total_.add(match);
    tally.add(match);
  }
}

ThresholdSweep DarknetMap::sweep(std::span<const Class> classes) {
  std::vector<float> right;
  std::size_t truths = 0;
  for (const Class& one : classes) {
    truths += one.tally.truths;
    for (const Ranking& ranking : one.right) right.push_back(ranking.score);
  }
  ThresholdSweep result(std::move(right), truths, kLeastScore);
  for (const Class& one : classes) {
    for (const Ranking& ranking : one.wrong) result.add_wrong(ranking.score);
  }
  return result;
}

DetectorFigures DarknetMap::figures(int threads) {
  DetectorFigures figures{.counts = total_.counts()};
  figures.classes.resize(classes_.size());
  for_each_index(classes_.size(), threads, {}, [&](std::size_t id) {
    auto& [tally, right, wrong] = classes_[id];
    // The many wrong detections need no sorting, only counting between the right ones.
    std::ranges::sort(right, std::less());
    std::vector<std::size_t> wrong_before(right.size() + 1);
    for (const Ranking& one : wrong) ++wrong_before[std::ranges::upper_bound(right, one, std::less()) - right.begin()];
    CurveBuilder builder(tally.truths);
    for (std::size_t i = 0; i < right.size(); ++i) {
      builder.add_wrong(wrong_before[i]);
      builder.add_right();
    }
    std::vector<CurvePoint> curve = std::move(builder).finish();
    const double average = darknet_average(curve, tally.truths, settings_.points);
    figures.classes[id] = {tally.truths, average, tally.counts(), std::move(curve)};
    figures.classes[id].best_threshold = sweep({&classes_[id], 1}).best();
  });
  const ThresholdSweep all = sweep(classes_);
  figures.best_threshold = all.best();
  figures.threshold_curve = all.curve();
  for (const Class& one : classes_) figures.detections += one.right.size() + one.wrong.size();
  for (const DetectorFigures::Class& one : figures.classes) figures.map += one.average_precision;
  figures.map /= settings_.classes;
  return figures;
}

std::vector<CocoDetection> CocoPrecision::detections(std::vector<ops::Hit> hits, Size image, float nms_distance_power) {
  constexpr float kNms = 0.6F;
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  for (auto& [box, score, class_id, slot] : hits) {
    box = {box.x * width, box.y * height, box.width * width, box.height * height};
  }
  suppress_hits(hits, kNms, nms_distance_power);

  std::vector<CocoDetection> found;
  for (const auto& [box, score, class_id, slot] : hits) {
    const float left = std::max(box.x - box.width / 2, 0.F);
    const float top = std::max(box.y - box.height / 2, 0.F);
    const CocoBox clipped{left, top, std::min(box.x + box.width / 2, width) - left,
                          std::min(box.y + box.height / 2, height) - top};
    found.push_back({class_id, clipped, score});
  }
  return found;
}

std::vector<CocoTruth> CocoPrecision::truths(const Example& example) {
  std::vector<CocoTruth> all;
  for (const std::vector<Truth>* group : {&example.truths, &example.difficult, &example.crowds}) {
    for (const Truth& truth : *group) {
      const CocoBox box = from_corner(truth.box, example.size);
      all.push_back({truth.class_id, box, box.width * box.height, group != &example.truths});
    }
  }
  for (std::size_t i = 0; i < std::min(example.areas.size(), example.truths.size()); ++i)
    all[i].area = example.areas[i];
  return all;
}

std::vector<CocoPrecision::Match> CocoPrecision::match(std::span<const CocoTruth> truths,
                                                       std::vector<CocoDetection> detections) {
  std::ranges::stable_sort(detections, {}, [](const CocoDetection& d) { return std::pair(d.class_id, -d.score); });
  std::vector<Match> matches;
  for (auto next = detections.begin(); next != detections.end();) {
    const int class_id = next->class_id;
    Matcher matcher(truths, class_id);
    for (std::uint32_t rank = 0; next != detections.end() && next->class_id == class_id; ++next, ++rank) {
      if (rank < kMostDetections) matcher.match(next->box, matches.emplace_back(Match{{next->score, rank}, class_id}));
    }
  }
  return matches;
}

void CocoPrecision::add(std::size_t image, std::span<const CocoTruth> truths, std::span<const Match> matches) {
  for (const CocoTruth& truth : truths) {
    for (std::size_t range = 0; range < kAreaRanges; ++range) {
      if (kRanges[range].wants(truth)) ++classes_[truth.class_id].truths[range];
    }
  }
  for (Match match : matches) {
    match.ranking.order += image * kMostDetections;
    if (match.matched != 0) {
      classes_[match.class_id].matched.push_back(match);
      continue;
    }
    Unmatched& kept = classes_[match.class_id].unmatched.emplace_back(Unmatched{match.ranking});
    for (std::size_t range = 0; range < kAreaRanges; ++range) kept.counts[range] = (match.ignored & bit(range, 0)) == 0;
  }
}

CocoFigures CocoPrecision::Class::figures() {
  std::ranges::sort(matched, std::less(), &Match::ranking);
  std::vector<std::array<std::size_t, kAreaRanges>> wrong_before(matched.size() + 1);
  for (const auto& [ranking, counts] : unmatched) {
    const auto place = std::ranges::upper_bound(matched, ranking, std::less(), &Match::ranking) - matched.begin();
    for (std::size_t range = 0; range < kAreaRanges; ++range) wrong_before[place][range] += counts[range] ? 1 : 0;
  }

  const auto precision = [&](std::size_t range, int first_step = 0, int steps = kOverlaps) -> std::optional<double> {
    if (truths[range] == 0) return std::nullopt;
    double sum = 0;
    for (int step = first_step; step < first_step + steps; ++step) {
      CurveBuilder builder(truths[range]);
      for (std::size_t i = 0; i < matched.size(); ++i) {
        builder.add_wrong(wrong_before[i][range]);
        if ((matched[i].ignored & bit(range, step)) != 0) continue;
        (matched[i].matched & bit(range, step)) != 0 ? builder.add_right() : builder.add_wrong(1);
      }
      const std::vector<CurvePoint> curve = std::move(builder).finish();
      for (int level = 0; level < kRecalls; ++level) sum += precision_at(curve, level * (1.0 / (kRecalls - 1)));
    }
    return sum / (steps * kRecalls);
  };
  const auto recall = [&](std::size_t range, std::uint32_t most = kMostDetections) -> std::optional<double> {
    if (truths[range] == 0) return std::nullopt;
    std::size_t found = 0;
    for (const Match& one : matched) {
      if (one.ranking.order % kMostDetections < most) found += std::popcount(one.matched & ~one.ignored & bits(range));
    }
    return ratio(found, truths[range] * kOverlaps);
  };
  return {.ap = precision(0),
          .ap50 = precision(0, 0, 1),
          .ap75 = precision(0, 5, 1),
          .ap_small = precision(1),
          .ap_medium = precision(2),
          .ap_large = precision(3),
          .ar1 = recall(0, 1),
          .ar10 = recall(0, 10),
          .ar100 = recall(0),
          .ar_small = recall(1),
          .ar_medium = recall(2),
          .ar_large = recall(3)};
}

CocoPrecision::Figures CocoPrecision::figures(int threads) {
  std::vector<CocoFigures> classes(classes_.size());
  for_each_index(classes.size(), threads, {}, [&](std::size_t id) { classes[id] = classes_[id].figures(); });
  Figures result{mean_of(classes), classes};
  for (const Class& one : classes_) {
    for (std::size_t range = 1; range < kAreaRanges; ++range) result.truths_by_size[range - 1] += one.truths[range];
  }
  return result;
}

}  // namespace nightglass
