// The calls that hank-ai's darknet.h adds to those of the older Darknets.

#include <utility>

#include "command/commands.h"
#include "command/outputs.h"
#include "command/version.h"
#include "library/c_api.h"
#include "library/images.h"
#include "library/network.h"

namespace nightglass::compat {

DARKNET_API void darknet_show_version_info() {
  guarded(__func__, [] { print_version({.gpus = {current_gpu}}); });
}

DARKNET_API const char* darknet_version_string() {
  return guarded(__func__, [] {
    static const char* const kText = c_string(fork_version()).release();
    return kText;
  });
}

DARKNET_API const char* darknet_version_short() {
  return kForkVersionShort;
}

DARKNET_API void darknet_set_verbose(bool on) {
  lists_layers = on;
}

DARKNET_API void darknet_set_trace(bool on) {
  if (on) lists_layers = true;
}

/// Null or empty brings the console back.
DARKNET_API void darknet_set_output_stream(const char* path) {
  guarded(__func__, [&] {
    cli::log_to({});
    if (!or_empty(path).empty()) start_log(path);
  });
}

/// Here -1 means that none is chosen, and not the CPU.
DARKNET_API void darknet_set_gpu_index(int gpu) {
  current_gpu = std::max(gpu, 0);
}

/// `names` may be null. Weights that are not given are looked for beside the cfg.
DARKNET_API void* darknet_load_neural_network(const char* cfg, const char* names, const char* weights) {
  return guarded(__func__, [&] {
    return Network::open(load_model(cfg, {.weights = or_empty(weights), .names = or_empty(names)}, current_gpu), 1);
  });
}

DARKNET_API void darknet_free_neural_network(void** network) {
  if (network != nullptr && *network != nullptr)
    guarded(__func__, [&] { Network::close(std::exchange(*network, nullptr)); });
}

/// Any of the three may be null. A failure gives -1.
DARKNET_API void darknet_network_dimensions(void* network, int* width, int* height, int* channels) {
  Shape input{-1, -1, -1};
  guarded(__func__, [&] { input = Network::find(network)->input(); });
  if (width != nullptr) *width = input.width;
  if (height != nullptr) *height = input.height;
  if (channels != nullptr) *channels = input.channels;
}

DARKNET_API void darknet_add_skipped_class(void* network, int class_id) {
  guarded(__func__, [&] { Network::find(network)->set_skipped(class_id, true); });
}

DARKNET_API void darknet_del_skipped_class(void* network, int class_id) {
  guarded(__func__, [&] { Network::find(network)->set_skipped(class_id, false); });
}

DARKNET_API void darknet_clear_skipped_classes(void* network) {
  guarded(__func__, [&] { Network::find(network)->clear_skipped(); });
}

// Only that fork's C++ interface reads these three settings. Its C calls take their thresholds as arguments.
DARKNET_API void darknet_set_detection_threshold(void* /*network*/, float /*threshold*/) {}
DARKNET_API void darknet_set_non_maximal_suppression_threshold(void* /*network*/, float /*threshold*/) {}
DARKNET_API void darknet_fix_out_of_bound_values(void* /*network*/, bool /*on*/) {}

DARKNET_API abi::Image make_empty_image(int width, int height, int channels) {
  return {width, height, channels};
}

/// Unlike `load_image`, it resizes as OpenCV does, and 0 channels always mean three.
DARKNET_API abi::Image load_image_v2(const char* path, int width, int height, int channels) {
  return load_image_file(__func__, path, {std::max(width, 0), std::max(height, 0)}, channels == 0 ? 3 : channels,
                         Resize::opencv);
}

}  // namespace nightglass::compat
