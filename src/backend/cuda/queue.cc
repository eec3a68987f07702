#include "backend/cuda/queue.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <limits>

#include "backend/cuda/tensors.h"
#include "backend/cuda/upload.h"
#include "backend/stored_weights.h"
#include "base/errors.h"
#include "ops/head.h"

namespace nightglass::cuda {
namespace {

/// The room that each image of a batch has at least. Without NMS, as in evaluation, every candidate is a hit.
constexpr std::size_t kUsualCandidates = 8192;
constexpr std::size_t kTallyBytes = kImagesPerLaunch * sizeof(Tally);

/// The scratch memory for a number of images: tallies, boxes, and two lists of candidates.
struct Scratch {
  std::size_t slots = 0;
  int classes = 0;
  std::size_t candidates = 0;
  std::size_t scored_offset = 0;
  std::size_t ranked_offset = 0;
  std::size_t bytes = 0;

  Scratch(std::span<const DeviceHead> heads, std::size_t images) {
    std::size_t most = 0;
    for (const DeviceHead& head : heads) {
      const std::size_t count = ops::slot_count(head.head, head.input.layout.shape);
      slots += count;
      most += count * (head.head.tree ? 1 : head.head.classes);
      classes = std::max(classes, head.head.classes);
    }
    if (most > std::numeric_limits<int>::max()) {
      fail<DeviceError>("the heads have {} scores, and CUDA can take 2^31. Use a smaller input size", most);
    }
    candidates = std::max(most, images * std::min(most, kUsualCandidates));
    scored_offset = kTallyBytes + images * slots * sizeof(CenterBox);
    ranked_offset = scored_offset + candidates * sizeof(Scored);
    bytes = ranked_offset + candidates * sizeof(Ranked);
  }
};

/// False if the image did not have room.
bool collect(const Search& search, std::size_t image, DetectionJob& job) {
  const Tally& tally = search.final_tallies[image];
  if (tally.scored > search.candidate_room || tally.kept > search.hit_room) return false;
  const ops::Hit* hits = search.hits + image * search.hit_room;
  job.hits.assign(hits, hits + tally.kept);
  return true;
}

}  // namespace

std::size_t StreamQueue::detection_bytes(std::span<const DeviceHead> heads, int batch) {
  return heads.empty() ? 0 : Scratch(heads, std::min(batch, kImagesPerLaunch)).bytes;
}

StreamQueue::StreamQueue(const Gpu& gpu, int batch)
    : began_(make_event(gpu, cudaEventDefault)),
      ended_(make_event(gpu, cudaEventDefault)),
      wakes_(make_event(gpu, cudaEventBlockingSync | cudaEventDisableTiming)),
      stream_(gpu) {
  make_room(std::min(batch, kImagesPerLaunch) * kUsualCandidates);
}

void StreamQueue::sample(std::span<Upload* const> uploads, const DeviceTensor& input) {
  const Gpu::Scope scope(stream_.gpu());
  lacks_cores_ = !uploads.empty() && static_cast<const FrameUpload*>(uploads.back())->lacks_cores();
  std::array<DeviceFrame, kImagesPerLaunch> frames;
  std::array<StagedJpeg, kImagesPerLaunch> jpegs;
  for (std::size_t first = 0; first < uploads.size(); first += frames.size()) {
    const std::size_t count = std::min(frames.size(), uploads.size() - first);
    std::size_t coded = 0;
    for (const Upload* upload : uploads.subspan(first, count)) {
      if (const auto& jpeg = static_cast<const FrameUpload*>(upload)->jpeg()) jpegs[coded++] = *jpeg;
    }
    if (coded > 0) launch_decode(stream_, std::span(jpegs).first(coded));
    for (std::size_t i = 0; i < count; ++i) {
      frames[i] = static_cast<const FrameUpload*>(uploads[first + i])->deliver_to(stream_);
    }
    launch_sample(stream_, std::span(frames).first(count), storage_of(input), static_cast<int>(first));
  }
}

void StreamQueue::replay(int key, FunctionRef<void()> launches) {
  auto found = recordings_.find(key);
  if (found == recordings_.end()) {
    Recording recording = stream_.record(launches);
    if (!recording) return launches();
    found = recordings_.emplace(key, std::move(recording)).first;
  }
  stream_.play(found->second);
}

/// The scratch memory holds every candidate that one image can have, and the images of a batch share it equally. That
/// is nearly always ample, and takes one wait. An image that outgrows its share is searched again, alone.
void StreamQueue::detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) {
  const Gpu::Scope scope(stream_.gpu());
  heads_.clear();
  int first_slot = 0;
  for (const DeviceHead& head : plan.heads) {
    const int slots = ops::slot_count(head.head, head.input.layout.shape);
    heads_.push_back({head.head, storage_of(head.input), head.table.as<const float>(), first_slot, slots});
    first_slot += slots;
  }
  for (std::size_t first = 0; first < jobs.size(); first += kImagesPerLaunch) {
    const auto part = jobs.subspan(first, std::min<std::size_t>(kImagesPerLaunch, jobs.size() - first));
    const Search together = search(plan, part, static_cast<int>(first));
    std::bitset<kImagesPerLaunch> done;
    for (std::size_t i = 0; i < part.size(); ++i) done[i] = collect(together, i, *part[i]);
    for (std::size_t i = 0; i < part.size(); ++i) {
      // At most twice: alone, its candidates fit, and then the number of its hits is known.
      while (!done[i]) {
        const Search alone = search(plan, part.subspan(i, 1), static_cast<int>(first + i));
        done[i] = collect(alone, 0, *part[i]);
        if (!done[i]) make_room(alone.final_tallies->kept + alone.final_tallies->kept / 4UL);
      }
    }
  }
}

