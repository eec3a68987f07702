// Arrays of detections: making, suppressing and freeing them.

#include "library/detections.h"

#include <algorithm>
#include <cfloat>
#include <vector>

#include "library/c_api.h"

namespace nightglass::compat {
namespace {

using abi::kGeneration;

/// Where a generation's gap begins.
constexpr std::size_t kBeforeGap = offsetof(abi::Detection, uncertainty);

/// -1 if no class has a score.
int best_class_of(const abi::Detection& detection) {
  const float* best = std::max_element(detection.scores, detection.scores + detection.classes);
  return *best > 0 ? static_cast<int>(best - detection.scores) : -1;
}

/// Adds what Darknet gives for a `[region]` or `[Gaussian_yolo]` head beyond the candidates. The head's detections
/// start at `next`. Returns where the next head's start.
int add_head_details(const DetectionArray& array, int next, const CfgSection& head, const Tensor& output,
                     float threshold) {
  const bool region = head.name == "region";
  const bool gaussian = head.name == "Gaussian_yolo";
  const int objectness_field = gaussian ? 8 : 4;
  const std::int64_t fields = objectness_field + 1 + array.get(next).classes;
  const std::int64_t anchors = output.shape[1] / fields;
  const std::int64_t cells = output.shape[2] * output.shape[3];
  // Candidates are ordered by cell, and then by anchor.
  for (std::int64_t slot = 0; slot < anchors * cells && next < array.size(); ++slot) {
    const auto field = [&](int index) {
      return output.values[(slot % anchors * fields + index) * cells + slot / anchors];
    };
    const float objectness = field(objectness_field);
    if (!region && !(objectness > threshold)) continue;
    abi::Detection detection = array.get(next);
    if (region) {
      detection.best_class = best_class_of(detection);
      if (kGeneration.pjreddie) detection.objectness = objectness > threshold ? objectness : 0;
    } else if (gaussian && kGeneration.detection_bytes > offsetof(abi::Detection, uncertainty)) {
      const std::string& point = head.values.at("yolo_point");
      detection.points = point == "left_top" ? 2 : point == "right_bottom" ? 4 : 1;
      detection.uncertainty = allocate<float>(4).release();
      for (int i = 0; i < 4; ++i) detection.uncertainty[i] = field(2 * i + 1);
    }
    array.set(next++, detection);
  }
  return next;
}

void suppress_in_place(const DetectionArray& array, int classes, SuppressOptions options) {
  std::vector<abi::Detection> detections(array.size());
  for (int i = 0; i < array.size(); ++i) detections[i] = array.get(i);
  std::vector<Candidate> candidates = array.candidates(classes);
  const std::vector<std::size_t> order = darknet_order(candidates, options.class_blind);
  options.nms = std::max(as_fraction(options.nms), FLT_MIN);  // here 0 is a threshold like any other
  suppress(candidates, options);
  for (std::size_t place = 0; const std::size_t i : order) {
    std::ranges::copy(candidates[i].scores, detections[i].scores);
    detections[i].objectness = candidates[i].objectness;
    array.set(place++, detections[i]);
  }
}

}  // namespace

DetectionArray::DetectionArray(void* data, int count)
    : data_(static_cast<std::byte*>(count > 0 ? required(data, "the array of detections") : data)),
      count_(std::max(count, 0)) {}

abi::Detection DetectionArray::get(std::size_t index) const {
  abi::Detection detection;
  auto* ours = reinterpret_cast<std::byte*>(&detection);
  const std::byte* theirs = data_ + index * kGeneration.stride();
  std::copy_n(theirs, kBeforeGap, ours);
  std::copy(theirs + kBeforeGap + kGeneration.gap_bytes, theirs + kGeneration.stride(), ours + kBeforeGap);
  return detection;
}

void DetectionArray::set(std::size_t index, const abi::Detection& detection) const {
  const auto* ours = reinterpret_cast<const std::byte*>(&detection);
  std::byte* theirs = data_ + index * kGeneration.stride();
  std::copy_n(ours, kBeforeGap, theirs);
  std::copy(ours + kBeforeGap, ours + kGeneration.detection_bytes, theirs + kBeforeGap + kGeneration.gap_bytes);
}

std::vector<Candidate> DetectionArray::candidates(int classes) const {
  std::vector<Candidate> candidates;
  for (int i = 0; i < count_; ++i) {
    const abi::Detection one = get(i);
    // A .data file may claim more classes than the network has. A client's own array may not say.
    const int count = std::max(0, one.classes > 0 ? std::min(classes, one.classes) : classes);
    const float* scores = required(one.scores, "a detection's prob");
    candidates.push_back({one.box, one.objectness, {scores, scores + count}});
  }
  return candidates;
}

void DetectionArray::release() const {
  for (int i = 0; i < count_; ++i) {
    const abi::Detection one = get(i);
    for (float* part : {one.scores, one.mask, one.uncertainty, one.embeddings}) std::free(part);
  }
  std::free(data_);
}

abi::DetectionList make_detections(std::span<const Candidate> candidates, int classes,
                                   std::span<const CfgSection> heads, std::span<const Tensor> outputs,
                                   float threshold) {
  const abi::DetectionList list{static_cast<int>(candidates.size()),
                                allocate<std::byte>(candidates.size() * kGeneration.stride()).release()};
  const DetectionArray array(list.detections, list.count);
  try {
    for (int i = 0; const auto& [box, objectness, scores] : candidates) {
      float* copy = allocate<float>(std::max<std::size_t>(classes, scores.size())).release();
      std::ranges::copy(scores, copy);
      abi::Detection detection{.box = box, .classes = classes, .scores = copy, .objectness = objectness};
      if (kGeneration.has_best_class) detection.best_class = best_class_of(detection);
      array.set(i++, detection);
    }
    int next = 0;
    for (std::size_t i = 0; i < heads.size() && next < list.count && heads[i].name != "detection"; ++i) {
      next = add_head_details(array, next, heads[i], outputs[i], threshold);
    }
  } catch (...) {
    array.release();
    throw;
  }
  return list;
}

DARKNET_API void do_nms_sort(void* detections, int count, int classes, float threshold) {
  guarded(__func__, [&] { suppress_in_place({detections, count}, classes, {.nms = threshold}); });
}

DARKNET_API void do_nms_obj(void* detections, int count, int classes, float threshold) {
  guarded(__func__, [&] { suppress_in_place({detections, count}, classes, {.nms = threshold, .class_blind = true}); });
}

DARKNET_API void diounms_sort(void* detections, int count, int classes, float threshold, abi::NmsKind kind,
                              float beta) {
  guarded(__func__, [&] {
    // Darknet suppresses nothing for `plain`, which its own callers take to do_nms_sort.
    constexpr float kGreedyPower = 0.6F;
    const float power = kind == abi::NmsKind::greedy ? kGreedyPower : kind == abi::NmsKind::diou ? beta : 0;
    suppress_in_place({detections, count}, classes, {.nms = threshold, .distance_power = power});
  });
}

DARKNET_API void free_detections(void* detections, int count) {
  if (detections != nullptr) guarded(__func__, [&] { DetectionArray(detections, count).release(); });
}

DARKNET_API void free_batch_detections(abi::DetectionList* lists, int count) {
  for (int i = 0; lists != nullptr && i < count; ++i) free_detections(lists[i].detections, lists[i].count);
  std::free(lists);
}

}  // namespace nightglass::compat
