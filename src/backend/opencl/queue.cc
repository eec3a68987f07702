#include "backend/opencl/queue.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "backend/opencl/upload.h"
#include "backend/stored_weights.h"
#include "base/errors.h"
#include "ops/head.h"

namespace nightglass::opencl {
namespace {

constexpr double kClassEffort = 50;
constexpr double kOverlapEffort = 30;

/// Few slots pass, so on a GPU one item alone would keep all the others waiting.
constexpr int kMostSharers = 8;

/// For each image: the hits that one launch may report, and those that come back with its tally.
constexpr int kHitRoom = 16384;
constexpr std::size_t kUsualHits = 256;

/// The scratch memory of a search in as many of `wanted` images as it can take at once. The counts of the lists come
/// first.
struct SearchSpace {
  int slots = 0;
  int classes = 1;
  int images = 1;
  std::size_t image_hits = 0;
  std::size_t tally = 0;
  std::size_t boxes = 0;
  std::size_t lists = 0;
  std::size_t bytes = 0;

  SearchSpace(const Traits& traits, std::span<const DeviceHead> heads, std::size_t wanted) {
    for (const DeviceHead& head : heads) {
      slots += ops::slot_count(head.head, head.input.layout.shape);
      classes = std::max(classes, head.head.classes);
    }
    const std::size_t candidates = static_cast<std::size_t>(slots) * classes;
    image_hits = std::min<std::size_t>(candidates, std::max(kHitRoom, classes));
    const auto place = [&](std::size_t count) {
      images = static_cast<int>(count);
      tally = count * classes * sizeof(int);
      boxes = round_up(tally + sizeof(Tally) + count * image_hits * sizeof(ops::Hit), Buffer::kAlignment);
      lists = boxes + count * slots * sizeof(CenterBox);
      bytes = lists + count * candidates * sizeof(Candidate);
    };
    constexpr std::size_t kMostBytes = 128 << 20;
    place(1);
    const std::size_t fitting =
        std::clamp<std::size_t>(std::min(kMostBytes, traits.bank_bytes) / bytes, 1, kMostSearched);
    place(std::min(wanted, fitting));
  }
};

}  // namespace

int rounds_in_launch(const Traits& traits, std::int64_t length, int wanted) {
  const double affordable = traits.launch_effort / traits.units / (kOverlapEffort * static_cast<double>(length));
  return static_cast<int>(std::clamp<double>(affordable, 1, wanted));
}

Grid selection_grid(const Accelerator& accelerator, std::int64_t lists, std::int64_t length, int rounds) {
  const int items = accelerator.group_items();
  return {lists, items, kOverlapEffort * rounds * static_cast<double>(length + items)};
}

std::size_t StreamQueue::detection_bytes(const Traits& traits, std::span<const DeviceHead> heads, int batch) {
  return SearchSpace(traits, heads, batch).bytes;
}

StreamQueue::StreamQueue(const Accelerator& accelerator)
    : sample_frame_(accelerator.find_kernel(Source::sampling, "sample_frame")),
      decode_head_(accelerator.find_kernel(Source::detection, "decode_head")),
      report_winners_(accelerator.find_kernel(Source::detection, "report_winners")),
      report_all_(accelerator.find_kernel(Source::detection, "report_all")),
      stream_(accelerator) {}

void StreamQueue::sample(std::span<Upload* const> uploads, const DeviceTensor& input) {
  int image = 0;
  for (Upload* upload : uploads) static_cast<FrameUpload*>(upload)->sample(stream_, sample_frame_, input, image++);
}

void StreamQueue::detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) {
  for (std::size_t first = 0; first < jobs.size();) first += search(plan, static_cast<int>(first), jobs.subspan(first));
}

std::size_t StreamQueue::search(const DetectionPlan& plan, int first_image, std::span<DetectionJob* const> jobs) {
  const Accelerator& accelerator = stream_.accelerator();
  const SearchSpace space(accelerator.traits(), plan.heads, jobs.size());
  jobs = jobs.first(space.images);
  const Address counts = plan.scratch;
  const Address tally = plan.scratch + space.tally;
  const Address boxes = plan.scratch + space.boxes;
  const Address lists = plan.scratch + space.lists;
  const int rounds =
      rounds_in_launch(accelerator.traits(), space.slots, static_cast<int>(space.image_hits) / space.classes);
  const Search task{first_image, space.images, space.slots, space.classes, rounds, plan.distance_power};
  std::array<Query, kMostSearched> queries;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    queries[i] = {jobs[i]->threshold, jobs[i]->nms, jobs[i]->to_image};
    jobs[i]->hits.clear();
  }

  stream_.clear(counts, space.tally + sizeof(Tally));
  int first_slot = 0;
  for (const auto& [head, input, table] : plan.heads) {
    const int slots = ops::slot_count(head, input.layout.shape);
    const int sharers = accelerator.traits().is_cpu || head.tree ? 1 : std::clamp(head.classes / 4, 1, kMostSharers);
    stream_.launch(decode_head_,
                   grid_of(accelerator, std::int64_t{space.images} * slots * sharers, kClassEffort * head.classes),
                   {task, queries, counts, tally, boxes, lists, head, input, table, first_slot, slots, sharers});
    first_slot += slots;
  }

  const auto suppressing = std::ranges::count_if(jobs, [](const DetectionJob* job) { return job->nms > 0; });
  const Grid grid = selection_grid(accelerator, std::int64_t{space.images} * space.classes, space.slots, rounds);
  for (int first_round = 0;; first_round += rounds) {
    if (suppressing > 0) stream_.launch(report_winners_, grid, {task, queries, counts, tally, boxes, lists});
    if (suppressing < space.images)
      stream_.launch(report_all_, grid, {task, queries, counts, tally, boxes, lists, first_round});
    if (!collect(tally, jobs.size() * std::min(space.image_hits, kUsualHits), space.classes, jobs)) return jobs.size();
    stream_.clear(tally, sizeof(Tally));
  }
}

bool StreamQueue::collect(Address report, std::size_t usual, int classes, std::span<DetectionJob* const> jobs) {
  if (!report_)
    report_.emplace(stream_.accelerator(), sizeof(Tally) + kMostSearched * kUsualHits * sizeof(ops::Hit),
                    CL_MEM_READ_WRITE);
  const std::span<std::byte> first = report_->map().first(sizeof(Tally) + usual * sizeof(ops::Hit));
  stream_.read(report, first);
  Tally tally;
  std::memcpy(&tally, first.data(), sizeof tally);
  if (tally.overflowed != 0) fail_fp16_overflow(stream_.accelerator().id());

  std::vector<ops::Hit> hits(tally.hits);
  const std::span<std::byte> all = std::as_writable_bytes(std::span(hits));
  const std::size_t here = std::min(hits.size(), usual) * sizeof(ops::Hit);
  std::ranges::copy(first.subspan(sizeof tally, here), all.begin());
  stream_.read(report + first.size(), all.subspan(here));
  for (ops::Hit& hit : hits) {
    DetectionJob& job = *jobs[hit.class_id / classes];
    hit.class_id %= classes;
    job.hits.push_back(hit);
  }
  return tally.unfinished != 0;
}

}  // namespace nightglass::opencl
