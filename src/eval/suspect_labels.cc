#include "eval/suspect_labels.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "eval/confusion.h"

namespace nightglass {
namespace {

constexpr float kConfidentScore = 0.6F;  // speaks against a label
constexpr float kBackingScore = 0.25F;   // speaks for one
constexpr float kSameObject = 0.5F;      // this and the rest are overlaps
constexpr float kNearby = 0.2F;
constexpr float kTrace = 0.05F;
constexpr float kSameBox = 0.85F;

/// Whether most of the smaller box lies in the other, as a part of an object does, or one of a group.
bool is_nested(const CenterBox& a, const CenterBox& b) {
  const ops::BoxPair pair = ops::box_pair(a, b);
  return !ops::are_apart(pair) && ops::shared_area(pair) > 0.7F * std::min(a.width * a.height, b.width * b.height);
}

class SuspectFinder {
 public:
  SuspectFinder(const Example& example, std::span<const CocoTruth> coco_truths,
                std::span<const DarknetMap::Match> matches)
      : truths_(example.truths), ignored_(example.difficult), matches_(matches), evidence_(truths_.size()) {
    for (const auto& [class_id, box, area, crowd] : coco_truths) {
      if (!crowd) continue;
      const Box pixels{static_cast<float>(box.left), static_cast<float>(box.top), static_cast<float>(box.width),
                       static_cast<float>(box.height)};
      ignored_.push_back({class_id, to_fractions(pixels, example.size)});
    }
  }

  std::vector<Suspect> find() && {
    find_duplicates();
    std::vector<int> confident;
    for (int i = 0; i < std::ssize(matches_); ++i) {
      gather_evidence(matches_[i]);
      if (matches_[i].score > kConfidentScore) confident.push_back(i);
    }
    std::ranges::stable_sort(confident, std::greater(), [&](int i) { return matches_[i].score; });
    for (const int i : confident) question_labels(i);
    for (int truth = 0; truth < std::ssize(truths_); ++truth) {
      const CenterBox& box = truths_[truth].box;
      if (!evidence_[truth].seen) report({Suspicion::nothing_there, double{box.width} * box.height, truth});
    }
    return std::move(found_);
  }

 private:
  struct Evidence {
    bool seen = false;    ///< The model finds something there.
    bool backed = false;  ///< It finds just this.
    bool reported = false;
  };

  /// A label gets the first suspicion that falls on it.
  void report(const Suspect& suspect) {
    if (suspect.truth < 0 || !std::exchange(evidence_[suspect.truth].reported, true)) found_.push_back(suspect);
  }

  /// Twins have nearly the same centre, so each box is compared with a few neighbours from left to right.
  void find_duplicates() {
    constexpr std::ptrdiff_t kMostNeighbours = 256;
    std::vector<int> order(truths_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return std::pair(truths_[i].box.x, truths_[i].box.y); });
    for (std::ptrdiff_t i = 0; i < std::ssize(order); ++i) {
      const CenterBox& box = truths_[order[i]].box;
      for (std::ptrdiff_t k = i + 1; k < std::min(std::ssize(order), i + kMostNeighbours); ++k) {
        const CenterBox& other = truths_[order[k]].box;
        if (other.x - box.x > (1 - kSameBox) * box.width) break;
        const float overlap = truth_overlap(box, other);
        if (!(overlap > kSameBox)) continue;
        report({Suspicion::duplicate, overlap, std::max(order[i], order[k]), -1, std::min(order[i], order[k])});
      }
    }
  }

  void gather_evidence(const DarknetMap::Match& match) {
    const bool backs = match.score > kBackingScore;
    for (std::size_t i = 0; i < truths_.size(); ++i) {
      Evidence& evidence = evidence_[i];
      const bool same_class = truths_[i].class_id == match.class_id;
      if (evidence.backed || (!backs && (evidence.seen || !same_class))) continue;
      const float overlap = truth_overlap(match.box, truths_[i].box);
      evidence.seen |= overlap > (same_class ? kTrace : kSameObject);
      evidence.backed = backs && same_class && overlap > kSameObject;
    }
  }

