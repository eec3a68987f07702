#pragma once

#include <algorithm>
#include <span>

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/common.cuh"

// One launch for many small jobs of a kind, which travel in its argument. Each has a row of the grid.
namespace nightglass::cuda {

inline constexpr int kGatheredThreads = 256;

template <class Job>
struct Gathered {
  static constexpr std::size_t kMostArgumentBytes = 4096;
  static constexpr std::size_t kCount = kMostArgumentBytes / sizeof(Job);

  Job jobs[kCount];
};

/// Calls `do_item(job, i)` for each `i` below a job's `items()`.
template <class Job>
__global__ void __launch_bounds__(kGatheredThreads) gathered_kernel(NG_JOB Gathered<Job> all) {
  begin_kernel();
  const Job& job = all.jobs[blockIdx.y];
  for (int i = index_in_grid(); i < job.items(); i += static_cast<int>(gridDim.x) * kGatheredThreads) do_item(job, i);
}

template <class Job, class Given>
void launch_gathered(const Stream& stream, std::span<const Given> given) {
  for (std::size_t first = 0; first < given.size(); first += Gathered<Job>::kCount) {
    const std::size_t count = std::min(given.size() - first, Gathered<Job>::kCount);
    Gathered<Job> all{};
    int blocks = 1;
    for (std::size_t i = 0; i < count; ++i) {
      all.jobs[i] = Job(given[first + i]);
      blocks = std::max(blocks, ceil_div(all.jobs[i].items(), kGatheredThreads));
    }
    blocks = std::min(blocks, 4 * stream.gpu().capabilities().multiprocessors);
    stream.launch(gathered_kernel<Job>, {.blocks = dim3(blocks, count), .threads = kGatheredThreads}, all);
  }
}

}  // namespace nightglass::cuda
