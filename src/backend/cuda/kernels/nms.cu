// Four steps: mark the scores above the threshold, select within each class, merge the classes, write the rows.
// Compiled without fused multiply-adds; see ops/nms.h.

#include "backend/cuda/kernels/nms.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/common.cuh"

namespace nightglass::cuda {
namespace {

using ops::Corners;
using ops::NmsCandidate;
using ops::NmsJob;

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
/// Kernels loop over any work beyond this many blocks.
constexpr std::int64_t kMostBlocks = 1 << 16;
constexpr int kMarksPerWord = 32;
/// The most candidates that a block ranks at once. A power of two, for the sort.
constexpr int kRound = 1024;
/// Where candidates abound, the first round takes about twice this many. Most classes are full by then.
constexpr int kFirstRound = kThreads * 3 / 4;
/// Lists that one launch merges into one.
constexpr int kMergeWays = 16;

/// Neighbouring boxes of one class.
struct alignas(8) Word {
  unsigned marks;  ///< A bit for each candidate.
  float best;      ///< Of their scores.
};

/// Candidates, best first. Each class of each image has room for `class_limit`, and a list for several classes has the
/// room and the count of its first.
struct Lists {
  NmsCandidate* entries;
  int* counts;
};

struct Search {
  NmsJob job;
  Word* words;  ///< [images][classes][words]
  Lists lists;
  // For merging.
  std::int64_t classes_per_list;
  Lists merged;
};

NG_PORTABLE std::int64_t words_per_class(const NmsJob& job) {
  return ceil_div(job.boxes, kMarksPerWord);
}

/// Shares the tasks from 0 to `tasks - 1` among the threads of the grid.
template <class Body>
NG_DEVICE void for_each_task(std::int64_t tasks, const Body& body) {
  const std::int64_t threads = std::int64_t{gridDim.x} * kThreads;
  for (std::int64_t task = index_in_grid(); task < tasks; task += threads) body(task);
}

/// The one pass over all the scores. Neighbouring threads have neighbouring classes, so it reads whole lines.
__global__ void __launch_bounds__(kThreads) mark_kernel(NG_JOB Search search) {
  begin_kernel();
  const NmsJob& job = search.job;
  const std::int64_t words = words_per_class(job);
  for_each_task(job.images * words * job.classes, [&](std::int64_t task) {
    const std::int64_t class_id = task % job.classes;
    const std::int64_t word = task / job.classes % words;
    const std::int64_t image = task / job.classes / words;
    const float* scores = job.scores_of(image) + word * kMarksPerWord * job.classes + class_id;
    const auto last = static_cast<int>(lesser<std::int64_t>(job.boxes - word * kMarksPerWord, kMarksPerWord)) - 1;
    Word found{0, -INFINITY};
#pragma unroll
    for (int bit = 0; bit < kMarksPerWord; ++bit) {
      // No branch round the load, so that many are in flight.
      const float score = scores[lesser(bit, last) * job.classes];
      if (job.admits(score) && bit <= last) found = {found.marks | 1U << bit, greater(found.best, score)};
    }
    search.words[(image * job.classes + class_id) * words + word] = found;
  });
}

struct BlockMemory {
  NmsCandidate round[kRound];
  Corners corners[kThreads];
  unsigned survivors[kWarps];
  int count;
};

/// One class of one image, for one block. It takes the candidates in rounds, best first, until the class is full: so
/// their number has no limit, and the many that are never visited are never ranked. Every thread holds the same state.
class ClassSelection {
 public:
  NG_DEVICE ClassSelection(const Search& search, std::int64_t list, BlockMemory& shared)
      : job_(search.job),
        shared_(shared),
        image_(list / job_.classes),
        class_id_(list % job_.classes),
        words_(search.words + list * words_per_class(job_)),
        kept_(search.lists.entries + list * job_.class_limit) {}

  /// Returns how many it kept.
  NG_DEVICE int run() {
    NmsCandidate last_visited{INFINITY, -1};
    for (NmsCandidate bar = first_bar();; bar = no_bar()) {
      gather(last_visited, bar);
      const int count = shared_.count;
      sort_round(count);
      for (int first = 0; first < count && !is_full(); first += kThreads) visit(first, count);
      if (is_full() || bar.score == no_bar().score) return kept_count_;
      last_visited = shared_.round[count - 1];
    }
  }

 private:
  NG_DEVICE bool is_full() const { return kept_count_ == job_.class_limit; }

  NG_DEVICE Corners corners_of(const NmsCandidate& candidate) const {
    return ops::ordered_corners(job_.box_of(image_, class_id_, candidate));
  }

  /// Every candidate ranks before this.
  static NG_DEVICE NmsCandidate no_bar() { return {-INFINITY, 0}; }

  /// A bar that kFirstRound candidates pass, and seldom many more: that many threads each have one that good.
  NG_DEVICE NmsCandidate first_bar() {
    float best = -INFINITY;
    for (std::int64_t word = thread_index(); word < words_per_class(job_); word += kThreads) {
      best = greater(best, words_[word].best);
    }
    if (__syncthreads_count(best > -INFINITY) < kThreads) return no_bar();
    shared_.round[thread_index()] = {best, INT64_MAX};
    sort_round(kThreads);
    return shared_.round[kFirstRound - 1];
  }

