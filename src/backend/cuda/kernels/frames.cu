// Compiled without fused multiply-adds, so that pixels round and overlaps compare as they do on the host.

#include "backend/cuda/kernels/frames.h"

#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "ops/head.h"

namespace nightglass::cuda {
namespace {

constexpr int kThreads = 256;

struct SampleJob {
  Storage input;
  int first_image;
  DeviceFrame frames[kImagesPerLaunch];
};

/// A thread has a thin block of one pixel.
__global__ void __launch_bounds__(kThreads) sample_kernel(NG_JOB SampleJob job) {
  begin_kernel();
  const Layout& layout = job.input.layout;
  const auto plane = static_cast<int>(pixels(layout.shape));
  const int first = index_in_grid() / plane * kThinBlock;
  const int channels = layout.shape.channels + layout.padding;
  if (first >= channels) return;
  const int y = index_in_grid() % plane / layout.shape.width;
  const int x = index_in_grid() % layout.shape.width;
  const DeviceFrame& frame = job.frames[blockIdx.y];
  const ops::Tap row = frame.rows[y];
  const ops::Tap column = frame.columns[x];
  float values[kThinBlock];
#pragma unroll
  for (int i = 0; i < kThinBlock; ++i) {
    const bool is_padding = first + i >= layout.shape.channels;
    values[i] = is_padding ? 0 : ops::sample(frame.pixels, first + i, row, column, frame.round_to_byte);
  }
#pragma unroll
  for (int i = 0; i < kThinBlock; ++i) {
    if (first + i < channels)
      write(job.input, job.first_image + static_cast<int>(blockIdx.y), first + i, y, x, values[i]);
  }
}

__global__ void clear_kernel(NG_JOB Search search) {
  begin_kernel();
  search.tallies[thread_index()] = {};
}

__global__ void publish_kernel(NG_JOB Search search) {
  begin_kernel();
  search.final_tallies[thread_index()] = search.tallies[thread_index()];
}

constexpr int kHeadsPerLaunch = 4;
/// Few, since a warp takes its survivors one after the other.
constexpr int kSlotsPerWarp = 8;

struct DecodeJob : Search {
  SearchedHead heads[kHeadsPerLaunch];
};

/// Looks at the value before the head's logistic, which would hide an infinity.
NG_DEVICE bool has_overflowed(const ops::Slot<Reader>& slot) {
  if (slot.tensor.tensor->layout.type != ElementType::float16) return false;
  return !isfinite(ops::stored_field(slot, ops::box_fields(slot.head)));
}

/// The grid is slots x heads x images. Each lane looks at a slot, and then the warp shares the classes of those that
/// may score. A warp's slots lie far apart, because survivors come in crowds.
__global__ void __launch_bounds__(kThreads) decode_kernel(NG_JOB DecodeJob job) {
  begin_kernel();
  const SearchedHead& head = job.heads[blockIdx.y];
  const auto image = static_cast<int>(blockIdx.z);
  const Search::Image& wanted = job.images[image];
  const Reader tensor{&head.input, job.first_image + image};
  Tally& tally = job.tallies[image];
  const int lane = thread_index() % kWarp;
  const int warp = index_in_grid() / kWarp;
  const int warps = ceil_div(head.slots, kSlotsPerWarp);
  if (warp >= warps) return;

  ops::SoftmaxMemo memo;
  bool survives = false;
  if (lane < kSlotsPerWarp && lane * warps + warp < head.slots) {
    const auto slot = ops::slot_at(head.head, head.table, tensor, lane * warps + warp, &memo);
    survives = ops::may_score(slot, wanted.threshold);
    if (has_overflowed(slot)) atomicOr(&tally.overflowed, 1);
  }
  for (unsigned left = __ballot_sync(kAllLanes, survives); left != 0; left &= left - 1) {
    const int index = (__ffs(static_cast<int>(left)) - 1) * warps + warp;
    const auto slot = ops::slot_at(head.head, head.table, tensor, index, &memo);
    bool scored = false;
    const auto found = [&](int class_id, float score) {
      scored = true;
      const unsigned at = atomicAdd(&tally.scored, 1);
      if (at < job.candidate_room)
        job.scored[image * job.candidate_room + at] = {score, class_id, head.first_slot + index};
    };
    ops::for_each_score(slot, wanted.threshold, found, lane, kWarp);
    if (__any_sync(kAllLanes, scored) && lane == 0) {
      job.boxes[std::int64_t{image} * job.slots + head.first_slot + index] = ops::box_in_image(slot, wanted.to_image);
    }
  }
}

constexpr int kSuppressThreads = kWarp * kWarp;
/// Longer lists are in global memory.
constexpr int kSharedList = 1024;

/// Suppression in one class of one image, by one thread block.
class ClassSuppression {
 public:
  struct Shared {
    Ranked list[kSharedList];
    unsigned count;
    unsigned placed;
    unsigned start;
    unsigned beaten_by[kWarp];  ///< For each candidate of a round, those before it in the round that overlap it.
    bool dead[kWarp];
    int kept;
  };

