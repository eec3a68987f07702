// Combined NMS step by step, as it is defined: what the tuned runners are tested against.

#include <algorithm>
#include <vector>

#include "backend/host.h"
#include "backend/nms.h"

namespace nightglass {
namespace {

using Candidates = std::vector<ops::NmsCandidate>;

void sort_best_first(Candidates& candidates) {
  std::ranges::sort(candidates, [](const auto& a, const auto& b) { return ops::ranks_before(a, b); });
}

void select_class(const ops::NmsJob& job, std::int64_t image, std::int64_t class_id, Candidates& pool) {
  Candidates candidates;
  for (std::int64_t box = 0; box < job.boxes; ++box) {
    const float score = job.scores_of(image)[box * job.classes + class_id];
    if (job.admits(score)) candidates.push_back(job.candidate(score, class_id, box));
  }
  sort_best_first(candidates);

  std::vector<ops::Corners> kept;
  for (const ops::NmsCandidate& candidate : candidates) {
    if (std::ssize(kept) == job.class_limit) break;
    const ops::Corners corners = ops::ordered_corners(job.box_of(image, class_id, candidate));
    const auto suppresses = [&](const ops::Corners& other) {
      return ops::suppresses(other, corners, job.iou_threshold);
    };
    if (std::ranges::any_of(kept, suppresses)) continue;
    kept.push_back(corners);
    pool.push_back(candidate);
  }
}

class ReferenceNmsRunner final : public HostNmsRunner {
 public:
  void run_from_host(const ops::NmsJob& job, int /*threads*/) const override {
    for (std::int64_t image = 0; image < job.images; ++image) {
      Candidates pool;
      for (std::int64_t class_id = 0; class_id < job.classes; ++class_id) select_class(job, image, class_id, pool);
      sort_best_first(pool);
      const auto valid = static_cast<int>(std::min<std::int64_t>(std::ssize(pool), job.rows));
      for (int row = 0; row < valid; ++row) job.write_row(image, row, pool[row]);
      for (int row = valid; row < job.rows; ++row) job.write_padding(image, row);
      job.out.valid[image] = valid;
    }
  }
};

}  // namespace

std::unique_ptr<NmsRunner> HostDevice::make_nms_runner() const {
  return std::make_unique<ReferenceNmsRunner>();
}

}  // namespace nightglass
