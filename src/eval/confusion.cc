#include "eval/confusion.h"

#include <algorithm>
#include <array>

namespace nightglass {

std::string verdict_name(Verdict verdict) {
  constexpr std::array kNames{"confused", "missed", "false_positive", "right"};
  return kNames[static_cast<std::size_t>(verdict)];
}

std::vector<ConfusionCell> ConfusionMatrix::cells() const {
  std::vector<ConfusionCell> all;
  all.reserve(counts_.size());
  for (const auto& [place, count] : counts_) all.push_back({place.first, place.second, count});
  return all;
}

std::vector<Pairing> judge(std::span<const Truth> truths, std::span<const DarknetMap::Match> matches, float threshold,
                           float iou) {
  std::vector<Pairing> pairings;
  std::vector<bool> taken(truths.size());
  std::vector<int> wrong;
  for (int i = 0; i < std::ssize(matches); ++i) {
    if (matches[i].score <= threshold) continue;
    if (matches[i].best_claim) {
      pairings.push_back({Verdict::right, matches[i].truth, i});
      taken[matches[i].truth] = true;
    } else {
      wrong.push_back(i);
    }
  }

  std::ranges::stable_sort(wrong, std::greater(), [&](int i) { return matches[i].score; });
  for (const int i : wrong) {
    const Nearest other = nearest_truth(matches[i].box, truths, iou, [&](int truth) {
      return !taken[truth] && truths[truth].class_id != matches[i].class_id;
    });
    pairings.push_back({other.truth < 0 ? Verdict::false_positive : Verdict::confused, other.truth, i});
    if (other.truth >= 0) taken[other.truth] = true;
  }
  for (int truth = 0; truth < std::ssize(truths); ++truth) {
    if (!taken[truth]) pairings.push_back({Verdict::missed, truth});
  }
  std::ranges::stable_sort(pairings, {}, &Pairing::verdict);
  return pairings;
}

LabelledBox as_labelled_box(const Truth& truth, Size image, std::span<const std::string> names) {
  return {truth.class_id, names[truth.class_id], to_pixels(truth.box, image)};
}

Detection as_detection(const DarknetMap::Match& match, Size image, std::span<const std::string> names) {
  return {match.class_id, names[match.class_id], match.score, to_pixels(match.box, image)};
}

void DetectorErrors::add(const Example& example, std::span<const DarknetMap::Match> matches,
                         std::span<const Pairing> pairings) {
  const auto background = static_cast<int>(names_.size());
  for (const auto& [verdict, truth, match] : pairings) {
    matrix_.add(truth < 0 ? background : example.truths[truth].class_id,
                match < 0 ? background : matches[match].class_id);
  }

  const auto count = [&](Verdict verdict) -> std::size_t {
    return std::ranges::count(pairings, verdict, &Pairing::verdict);
  };
  const std::size_t mistakes = pairings.size() - count(Verdict::right);
  if (mistakes == 0) return;
  worst_.offer(static_cast<double>(mistakes), [&] {
    constexpr std::size_t kMostBoxes = 500;
    WorstImage image{.source = example.image,
                     .size = example.size,
                     .right = count(Verdict::right),
                     .missed = count(Verdict::missed),
                     .false_positives = count(Verdict::false_positive),
                     .confused = count(Verdict::confused)};
    for (const auto& [verdict, truth, match] : pairings.first(std::min(pairings.size(), kMostBoxes))) {
      JudgedBox& box = image.boxes.emplace_back(JudgedBox{verdict});
      if (truth >= 0) box.label = as_labelled_box(example.truths[truth], example.size, names_);
      if (match >= 0) box.detection = as_detection(matches[match], example.size, names_);
    }
    return image;
  });
}

void DetectorErrors::fill(DetectorFigures& figures) const {
  figures.confusion = matrix_.cells();
  for (const auto& [mistakes, image] : worst_) figures.worst_images.push_back(image);
}

void ClassifierErrors::add(const Example& example, int predicted, float score) {
  matrix_.add(example.class_id, predicted);
  if (predicted == example.class_id) return;
  worst_.offer(score, [&] {
    return MisclassifiedImage{
        example.image, example.class_id, names_[example.class_id], {predicted, names_[predicted], score}};
  });
}

void ClassifierErrors::fill(ClassifierFigures& figures) const {
  figures.confusion = matrix_.cells();
  for (const auto& [score, image] : worst_) figures.worst_images.push_back(image);
}

}  // namespace nightglass
