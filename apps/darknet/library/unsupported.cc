// The calls that work on Darknet's own structures or GPU state. Wrappers bind every symbol at import, so these exist.
// Each says why it cannot work, and returns null or 0. None reads its arguments, so none declares any.

#include "library/c_api.h"

namespace nightglass::compat {
namespace {

constexpr const char* kNoLayers = "is not supported, because a network has none of Darknet's layer structures";
constexpr const char* kNoLoader = "is not supported, because Darknet's data loader is not here. Use train_detector";
constexpr const char* kNoGpuMemory = "is not supported, because GPU memory is not shared. Pass and read host memory";
constexpr const char* kNoTracks = "is not supported, because detections have no embeddings to track by";
constexpr const char* kOldClient = "belongs to a darknet.py from 2017. Use a newer script, with get_network_boxes";

using Pointer = void*;

/// It has the size of Darknet's `load_args`.
struct LoadArguments {
  std::array<std::byte, 240> bytes{};
};

}  // namespace

#define UNSUPPORTED(name, reason) \
  DARKNET_API Pointer name() {    \
    log_line(#name, reason);      \
    return nullptr;               \
  }

UNSUPPORTED(get_network_layer, kNoLayers)
UNSUPPORTED(free_layer, kNoLayers)
UNSUPPORTED(free_layer_custom, kNoLayers)
UNSUPPORTED(optimize_picture, kNoLayers)
UNSUPPORTED(read_tree, kNoLayers)
UNSUPPORTED(load_data, kNoLoader)
UNSUPPORTED(load_data_in_thread, kNoLoader)
UNSUPPORTED(load_thread, kNoLoader)
UNSUPPORTED(free_data, kNoLoader)
UNSUPPORTED(free_load_threads, kNoLoader)
UNSUPPORTED(cuda_get_context, kNoGpuMemory)
UNSUPPORTED(cuda_pull_array, kNoGpuMemory)
UNSUPPORTED(cuda_pull_array_async, kNoGpuMemory)
UNSUPPORTED(network_predict_gl_texture, kNoGpuMemory)
UNSUPPORTED(set_track_id, kNoTracks)
UNSUPPORTED(fill_remaining_id, kNoTracks)
UNSUPPORTED(make_boxes, kOldClient)
UNSUPPORTED(make_probs, kOldClient)
UNSUPPORTED(num_boxes, kOldClient)
UNSUPPORTED(network_detect, kOldClient)

DARKNET_API LoadArguments get_base_args() {
  log_line(__func__, kNoLoader);
  return {};
}

}  // namespace nightglass::compat