  void question_labels(int i) {
    const DarknetMap::Match& match = matches_[i];
    const auto nearest = [&](float least, const auto& wanted) {
      return nearest_truth(match.box, truths_, least, wanted).truth;
    };
    const auto same_class = [&](int truth) { return truths_[truth].class_id == match.class_id; };
    if (nearest(kSameObject, same_class) >= 0) return;

    if (const int other = nearest(kSameObject, [](int) { return true; }); other >= 0) {
      if (!evidence_[other].backed) report({Suspicion::wrong_class, match.score, other, i});
    } else if (const int own = nearest(kNearby, [&](int k) { return same_class(k) && !evidence_[k].backed; });
               own >= 0) {
      report({Suspicion::loose_box, match.score, own, i});
    } else if (!is_accounted_for(match)) {
      report({Suspicion::missing_label, match.score, -1, i});
      unlabelled_.push_back(match.box);
    }
  }

  bool is_accounted_for(const DarknetMap::Match& match) const {
    const auto covers = [&](const Truth& truth) {
      return truth.class_id == match.class_id && is_nested(truth.box, match.box);
    };
    const auto same_object = [&](const CenterBox& box) { return truth_overlap(box, match.box) > kSameObject; };
    return std::ranges::any_of(truths_, covers) || std::ranges::any_of(ignored_, covers) ||
           std::ranges::any_of(unlabelled_, same_object);
  }

  std::span<const Truth> truths_;
  std::vector<Truth> ignored_;  // crowds and difficult objects
  std::span<const DarknetMap::Match> matches_;
  std::vector<Evidence> evidence_;
  std::vector<CenterBox> unlabelled_;
  std::vector<Suspect> found_;
};

}  // namespace

std::string suspicion_name(Suspicion kind) {
  constexpr std::array kNames{"missing_label", "wrong_class", "loose_box", "duplicate", "nothing_there"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::vector<Suspect> find_suspects(const Example& example, std::span<const CocoTruth> coco_truths,
                                   std::span<const DarknetMap::Match> matches) {
  return SuspectFinder(example, coco_truths, matches).find();
}

void SuspectLabels::add(const Example& example, std::span<const DarknetMap::Match> matches,
                        std::span<const Suspect> suspects) {
  for (const Suspect& suspect : suspects) {
    Group& group = suspect.kind == Suspicion::nothing_there ? unseen_[example.truths[suspect.truth].class_id]
                                                            : kinds_[suspect.kind];
    ++group.count;
    group.heaviest.offer(suspect.weight, [&] {
      SuspectLabel made{suspect.kind, example.image, example.label_file};
      if (suspect.truth >= 0) made.label = as_labelled_box(example.truths[suspect.truth], example.size, names_);
      if (suspect.match >= 0) made.detection = as_detection(matches[suspect.match], example.size, names_);
      if (suspect.twin >= 0) made.twin = as_labelled_box(example.truths[suspect.twin], example.size, names_);
      return made;
    });
  }
}

void SuspectLabels::fill(DetectorFigures& figures) const {
  constexpr double kTrustedAp = 0.75;
  std::map<Suspicion, Group> kinds = kinds_;
  Group& empty = kinds[Suspicion::nothing_there];
  for (const auto& [class_id, group] : unseen_) {
    if (figures.classes[class_id].average_precision < kTrustedAp) continue;
    empty.count += group.count;
    for (const auto& entry : group.heaviest) empty.heaviest.offer(entry.first, [&] { return entry.second; });
  }
  for (const Suspicion kind : {Suspicion::missing_label, Suspicion::wrong_class, Suspicion::loose_box,
                               Suspicion::duplicate, Suspicion::nothing_there}) {
    figures.suspect_counts[kind] = kinds[kind].count;
    for (const auto& [weight, suspect] : kinds[kind].heaviest) figures.suspect_labels.push_back(suspect);
  }
}

}  // namespace nightglass
