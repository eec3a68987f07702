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

  int size() const { return count_; }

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

/// A new array of the candidates of `outputs`, for the client to free. `heads` may be empty if all are `[yolo]`.
abi::DetectionList make_detections(std::span<const Candidate> candidates, int classes,
                                   std::span<const CfgSection> heads, std::span<const Tensor> outputs, float threshold);

}  // namespace nightglass::compat