  /// Collects the candidates between `last_visited` and `bar`. Whenever the round is full, its worse half goes and the
  /// bar rises.
  NG_DEVICE void gather(const NmsCandidate& last_visited, NmsCandidate& bar) {
    const float* scores = job_.scores_of(image_) + class_id_;
    const std::int64_t words = words_per_class(job_);
    const auto marks_of = [&](std::int64_t word) {
      return word < words && words_[word].best >= bar.score ? words_[word].marks : 0;
    };
    std::int64_t word = thread_index();
    unsigned marks = marks_of(word);
    set_count(0);
    for (;;) {
      for (; word < words; marks &= marks - 1) {
        while (marks == 0 && word < words) marks = marks_of(word += kThreads);
        if (marks == 0) break;
        const std::int64_t box = word * kMarksPerWord + __ffs(static_cast<int>(marks)) - 1;
        const NmsCandidate candidate = job_.candidate(scores[box * job_.classes], class_id_, box);
        if (ranks_before(last_visited, candidate) && ranks_before(candidate, bar)) {
          const int slot = atomicAdd(&shared_.count, 1);
          if (slot >= kRound) break;
          shared_.round[slot] = candidate;
        }
      }
      if (__syncthreads_and(word >= words) != 0) return;
      sort_round(kRound);
      bar = shared_.round[kRound / 2];
      set_count(kRound / 2);
    }
  }

  NG_DEVICE void set_count(int count) {
    __syncthreads();
    if (thread_index() == 0) shared_.count = count;
    __syncthreads();
  }

  /// A bitonic sort.
  NG_DEVICE void sort_round(int count) {
    int size = 1;
    while (size < count) size *= 2;
    for (int i = count + thread_index(); i < size; i += kThreads) shared_.round[i] = no_bar();
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        for (int pair = thread_index(); pair < size / 2; pair += kThreads) {
          const int low = 2 * pair - (pair & (distance - 1));
          const NmsCandidate a = shared_.round[low];
          const NmsCandidate b = shared_.round[low + distance];
          if (ranks_before(b, a) == ((low & run) == 0)) {
            shared_.round[low] = b;
            shared_.round[low + distance] = a;
          }
        }
        __syncthreads();
      }
    }
  }

  /// Decides on the candidates of the round from `first` on, one for each thread.
  NG_DEVICE void visit(int first, int count) {
    const int lane = thread_index() % kWarp;
    const int warp = thread_index() / kWarp;
    const NmsCandidate candidate = shared_.round[lesser(first + thread_index(), count - 1)];
    const Corners mine = corners_of(candidate);
    bool alive = escapes_kept(mine, first + thread_index() < count);

    shared_.corners[thread_index()] = mine;
    __syncwarp();
    const unsigned lanes_before = (1U << lane) - 1;
    const unsigned contenders = __ballot_sync(kAllLanes, alive) & lanes_before;
    const unsigned threats = alive ? suppressors(mine, warp, contenders) : 0;

    for (int turn = 0; turn < kWarps && first + turn * kWarp < count && !is_full(); ++turn) {
      if (warp == turn) {
        const unsigned survivors = settle(alive, threats);
        const std::int64_t slot = std::int64_t{kept_count_} + __popc(survivors & lanes_before);
        if ((survivors >> lane & 1U) != 0 && slot < job_.class_limit) kept_[slot] = candidate;
        if (lane == 0) shared_.survivors[turn] = survivors;
      }
      __syncthreads();
      const unsigned survivors = shared_.survivors[turn];
      kept_count_ += lesser(__popc(survivors), job_.class_limit - kept_count_);
      if (warp > turn && alive) alive = suppressors(mine, turn, survivors) == 0;
    }
    __syncthreads();
  }

  /// Whether it is still alive after meeting every box that the class has kept.
  NG_DEVICE bool escapes_kept(const Corners& mine, bool alive) {
    for (std::int64_t first = 0; first < kept_count_; first += kThreads) {
      const auto count = static_cast<int>(lesser<std::int64_t>(kept_count_ - first, kThreads));
      if (thread_index() < count) shared_.corners[thread_index()] = corners_of(kept_[first + thread_index()]);
      __syncthreads();
      for (int i = 0; i < count && alive; ++i) alive = !suppresses(shared_.corners[i], mine, job_.iou_threshold);
      __syncthreads();
    }
    return alive;
  }

  /// Those of a warp's `lanes` whose boxes overlap `mine` too much.
  NG_DEVICE unsigned suppressors(const Corners& mine, int warp, unsigned lanes) const {
    unsigned found = 0;
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(static_cast<int>(lanes)) - 1;
      if (suppresses(shared_.corners[warp * kWarp + lane], mine, job_.iou_threshold)) found |= 1U << lane;
    }
    return found;
  }

  /// The lanes that no survivor threatens. Threats come from earlier lanes, so each pass fixes at least one more.
  static NG_DEVICE unsigned settle(bool alive, unsigned threats) {
    for (unsigned survivors = 0;;) {
      const unsigned next = __ballot_sync(kAllLanes, alive && (threats & survivors) == 0);
      if (next == survivors) return survivors;
      survivors = next;
    }
  }

  const NmsJob& job_;
  BlockMemory& shared_;
  std::int64_t image_;
  std::int64_t class_id_;
  const Word* words_;
  NmsCandidate* kept_;
  int kept_count_ = 0;
};

