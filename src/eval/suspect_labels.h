#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "eval/average_precision.h"
#include "eval/top_list.h"

// Likely mistakes in the labels, as docs/evaluation.md defines them. They do not depend on an evaluation's threshold.
namespace nightglass {

/// `truth`, `match` and `twin` are places in the image's truths and matches, or -1.
struct Suspect {
  Suspicion kind = Suspicion::missing_label;
  double weight = 0;  ///< Of one kind, the heaviest are shown first.
  int truth = -1;
  int match = -1;
  int twin = -1;
};

/// Any thread may call this. The example has its size. No label is missing within a crowd of `coco_truths`.
std::vector<Suspect> find_suspects(const Example& example, std::span<const CocoTruth> coco_truths,
                                   std::span<const DarknetMap::Match> matches);

/// Counts the suspects of all images, and keeps the heaviest of each kind.
class SuspectLabels {
 public:
  /// The names must outlive this.
  explicit SuspectLabels(std::span<const std::string> names) : names_(names) {}

  void add(const Example& example, std::span<const DarknetMap::Match> matches, std::span<const Suspect> suspects);
  /// Sets `suspect_labels` and `suspect_counts`, and needs `classes`.
  void fill(DetectorFigures& figures) const;

 private:
  static constexpr std::size_t kMostOfKind = 200;

  struct Group {
    std::size_t count = 0;
    TopList<SuspectLabel> heaviest{kMostOfKind};
  };

  std::span<const std::string> names_;
  std::map<Suspicion, Group> kinds_;
  std::map<int, Group> unseen_;  // by class: only the whole dataset tells whether the model overlooks one often
};

}  // namespace nightglass
