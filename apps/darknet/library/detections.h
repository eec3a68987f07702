#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "library/abi.h"
#include "nightglass/darknet.h"

namespace nightglass::compat {

/// A view of detections in a client's memory. They are as far apart as this library's generation has them.
class DetectionArray {
 public:
  /// Throws ArgumentError if there are some, and `data` is null.
  DetectionArray(void* data, int count);
  /// A new array, for the client to free.
  static DetectionArray of(std::span<const Candidate> candidates, int classes);

  int size() const { return count_; }
  abi::DetectionList list() const { return {count_, data_}; }

  /// The fields that this generation lacks read as 0, and are not written.
  abi::Detection get(std::size_t index) const;
  void set(std::size_t index, const abi::Detection& detection) const;

  /// Copies of the boxes, each with its first `classes` scores.
  std::vector<Candidate> candidates(int classes) const;

  /// Frees the array and all that it points to.
  void release() const;

 private:
  std::byte* data_;
  int count_;
};

/// Adds what Darknet gives for a `[region]` or `[Gaussian_yolo]` head beyond the candidates of these outputs.
void add_head_details(const DetectionArray& array, std::span<const CfgSection> heads, std::span<const Tensor> outputs,
                      float threshold);

}  // namespace nightglass::compat