__global__ void __launch_bounds__(kThreads) select_kernel(NG_JOB Search search) {
  __shared__ BlockMemory shared;
  await_inputs();
  for (std::int64_t list = blockIdx.x; list < search.job.images * search.job.classes; list += gridDim.x) {
    const int kept = ClassSelection(search, list, shared).run();
    if (thread_index() == 0) search.lists.counts[list] = kept;
  }
}

NG_DEVICE int count_before(const NmsCandidate* list, int count, const NmsCandidate& candidate) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    if (ranks_before(list[middle], candidate)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

/// A thread has one entry, whose new place is the number of entries before it in all the lists of its group.
__global__ void __launch_bounds__(kThreads) merge_kernel(NG_JOB Search search) {
  begin_kernel();
  const NmsJob& job = search.job;
  const Lists& lists = search.lists;
  for_each_task(job.images * job.classes * job.class_limit, [&](std::int64_t entry) {
    const std::int64_t class_id = entry / job.class_limit % job.classes;
    const std::int64_t image_start = entry / job.class_limit - class_id;
    const std::int64_t own = image_start + class_id - class_id % search.classes_per_list;
    const std::int64_t group = image_start + class_id - class_id % (search.classes_per_list * kMergeWays);
    const std::int64_t end = lesser(group + search.classes_per_list * kMergeWays, image_start + job.classes);

    if (entry == group * job.class_limit) {
      std::int64_t total = 0;
      for (std::int64_t list = group; list < end; list += search.classes_per_list) total += lists.counts[list];
      search.merged.counts[group] = static_cast<int>(lesser<std::int64_t>(total, job.rows));
    }
    if (entry - own * job.class_limit >= lists.counts[own]) return;
    const NmsCandidate candidate = lists.entries[entry];
    std::int64_t place = 0;
    for (std::int64_t list = group; list < end && place < job.rows; list += search.classes_per_list) {
      place += count_before(lists.entries + list * job.class_limit, lists.counts[list], candidate);
    }
    if (place < job.rows) search.merged.entries[group * job.class_limit + place] = candidate;
  });
}

/// An image without rows still has a valid count to write.
NG_PORTABLE int write_tasks_per_image(const NmsJob& job) {
  return greater(job.rows, 1);
}

__global__ void __launch_bounds__(kThreads) write_kernel(NG_JOB Search search) {
  await_inputs();
  const NmsJob& job = search.job;
  for_each_task(job.images * write_tasks_per_image(job), [&](std::int64_t task) {
    const std::int64_t image = task / write_tasks_per_image(job);
    const auto row = static_cast<int>(task % write_tasks_per_image(job));
    const std::int64_t list = image * job.classes;
    const int valid = job.classes > 0 ? search.lists.counts[list] : 0;
    if (row == 0) job.out.valid[image] = valid;
    if (row < valid) {
      job.write_row(image, row, search.lists.entries[list * job.class_limit + row]);
    } else if (row < job.rows) {
      job.write_padding(image, row);
    }
  });
}

Grid blocks_for(std::int64_t blocks) {
  return {.blocks = dim3(static_cast<unsigned>(std::min(blocks, kMostBlocks))), .threads = kThreads};
}

Grid threads_for(std::int64_t tasks) {
  return blocks_for(ceil_div(tasks, kThreads));
}

}  // namespace

std::size_t nms_workspace_bytes(const NmsJob& job) {
  const std::size_t list = job.class_limit * sizeof(NmsCandidate) + sizeof(int);
  return job.images * job.classes * (2 * list + words_per_class(job) * sizeof(Word));
}

void launch_nms(const Stream& stream, const NmsJob& job, void* workspace) {
  if (job.images == 0) return;
  const std::int64_t lists = job.images * job.classes;
  const std::int64_t entries = lists * job.class_limit;
  auto* const candidates = static_cast<NmsCandidate*>(workspace);
  auto* const words = reinterpret_cast<Word*>(candidates + 2 * entries);
  auto* const counts = reinterpret_cast<int*>(words + lists * words_per_class(job));
  Search search{.job = job,
                .words = words,
                .lists = {candidates, counts},
                .classes_per_list = 1,
                .merged = {candidates + entries, counts + lists}};
  if (lists > 0) {
    stream.launch(mark_kernel, threads_for(lists * words_per_class(job)), search);
    stream.launch(select_kernel, blocks_for(lists), search);
  }
  for (; search.classes_per_list < job.classes; search.classes_per_list *= kMergeWays) {
    stream.launch(merge_kernel, threads_for(entries), search);
    std::swap(search.lists, search.merged);
  }
  stream.launch(write_kernel, threads_for(job.images * write_tasks_per_image(job)), search);
}

}  // namespace nightglass::cuda
