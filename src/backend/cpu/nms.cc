#include "backend/cpu/nms.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/microkernels.h"
#include "base/errors.h"
#include "base/fault.h"
#include "base/thread_pool.h"

namespace nightglass::cpu {
namespace {

using ops::NmsCandidate;

/// Scores in one call of the vector scan. Long scans are faster, but the first are short, while the bar rises quickly.
constexpr std::int64_t kShortestScan = 1 << 12;
constexpr std::int64_t kLongestScan = 1 << 18;
/// A round ranks this many candidates, and so many more for each row. Detectors give an object some ten boxes.
constexpr std::int64_t kSpareCandidates = 512;
constexpr std::int64_t kCandidatesPerRow = 12;
/// Each further round reads the scores again, so it takes many more.
constexpr std::int64_t kRoundGrowth = 8;
/// Fewer are read before a helper would wake.
constexpr std::int64_t kScoresPerThread = 1 << 17;

constexpr auto kBefore = [](const NmsCandidate& a, const NmsCandidate& b) { return ops::ranks_before(a, b); };
constexpr auto kAfter = [](const NmsCandidate& a, const NmsCandidate& b) { return ops::ranks_before(b, a); };

/// One image's selection.
class Selection {
 public:
  Selection(const ops::NmsJob& job, std::int64_t image)
      : job_(job),
        image_(image),
        most_rows_(static_cast<int>(std::min<std::int64_t>(job.rows, job.classes * job.class_limit))),
        kept_(job.classes) {}

  void run() {
    bool more = most_rows_ > 0;
    for (std::int64_t wanted = kSpareCandidates + kCandidatesPerRow * most_rows_; more; wanted *= kRoundGrowth) {
      more = gather(wanted);
      std::ranges::make_heap(round_, kAfter);
      for (; !round_.empty() && rows_ < most_rows_; round_.pop_back()) {
        std::ranges::pop_heap(round_, kAfter);
        visit(round_.back());
      }
      more = more && rows_ < most_rows_;
    }
    for (int row = rows_; row < job_.rows; ++row) job_.write_padding(image_, row);
    job_.out.valid[image_] = rows_;
  }

 private:
  bool is_full(std::int64_t class_id) const { return std::ssize(kept_[class_id]) == job_.class_limit; }

  /// Collects the best candidates that are still to visit, `wanted` or more. Returns whether it left any out.
  bool gather(std::int64_t wanted) {
    const auto find_at_least = microkernels().find_at_least;
    const float* scores = job_.scores_of(image_);
    const std::int64_t total = job_.boxes * job_.classes;
    const float least_admitted = std::nextafter(job_.score_threshold, std::numeric_limits<float>::infinity());
    std::optional<NmsCandidate> bar;  // the best that was left out
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would clear it, and most of it is never touched
    const auto found = std::make_unique_for_overwrite<std::int32_t[]>(std::min(total, kLongestScan));
    for (std::int64_t start = 0; start < total;) {
      const auto length = static_cast<int>(std::min(std::clamp(start, kShortestScan, kLongestScan), total - start));
      const int count = find_at_least(scores + start, length, bar ? bar->score : least_admitted, found.get());
      for (const std::int32_t offset : std::span(found.get(), count)) {
        const std::int64_t index = start + offset;
        const std::int64_t class_id = index % job_.classes;
        const NmsCandidate candidate = job_.candidate(scores[index], class_id, index / job_.classes);
        if (!job_.admits(candidate.score) || (bar && !kBefore(candidate, *bar))) continue;
        if (last_visited_ && (is_full(class_id) || !kBefore(*last_visited_, candidate))) continue;
        round_.push_back(candidate);
        if (std::ssize(round_) == 2 * wanted) bar = keep_best(wanted);
      }
      start += length;
    }
    return bar.has_value();
  }

  /// Returns the best of the others.
  NmsCandidate keep_best(std::int64_t count) {
    std::ranges::nth_element(round_, round_.begin() + count, kBefore);
    const NmsCandidate next = round_[count];
    round_.resize(count);
    return next;
  }

  void visit(const NmsCandidate& candidate) {
    last_visited_ = candidate;
    const std::int64_t class_id = job_.class_of(candidate);
    if (is_full(class_id)) return;
    const ops::Corners corners = ops::ordered_corners(job_.box_of(image_, class_id, candidate));
    for (const ops::Corners& other : kept_[class_id]) {
      if (ops::suppresses(other, corners, job_.iou_threshold)) return;
    }
    kept_[class_id].push_back(corners);
    job_.write_row(image_, rows_++, candidate);
  }

  const ops::NmsJob& job_;
  std::int64_t image_;
  int most_rows_;
  int rows_ = 0;
  std::vector<std::vector<ops::Corners>> kept_;  // by class
  std::vector<NmsCandidate> round_;
  std::optional<NmsCandidate> last_visited_;
};

}  // namespace

void CpuNmsRunner::run_from_host(const ops::NmsJob& job, int threads) const {
  const std::int64_t worthwhile = std::min(job.images, job.images * job.boxes * job.classes / kScoresPerThread);
  ThreadPool pool(static_cast<int>(std::clamp<std::int64_t>(worthwhile, 1, threads > 0 ? threads : cores_)));
  std::atomic<std::int64_t> next_image{0};
  std::atomic<bool> out_of_memory{false};
  const auto take_images = [&](int /*task*/, ThreadPool::Worker& /*worker*/) {
    try {
      for (std::int64_t image = next_image++; image < job.images; image = next_image++) {
        if (injected_fault()) throw std::bad_alloc();
        Selection(job, image).run();
      }
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  pool.session([&] { pool.parallel_for(pool.threads(), take_images); });
  if (out_of_memory) fail_out_of_host_memory();
}

}  // namespace nightglass::cpu
