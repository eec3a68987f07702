#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "library/abi.h"
#include "nightglass/darknet.h"

namespace nightglass::compat {

/// What `cuda_set_device` was last given.
inline std::atomic<int> current_gpu{0};

/// What `darknet_set_verbose` was last given.
inline std::atomic<bool> lists_layers{false};

/// The device and the precision come from `gpu` and the environment.
Model load_model(const char* cfg, LoadOptions options, int gpu);
/// Null or empty `weights` are looked for beside the cfg, and are else random.
Model load_model(const char* cfg, const char* weights, int gpu);

/// The arguments of `get_network_boxes`.
struct BoxRequest {
  Size image{};
  float threshold = 0;
  const int* class_map = nullptr;
  bool relative = false;
  bool letterboxed = false;
};

/// What Darknet's clients hold a pointer to. Any thread may call it.
///
/// They predict in one call and fetch the boxes in another, and nothing ties the two together but the thread. So each
/// thread's last prediction is kept apart, until it predicts again. Those of ended threads go at the next prediction.
class Network {
 public:
  /// A handle is only ever a key, so a stale or doubly freed one is an error and not a crash.
  static void* open(Model model, int batch);
  static std::shared_ptr<Network> find(const void* handle);
  /// Calls that are under way finish first.
  static void close(const void* handle);

  Network(Model model, int batch);

  const Shape& input() const { return model_.info().input; }
  const Model& model() const { return model_; }
  int batch() const { return batch_; }
  void set_batch(int batch) { batch_ = batch; }

  /// From now on, `boxes` gives a skipped class no score.
  void set_skipped(int class_id, bool skipped);
  void clear_skipped();

  /// These make the calling thread's prediction, and return the last layer's output for each image.
  const float* predict(const abi::Image& image, bool letterbox);
  const float* predict_inputs(const float* inputs, int count);

  /// Of the calling thread's prediction, or of the latest if it has never made one. The caller frees them.
  abi::DetectionList boxes(const BoxRequest& request, int image = 0) const;

 private:
  struct Result {
    std::vector<Prediction> images;
    std::vector<float> joined_outputs;  ///< Only for several images.
  };

  /// A failure must not leave the boxes of an earlier image. That result is returned, since the input may lie in it.
  std::shared_ptr<const Result> begin_prediction();
  const float* keep(std::vector<Prediction> images);
  std::shared_ptr<const Result> result() const;
  void clear_skipped_scores(std::span<Candidate> candidates) const;

  Model model_;
  std::atomic<int> batch_;
  std::vector<CfgSection> heads_;  // empty if all are [yolo], whose boxes need nothing from the cfg

  mutable std::mutex mutex_;
  std::map<std::weak_ptr<void>, std::shared_ptr<const Result>, std::owner_less<>> by_thread_;  // null after a failure
  std::shared_ptr<const Result> latest_;
  std::set<int> skipped_;
};

}  // namespace nightglass::compat
