#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include "nms/problems.h"

// What an application that uses CUDA itself would have.
namespace nightglass::test {

inline void must(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

inline std::size_t free_card_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaDeviceSynchronize());
  must(cudaMemGetInfo(&free, &total));
  return free;
}

/// A problem and room for its result in the card's memory, with a stream. Each array is an allocation of its own, so
/// that compute-sanitizer sees any overrun.
struct GpuProblem {
  explicit GpuProblem(const NmsProblem& problem) : options(problem.options), blank(problem.blank_result()) {
    cudaStream_t created = nullptr;
    must(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    stream.reset(created, cudaStreamDestroy);
    boxes = {upload(problem.boxes.values), problem.boxes.shape};
    scores = {upload(problem.scores.values), problem.scores.shape};
    outputs = {upload(blank.boxes.values), upload(blank.scores.values), upload(blank.classes.values),
               upload(blank.valid)};
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    void* memory = nullptr;
    must(cudaMalloc(&memory, values.size() * sizeof(T)));
    allocations.emplace_back(memory, cudaFree);
    must(cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(T), cudaMemcpyDefault, stream.get()));
    return static_cast<T*>(memory);
  }

  void enqueue() const { combined_nms(boxes, scores, options, outputs, {"cuda", stream.get()}); }

  /// Spoils the outputs as it reads them, so that the next call has to write them again.
  CombinedNmsResult take_result() const {
    CombinedNmsResult result = blank;
    const auto take = [&](auto& to, void* from) {
      if (to.empty()) return;
      must(cudaMemcpyAsync(to.data(), from, to.size() * sizeof(to[0]), cudaMemcpyDefault, stream.get()));
      must(cudaMemsetAsync(from, 0x55, to.size() * sizeof(to[0]), stream.get()));
    };
    take(result.boxes.values, outputs.boxes);
    take(result.scores.values, outputs.scores);
    take(result.classes.values, outputs.classes);
    take(result.valid, outputs.valid);
    must(cudaStreamSynchronize(stream.get()));
    return result;
  }

  CombinedNmsResult solve() const {
    enqueue();
    return take_result();
  }

  CombinedNmsOptions options;
  CombinedNmsResult blank;
  std::shared_ptr<CUstream_st> stream;
  std::vector<std::shared_ptr<void>> allocations;
  TensorView boxes;
  TensorView scores;
  CombinedNmsOutputs outputs;
};

}  // namespace nightglass::test
