#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/output.h"
#include "nightglass/dataset.h"

namespace nightglass::compat {

/// All that a command line says, with Darknet's defaults. Text is empty, and a port 0, if it was not given.
struct Options {
  std::string data, cfg, weights;
  std::string input;  ///< An image or a video.
  std::string out;
  std::string log;
  int layers = 0;

  std::vector<int> gpus{0};  ///< Never empty.
  bool no_gpu = false;

  float threshold = 0.25F;
  float nms = 0.45F;
  float iou_threshold = 0.5F;
  int points = 0;
  int top = 0;
  bool letterbox = false;
  bool coordinates = false;
  bool save_labels = false;
  bool dont_show = false;

  int clusters = 5;
  int width = -1;
  int height = -1;

  bool evaluate = false;
  int evaluation_epochs = 4;
  bool clear = false;
  bool save_samples = false;

  int camera = 0;
  std::string video_out;
  std::string frame_prefix;
  bool dont_draw = false;
  bool benchmark = false;
  int time_limit = 0;
  int mjpeg_port = 0;
  int json_port = 0;
  std::string listen = "127.0.0.1";
  std::string tls_ca;
  bool no_verify_tls = false;

  /// The files that the command has opened so far, which none of its outputs may replace.
  std::shared_ptr<ProtectedInputs> inputs = std::make_shared<ProtectedInputs>();
};

// Each returns whether all of its work was done. What stops it altogether is thrown.

bool detector_test(const Options& options);
bool detector_demo(const Options& options);
bool detector_map(const Options& options);
bool detector_recall(const Options& options);
bool detector_valid(const Options& options);
bool calculate_anchors(const Options& options);
bool classifier_predict(const Options& options);
bool classifier_valid(const Options& options);
bool train_network(const Options& options);
bool write_partial(const Options& options);
bool print_version(const Options& options);

/// What `detector map` prints, which training repeats at each evaluation.
void print_map_heading(const ModelInfo& model);
void print_map(const Evaluation& evaluation, const Options& options, double seconds);

/// `detector map` for a model that is loaded.
Evaluation evaluate_and_print(const Options& options, const Model& model);

}  // namespace nightglass::compat
