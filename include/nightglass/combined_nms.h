#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "nightglass/export.h"
#include "nightglass/tensor.h"

// TensorFlow's `combined_non_max_suppression`. The inputs are `boxes` [B, N, q, 4], with q either 1 or C, and `scores`
// [B, N, C]. Equal scores are ordered by class and then by box, so every device gives the same result.
//
// Any number of threads may call these at once, with no lock.
namespace nightglass {

struct CombinedNmsOptions {
  int max_output_size_per_class = 0;  ///< Required.
  int max_total_size = 0;             ///< Required.
  float iou_threshold = 0.5F;
  float score_threshold = -std::numeric_limits<float>::infinity();
  bool pad_per_class = false;  ///< Return no more rows than all classes together can fill.
  bool clip_boxes = true;      ///< Clamp the returned coordinates to [0, 1].
  std::string device{};        ///< What computes, named as in LoadOptions. If empty, whatever holds the inputs.
  int threads = 0;             ///< CPU threads; 0 for all that the process may use.
};

/// M rows for each image, best first. The rows past an image's valid count are zero.
struct CombinedNmsResult {
  Tensor boxes{};                     ///< [B, M, 4]
  Tensor scores{};                    ///< [B, M]
  Tensor classes{};                   ///< [B, M]
  std::vector<std::int32_t> valid{};  ///< [B]
};

/// Room for a CombinedNmsResult in the caller's memory. It need not be cleared, and must not overlap the inputs.
struct CombinedNmsOutputs {
  float* boxes = nullptr;
  float* scores = nullptr;
  float* classes = nullptr;
  std::int32_t* valid = nullptr;
};

/// The device whose memory holds some arrays, and the queue that orders the work on them.
struct DeviceStream {
  std::string device = "cuda";  ///< "cuda", "cuda:N", or "cpu" for host memory.
  void* stream = nullptr;       ///< A `cudaStream_t` of that device. Null is the legacy default stream.
};

/// M, the rows returned for each image. It checks the shapes and options as the operator does, and reads no data.
NIGHTGLASS_API std::int64_t combined_nms_rows(const TensorView& boxes, const TensorView& scores,
                                              const CombinedNmsOptions& options);

/// From host memory to host memory.
NIGHTGLASS_API CombinedNmsResult combined_nms(const TensorView& boxes, const TensorView& scores,
                                              const CombinedNmsOptions& options);

/// With the inputs and outputs all in the memory of `where.device`. Throws ArgumentError if one is elsewhere.
///
/// On a GPU it enqueues the work on `where.stream` and returns, so the arrays must live until the stream gets there.
/// Nothing passes through the host and nothing waits, unless `options.device` names another device: then the call waits
/// for the stream, carries the inputs over, and carries the results back.
NIGHTGLASS_API void combined_nms(const TensorView& boxes, const TensorView& scores, const CombinedNmsOptions& options,
                                 const CombinedNmsOutputs& outputs, const DeviceStream& where);

}  // namespace nightglass