Search StreamQueue::search(const DetectionPlan& plan, std::span<DetectionJob* const> jobs, int first_image) {
  const Scratch scratch(plan.heads, jobs.size());
  auto* results = static_cast<std::byte*>(results_.get());
  Search search{.first_image = first_image,
                .image_count = static_cast<int>(jobs.size()),
                .classes = scratch.classes,
                .distance_power = plan.distance_power,
                .tallies = plan.scratch.as<Tally>(),
                .slots = static_cast<int>(scratch.slots),
                .boxes = (plan.scratch + kTallyBytes).as<CenterBox>(),
                .candidate_room = scratch.candidates / jobs.size(),
                .scored = (plan.scratch + scratch.scored_offset).as<Scored>(),
                .ranked = (plan.scratch + scratch.ranked_offset).as<Ranked>(),
                .final_tallies = reinterpret_cast<Tally*>(results),
                .hit_room = hit_room_ / jobs.size(),
                .hits = reinterpret_cast<ops::Hit*>(results + kTallyBytes)};
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    search.images[i] = {jobs[i]->threshold, jobs[i]->nms, jobs[i]->to_image};
  }
  launch_search(stream_, heads_, search);
  wait_asleep_if_needed();
  stream_.finish();
  for (const Tally& tally : std::span(search.final_tallies, jobs.size())) {
    if (tally.overflowed != 0) fail_fp16_overflow(stream_.gpu().id());
  }
  return search;
}

/// CUDA's usual wait spins, which returns soonest but keeps a core from the other callers.
void StreamQueue::wait_asleep_if_needed() const {
  if (!lacks_cores_) return;
  stream_.signal(wakes_);
  stream_.gpu().check("finish its work", [&] { return cudaEventSynchronize(wakes_.get()); });
}

void StreamQueue::make_room(std::size_t hits) {
  results_ = allocate_on_host(stream_.gpu(), kTallyBytes + hits * sizeof(ops::Hit));
  hit_room_ = hits;
}

void StreamQueue::read(Address from, std::span<std::byte> to) {
  const Gpu::Scope scope(stream_.gpu());
  wait_asleep_if_needed();
  lacks_cores_ = false;  // further outputs are ready too
  stream_.copy(to.data(), from.as<std::byte>(), to.size(), cudaMemcpyDeviceToHost);
  stream_.finish();
}

double StreamQueue::time(FunctionRef<void()> launches) {
  const Gpu::Scope scope(stream_.gpu());
  stream_.signal(began_);
  launches();
  stream_.signal(ended_);
  stream_.finish();
  float milliseconds = 0;
  stream_.gpu().check("read a timer", [&] { return cudaEventElapsedTime(&milliseconds, began_.get(), ended_.get()); });
  return milliseconds;
}

}  // namespace nightglass::cuda