  NG_DEVICE ClassSuppression(const Search& search, Shared& shared)
      : search_(search),
        shared_(shared),
        class_id_(static_cast<int>(blockIdx.x)),
        image_(static_cast<int>(blockIdx.y)),
        tally_(search.tallies[image_]),
        boxes_(search.boxes + std::int64_t{image_} * search.slots) {}

  NG_DEVICE void run() {
    if (tally_.scored > search_.candidate_room) return;
    gather();
    if (count_ == 0) return;
    if (search_.images[image_].nms > 0 && count_ > 1) {
      sort();
      suppress();
    }
    emit();
  }

 private:
  template <class Visit>
  NG_DEVICE void for_each_of_class(const Visit& visit) const {
    const Scored* scored = search_.scored + image_ * search_.candidate_room;
    const unsigned total = tally_.scored;
    for (unsigned i = threadIdx.x; i < total; i += kSuppressThreads) {
      if (scored[i].class_id == class_id_) visit(scored[i]);
    }
    __syncthreads();
  }

  NG_DEVICE void gather() {
    if (thread_index() == 0) shared_.count = shared_.placed = 0;
    __syncthreads();
    for_each_of_class([&](const Scored& one) {
      const unsigned at = atomicAdd(&shared_.count, 1);
      if (at < kSharedList) shared_.list[at] = {one.score, one.slot};
    });
    count_ = static_cast<int>(shared_.count);
    list_ = shared_.list;
    if (count_ <= kSharedList) return;
    list_ = search_.ranked + image_ * search_.candidate_room + reserve(tally_.ranked);
    for_each_of_class([&](const Scored& one) { list_[atomicAdd(&shared_.placed, 1)] = {one.score, one.slot}; });
  }

  /// Takes room for the list from an array that all classes share.
  NG_DEVICE unsigned reserve(unsigned& used) {
    if (thread_index() == 0) shared_.start = atomicAdd(&used, count_);
    __syncthreads();
    return shared_.start;
  }

  /// A bitonic network whose comparisons all point one way, so that the length need not be a power of two.
  NG_DEVICE void sort() {
    for (int size = 2; size / 2 < count_; size *= 2) {
      for (int distance = size / 2; distance > 0; distance /= 2) {
        const int flip = distance == size / 2 ? size - 1 : distance;
        for (int i = thread_index(); i < count_; i += kSuppressThreads) {
          const int j = i ^ flip;
          if (j < i || j >= count_) continue;
          const Ranked first = list_[i];
          const Ranked second = list_[j];
          if (!ops::ranks_before(hit(second, {}), hit(first, {}))) continue;
          list_[i] = second;
          list_[j] = first;
        }
        __syncthreads();
      }
    }
  }

  /// In rounds of 32 candidates, a warp for each. The winners move to the front of the list.
  NG_DEVICE void suppress() {
    const int lane = thread_index() % kWarp;
    const int warp = thread_index() / kWarp;
    int kept = 0;
    for (int first = 0; first < count_; first += kWarp) {
      const Ranked lanes_own = list_[min(first + lane, count_ - 1)];
      const CenterBox box = boxes_[list_[min(first + warp, count_ - 1)].slot];
      const auto beats_it = [&](const Ranked& other) {
        return ops::overlaps(boxes_[other.slot], box, search_.images[image_].nms, search_.distance_power);
      };
      const unsigned beaten_by = __ballot_sync(kAllLanes, lane < warp && beats_it(lanes_own));
      bool dead = first + warp >= count_;
      for (int k = 0; k < kept && !dead; k += kWarp) {
        dead = __any_sync(kAllLanes, k + lane < kept && beats_it(list_[k + lane]));
      }
      if (lane == 0) {
        shared_.beaten_by[warp] = beaten_by;
        shared_.dead[warp] = dead;
      }
      __syncthreads();
      if (warp == 0) settle_round(lanes_own, kept);
      __syncthreads();
      kept = shared_.kept;
    }
    count_ = kept;
  }

