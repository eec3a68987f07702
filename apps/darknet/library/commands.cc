// The calls that run one of the darknet command's commands. They print and write what it does.

#include "command/commands.h"

#include "command/inputs.h"
#include "library/c_api.h"
#include "library/network.h"

namespace nightglass::compat {
namespace {

Options options_for(const char* data, const char* cfg, const char* weights) {
  return {.data = required(data, "the .data file's path"),
          .cfg = or_empty(cfg),
          .weights = or_empty(weights),
          .gpus = {current_gpu}};
}

}  // namespace

DARKNET_API void test_detector(const char* data, const char* cfg, const char* weights, const char* image,
                               float threshold, float /*tree_threshold*/, int dont_show, int coordinates,
                               int save_labels, const char* out, int letterbox, int /*benchmark_layers*/) {
  guarded(__func__, [&] {
    Options options = options_for(data, cfg, weights);
    options.input = or_empty(image);
    options.threshold = as_fraction(threshold);
    options.dont_show = dont_show != 0;
    options.coordinates = coordinates != 0;
    options.save_labels = save_labels != 0;
    options.out = or_empty(out);
    options.letterbox = letterbox != 0;
    detector_test(options);
  });
}

/// Returns the mAP of `network`, or of the cfg and weights if that is null. As in Darknet, the cfg decides on the
/// letterbox.
DARKNET_API float validate_detector_map(const char* data, const char* cfg, const char* weights, float threshold,
                                        float iou_threshold, int points, int /*letterbox*/, void* network) {
  return guarded_or_minus_one(__func__, [&] {
    Options options = options_for(data, cfg, weights);
    options.threshold = threshold;
    options.iou_threshold = iou_threshold;
    options.points = points;
    const Model model =
        network != nullptr ? Network::find(network)->model() : open_model(options, open_data(options), Kind::detector);
    if (!model.info().detector) throw ArgumentError("the network has no detection layer");
    return static_cast<float>(evaluate_and_print(options, model).detector->map);
  });
}

DARKNET_API void train_detector(const char* data, const char* cfg, const char* weights, const int* gpus, int gpu_count,
                                int clear, int /*dont_show*/, int evaluate, float threshold, float iou_threshold,
                                int mjpeg_port, int save_samples, int /*benchmark_layers*/, const char* /*chart*/,
                                int evaluation_epochs) {
  guarded(__func__, [&] {
    Options options = options_for(data, cfg, weights);
    if (gpus != nullptr && gpu_count > 0) options.gpus.assign(gpus, gpus + gpu_count);
    options.clear = clear != 0;
    options.evaluate = evaluate != 0;
    options.mjpeg_port = mjpeg_port;
    options.save_samples = save_samples != 0;
    // Older clients do not pass these three.
    if (abi::kGeneration.detection_bytes == sizeof(abi::Detection)) {
      options.threshold = threshold;
      options.iou_threshold = iou_threshold;
      options.evaluation_epochs = evaluation_epochs;
    }
    train_network(options);
  });
}

}  // namespace nightglass::compat
