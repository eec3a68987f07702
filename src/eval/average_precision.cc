#include "eval/average_precision.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "detect/suppress.h"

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

  void add(bool right) {
    ++detections_;
    if (right) curve_.push_back({ratio(curve_.size() + 1, truths_), ratio(curve_.size() + 1, detections_)});
  }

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

/// With `of_first`, the shared area is measured against the first box alone.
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

struct Claim {
  int truth = -1;
  float iou = 0;
};

Claim best_truth(const CenterBox& box, int class_id, std::span<const Truth> truths, float least_iou) {
  Claim best;
  for (int i = 0; i < std::ssize(truths); ++i) {
    if (truths[i].class_id != class_id) continue;
    const auto iou = static_cast<float>(overlap(from_corner(box), from_corner(truths[i].box)));
    if (iou > std::max(least_iou, best.iou)) best = {i, iou};
  }
  return best;
}

/// Darknet's counts depend on the order that its suppression leaves.
void order_as_darknet(std::vector<Candidate>& candidates) {
  std::erase_if(candidates, [](const Candidate& c) { return !(std::ranges::max(c.scores) > 0); });
  std::ranges::stable_sort(candidates, darknet_ranks_before);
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

struct Tally {
  std::size_t truths = 0;
  std::size_t right = 0;
  std::size_t reported = 0;
  double iou = 0;

  void add(bool is_right, float its_iou) {
    ++reported;
    right += is_right ? 1 : 0;
    iou += is_right ? its_iou : 0;
  }

  Counts counts() const {
    return {right,
            reported - right,
            truths - right,
            ratio(right, reported),
            ratio(right, truths),
            ratio(2 * right, reported + truths),
            ratio(iou, reported)};
  }
};

// COCO's AP

constexpr int kOverlaps = 10;
constexpr int kRecalls = 101;
constexpr int kMostDetections = 100;

struct AreaRange {
  double least;
  double most;

  bool holds(double area) const { return area >= least && area <= most; }
  bool wants(const CocoTruth& truth) const { return !truth.crowd && holds(truth.area); }
};

/// All, small, medium and large.
constexpr std::array kRanges{AreaRange{0, 1e10}, AreaRange{0, 32 * 32}, AreaRange{32 * 32, 96 * 96},
                             AreaRange{96 * 96, 1e10}};

/// From 0.5 to 0.95, rounded as NumPy's linspace rounds them.
double overlap_threshold(int step) {
  return step == kOverlaps - 1 ? 0.95 : step * ((0.95 - 0.5) / (kOverlaps - 1)) + 0.5;
}

std::uint64_t bit(std::size_t range, int step) {
  return std::uint64_t{1} << (range * kOverlaps + step);
}

/// One class in one image. It takes the detections by falling score.
class Matcher {
 public:
  Matcher(std::span<const CocoTruth> truths, int class_id) {
    for (const CocoTruth& truth : truths) {
      if (truth.class_id == class_id) targets_.push_back({truth});
    }
  }

  void match(const CocoBox& box, CocoPrecision::Outcome& outcome) {
    near_.clear();
    for (Target& target : targets_) {
      target.overlap = overlap(box, target.truth.box, target.truth.crowd);
      if (target.overlap >= overlap_threshold(0)) near_.push_back(&target);
    }
    for (std::size_t range = 0; range < kRanges.size(); ++range) {
      for (int step = 0; step < kOverlaps; ++step) {
        Target* target = best(range, step, true);
        const bool wanted = target != nullptr;
        if (!wanted) target = best(range, step, false);
        if (target != nullptr) {
          target->taken |= bit(range, step);
          outcome.matched |= bit(range, step);
        }
        const bool counts = target != nullptr ? wanted : kRanges[range].holds(box.width * box.height);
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

/// One class over all images.
struct CocoClass {
  std::vector<const CocoPrecision::Outcome*> outcomes;  ///< By falling score.
  std::array<std::size_t, kRanges.size()> truths{};

  std::vector<CurvePoint> curve(std::size_t range, int step, int most_detections) const {
    CurveBuilder builder(truths[range]);
    for (const CocoPrecision::Outcome* outcome : outcomes) {
      if (outcome->rank >= most_detections || (outcome->ignored & bit(range, step)) != 0) continue;
      builder.add((outcome->matched & bit(range, step)) != 0);
    }
    return std::move(builder).finish();
  }

  std::optional<double> precision(std::size_t range, int first_step = 0, int steps = kOverlaps) const {
    if (truths[range] == 0) return std::nullopt;
    double sum = 0;
    for (int step = first_step; step < first_step + steps; ++step) {
      const std::vector<CurvePoint> points = curve(range, step, kMostDetections);
      for (int level = 0; level < kRecalls; ++level) sum += precision_at(points, level * (1.0 / (kRecalls - 1)));
    }
    return sum / (steps * kRecalls);
  }

  std::optional<double> recall(std::size_t range, int most_detections = kMostDetections) const {
    if (truths[range] == 0) return std::nullopt;
    std::size_t found = 0;
    for (int step = 0; step < kOverlaps; ++step) found += curve(range, step, most_detections).size();
    return ratio(found, truths[range] * kOverlaps);
  }

  CocoFigures figures() const {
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

DarknetMap::DarknetMap(std::size_t images, const Settings& settings) : settings_(settings), records_(images) {}

void DarknetMap::add(std::size_t image, const Example& example, std::vector<Candidate> candidates) {
  constexpr float kNms = 0.45F;
  order_as_darknet(candidates);
  suppress(candidates, {.nms = kNms, .distance_power = settings_.nms_distance_power});

  Record& record = records_[image];
  for (const Truth& truth : example.truths) record.truth_classes.push_back(truth.class_id);
  std::vector<Outcome>& outcomes = record.outcomes;
  std::vector<std::optional<std::size_t>> best_claims(example.truths.size());
  for (const auto& [box, objectness, scores] : candidates) {
    for (int class_id = 0; class_id < std::ssize(scores); ++class_id) {
      if (!(scores[class_id] > 0)) continue;
      const auto [truth, iou] = best_truth(box, class_id, example.truths, settings_.iou);
      if (truth < 0 && best_truth(box, class_id, example.difficult, settings_.iou).truth >= 0) continue;
      Outcome& outcome = outcomes.emplace_back(Outcome{scores[class_id], class_id, iou});
      if (truth < 0) continue;
      std::optional<std::size_t>& best = best_claims[truth];
      outcome.first_claim = !best;
      if (!best || outcome.score > outcomes[*best].score) best = outcomes.size() - 1;
    }
  }
  for (const std::optional<std::size_t>& best : best_claims) {
    if (best) outcomes[*best].best_claim = true;
  }
  outcomes.shrink_to_fit();
}

DetectorFigures DarknetMap::figures() const {
  Tally total;
  std::vector<Tally> tallies(settings_.classes);
  std::vector<std::vector<const Outcome*>> by_class(settings_.classes);
  for (const Record& record : records_) {
    total.truths += record.truth_classes.size();
    for (const int class_id : record.truth_classes) ++tallies[class_id].truths;
    for (const Outcome& outcome : record.outcomes) {
      by_class[outcome.class_id].push_back(&outcome);
      if (outcome.score <= settings_.threshold) continue;
      total.add(outcome.first_claim, outcome.iou);
      tallies[outcome.class_id].add(outcome.first_claim, outcome.iou);
    }
  }

  DetectorFigures figures{.counts = total.counts()};
  for (int class_id = 0; class_id < settings_.classes; ++class_id) {
    const Tally& tally = tallies[class_id];
    std::ranges::stable_sort(by_class[class_id], std::greater(), &Outcome::score);
    CurveBuilder builder(tally.truths);
    for (const Outcome* outcome : by_class[class_id]) builder.add(outcome->best_claim);
    std::vector<CurvePoint> curve = std::move(builder).finish();
    const double average = darknet_average(curve, tally.truths, settings_.points);
    figures.classes.push_back({tally.truths, average, tally.counts(), std::move(curve)});
    figures.map += average;
    figures.detections += by_class[class_id].size();
  }
  figures.map /= settings_.classes;
  return figures;
}

std::vector<CocoDetection> CocoPrecision::detections(std::vector<Candidate> candidates, Size image,
                                                     float nms_distance_power) {
  constexpr float kNms = 0.6F;
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  for (auto& [box, objectness, scores] : candidates) {
    box = {box.x * width, box.y * height, box.width * width, box.height * height};
  }
  suppress(candidates, {.nms = kNms, .distance_power = nms_distance_power});

  std::vector<CocoDetection> found;
  for (const auto& [box, objectness, scores] : candidates) {
    const float left = std::max(box.x - box.width / 2, 0.F);
    const float top = std::max(box.y - box.height / 2, 0.F);
    const CocoBox clipped{left, top, std::min(box.x + box.width / 2, width) - left,
                          std::min(box.y + box.height / 2, height) - top};
    for (int class_id = 0; class_id < std::ssize(scores); ++class_id) {
      if (scores[class_id] > 0) found.push_back({class_id, clipped, scores[class_id]});
    }
  }
  return found;
}

std::vector<CocoTruth> CocoPrecision::truths(const Example& example) {
  std::vector<CocoTruth> all;
  for (const std::vector<Truth>* group : {&example.truths, &example.difficult}) {
    for (const Truth& truth : *group) {
      const CocoBox box = from_corner(truth.box, example.size);
      all.push_back({truth.class_id, box, box.width * box.height, group == &example.difficult});
    }
  }
  return all;
}

CocoPrecision::CocoPrecision(std::size_t images, int classes) : classes_(classes), records_(images) {}

void CocoPrecision::add(std::size_t image, std::size_t order, std::span<const CocoTruth> truths,
                        std::vector<CocoDetection> detections) {
  Record& record = records_[image];
  record.order = order;
  record.truths.assign(truths.begin(), truths.end());
  std::ranges::stable_sort(detections, {}, [](const CocoDetection& d) { return std::pair(d.class_id, -d.score); });
  for (auto next = detections.begin(); next != detections.end();) {
    const int class_id = next->class_id;
    Matcher matcher(truths, class_id);
    for (int rank = 0; next != detections.end() && next->class_id == class_id; ++next, ++rank) {
      if (rank >= kMostDetections) continue;
      matcher.match(next->box, record.outcomes.emplace_back(Outcome{next->score, class_id, rank}));
    }
  }
  record.outcomes.shrink_to_fit();
}

CocoPrecision::Figures CocoPrecision::figures() const {
  std::vector<const Record*> ordered(records_.size());
  std::ranges::transform(records_, ordered.begin(), [](const Record& record) { return &record; });
  std::ranges::stable_sort(ordered, {}, &Record::order);

  std::vector<CocoClass> classes(classes_);
  for (const Record* record : ordered) {
    for (const Outcome& outcome : record->outcomes) classes[outcome.class_id].outcomes.push_back(&outcome);
    for (const CocoTruth& truth : record->truths) {
      for (std::size_t range = 0; range < kRanges.size(); ++range) {
        if (kRanges[range].wants(truth)) ++classes[truth.class_id].truths[range];
      }
    }
  }
  Figures figures;
  for (CocoClass& one : classes) {
    std::ranges::stable_sort(one.outcomes, std::greater(), &Outcome::score);
    figures.classes.push_back(one.figures());
  }
  figures.mean = mean_of(figures.classes);
  return figures;
}

}  // namespace nightglass
