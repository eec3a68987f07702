// Arrays of detections: making, suppressing and freeing them.

#include "library/detections.h"

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <vector>

#include "library/c_api.h"

namespace nightglass::compat {
namespace {

using abi::kGeneration;

/// One anchor in one cell of a head's output. They are numbered as candidates are: by cell, and then by anchor.
class Slots {
 public:
  Slots(const Tensor& output, int fields)
      : values_(output.values),
        fields_(fields),
        anchors_(output.shape[1] / fields),
        cells_(output.shape[2] * output.shape[3]) {}

  std::int64_t size() const { return anchors_ * cells_; }
  float field(std::int64_t slot, int index) const {
    return values_[(slot % anchors_ * fields_ + index) * cells_ + slot / anchors_];
  }

 private:
  std::span<const float> values_;
  std::int64_t fields_;
  std::int64_t anchors_;
  std::int64_t cells_;
};

void add_region_details(abi::Detection& detection, float objectness, float threshold) {
  const float* best = std::max_element(detection.scores, detection.scores + detection.classes);
  detection.best_class = *best > 0 ? static_cast<int>(best - detection.scores) : -1;
  if (kGeneration.pjreddie) detection.objectness = objectness > threshold ? objectness : 0;
}

void add_gaussian_details(abi::Detection& detection, const CfgSection& head, const Slots& slots, std::int64_t slot) {
  if (kGeneration.detection_bytes <= offsetof(abi::Detection, uncertainty)) return;
  const std::string& point = head.values.at("yolo_point");
  detection.points = point == "left_top" ? 2 : point == "right_bottom" ? 4 : 1;
  detection.uncertainty = allocate<float>(4).release();
  for (int i = 0; i < 4; ++i) detection.uncertainty[i] = slots.field(slot, 2 * i + 1);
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

DetectionArray DetectionArray::of(std::span<const Candidate> candidates, int classes) {
  std::vector<Malloced<float>> scores;
  for (const Candidate& candidate : candidates) {
    scores.push_back(allocate<float>(std::max<std::size_t>(classes, candidate.scores.size())));
    std::ranges::copy(candidate.scores, scores.back().get());
  }
  const DetectionArray array(allocate<std::byte>(candidates.size() * kGeneration.detection_bytes).release(),
                             static_cast<int>(candidates.size()));
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    array.set(i, {.box = candidates[i].box,
                  .classes = classes,
                  .scores = scores[i].release(),
                  .objectness = candidates[i].objectness});
  }
  return array;
}

abi::Detection DetectionArray::get(std::size_t index) const {
  abi::Detection detection;
  std::memcpy(static_cast<void*>(&detection), data_ + index * kGeneration.detection_bytes, kGeneration.detection_bytes);
  return detection;
}

void DetectionArray::set(std::size_t index, const abi::Detection& detection) const {
  std::memcpy(data_ + index * kGeneration.detection_bytes, &detection, kGeneration.detection_bytes);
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

void add_head_details(const DetectionArray& array, std::span<const CfgSection> heads, std::span<const Tensor> outputs,
                      float threshold) {
  int next = 0;
  for (std::size_t i = 0; i < heads.size() && next < array.size() && heads[i].name != "detection"; ++i) {
    const bool region = heads[i].name == "region";
    const bool gaussian = heads[i].name == "Gaussian_yolo";
    const int objectness_field = gaussian ? 8 : 4;
    const Slots slots(outputs[i], objectness_field + 1 + array.get(0).classes);
    for (std::int64_t slot = 0; slot < slots.size() && next < array.size(); ++slot) {
      const float objectness = slots.field(slot, objectness_field);
      if (!region && !(objectness > threshold)) continue;
      abi::Detection detection = array.get(next);
      if (region) add_region_details(detection, objectness, threshold);
      if (gaussian) add_gaussian_details(detection, heads[i], slots, slot);
      array.set(next++, detection);
    }
  }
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