  NG_DEVICE void settle_round(const Ranked& lanes_own, int kept) {
    const int lane = thread_index();
    unsigned alive = __ballot_sync(kAllLanes, !shared_.dead[lane]);
#pragma unroll
    for (int i = 1; i < kWarp; ++i) {
      if ((shared_.beaten_by[i] & alive) != 0) alive &= ~(1U << i);
    }
    if ((alive >> lane & 1) != 0) list_[kept + __popc(alive & ((1U << lane) - 1))] = lanes_own;
    if (lane == 0) shared_.kept = kept + __popc(alive);
  }

  /// The hits cross the bus, so neighbouring threads write neighbouring words.
  NG_DEVICE void emit() {
    constexpr int kWords = sizeof(ops::Hit) / sizeof(unsigned);
    const std::size_t start = reserve(tally_.kept);
    if (start + count_ > search_.hit_room) return;
    auto* words = reinterpret_cast<unsigned*>(search_.hits + image_ * search_.hit_room + start);
    for (std::int64_t i = thread_index(); i < std::int64_t{count_} * kWords; i += kSuppressThreads) {
      const Ranked& winner = list_[i / kWords];
      const ops::Hit whole = hit(winner, boxes_[winner.slot]);
      unsigned parts[kWords];
      memcpy(parts, &whole, sizeof whole);
      unsigned word = 0;
#pragma unroll
      for (int k = 0; k < kWords; ++k) word = i % kWords == k ? parts[k] : word;
      words[i] = word;
    }
  }

  NG_DEVICE ops::Hit hit(const Ranked& entry, const CenterBox& box) const {
    return {box, entry.score, class_id_, entry.slot};
  }

  const Search& search_;
  Shared& shared_;
  int class_id_;
  int image_;
  Tally& tally_;
  const CenterBox* boxes_;
  Ranked* list_ = nullptr;
  int count_ = 0;
};

__global__ void __launch_bounds__(kSuppressThreads) suppress_kernel(NG_JOB Search search) {
  __shared__ ClassSuppression::Shared shared;
  begin_kernel();
  ClassSuppression(search, shared).run();
}

}  // namespace

void launch_sample(const Stream& stream, std::span<const DeviceFrame> frames, const Storage& input, int first_image) {
  SampleJob job{.input = input, .first_image = first_image, .frames = {}};
  std::copy_n(frames.begin(), frames.size(), job.frames);
  const Layout& layout = input.layout;
  const auto threads =
      static_cast<int>(pixels(layout.shape)) * ceil_div(layout.shape.channels + layout.padding, kThinBlock);
  stream.launch(sample_kernel, {.blocks = dim3(ceil_div(threads, kThreads), frames.size()), .threads = kThreads}, job);
}

void launch_search(const Stream& stream, std::span<const SearchedHead> heads, const Search& search) {
  const Grid thread_per_image{.blocks = dim3(1), .threads = search.image_count};
  stream.launch(clear_kernel, thread_per_image, search);
  for (std::size_t first = 0; first < heads.size(); first += kHeadsPerLaunch) {
    const std::size_t count = std::min<std::size_t>(kHeadsPerLaunch, heads.size() - first);
    DecodeJob job{search, {}};
    int slots = 0;
    for (std::size_t i = 0; i < count; ++i) {
      job.heads[i] = heads[first + i];
      slots = std::max(slots, job.heads[i].slots);
    }
    const dim3 blocks(ceil_div(slots, kThreads / kWarp * kSlotsPerWarp), count, search.image_count);
    stream.launch(decode_kernel, {.blocks = blocks, .threads = kThreads}, job);
  }
  stream.launch(suppress_kernel, {.blocks = dim3(search.classes, search.image_count), .threads = kSuppressThreads},
                search);
  stream.launch(publish_kernel, thread_per_image, search);
}

}  // namespace nightglass::cuda
