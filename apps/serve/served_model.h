#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "http_server.h"
#include "nightglass/pipeline.h"

namespace nightglass::serve {

/// What a request may choose, in its query, its form or its parameters.
struct RequestOptions {
  enum class Task { detect, classify, network };

  Task task = Task::detect;
  std::optional<int> top{};          ///< If the request chose it. It cuts a detector's boxes too.
  std::optional<float> threshold{};  ///< Likewise, and it cuts a classifier's classes too.
  DetectOptions detect{};
  ClassifyOptions classify{};
  ReadOptions read{};
  Seconds timeout{};

  /// Refuses a name that is unknown or would have no effect, and a value that does not suit it.
  void apply(const Fields& fields);
  /// What is left of the timeout. Throws TimeoutError if nothing is.
  Seconds time_left(const Request& request) const;
};

/// A model with a queue of its own, so that a busy one takes no other's places. Its workers all call the one model,
/// which forms the batches.
class ServedModel {
 public:
  struct Settings {
    RequestOptions defaults{};  ///< With a limit on pixels.
    std::size_t max_answer_bytes = 0;
    std::size_t queue = 0;
  };

  /// Runs the model once, so that it is warm and known to work.
  ServedModel(Model model, const Settings& settings);
  ~ServedModel() { queue_.tasks.drain(); }

  const std::string& name() const { return name_; }
  const ModelInfo& info() const { return model_.info(); }
  /// Of the network's outputs for one image: 1xCxHxW.
  const std::vector<std::vector<std::int64_t>>& output_shapes() const { return output_shapes_; }
  const RequestOptions& defaults() const { return defaults_; }
  std::size_t max_answer_bytes() const { return max_answer_bytes_; }
  std::uint64_t images_done() const { return images_done_; }
  RequestQueue& queue() { return queue_; }

  // Any thread may call these two.

  /// Runs the images through the pipeline, and so within the process's budget for pixels. Throws the first error.
  std::vector<PipelineItem> run_images(std::size_t count, const ImageSource& source, const RequestOptions& options,
                                       const Request& request);
  std::vector<Tensor> forward(const TensorView& input, Seconds timeout);

 private:
  Model model_;
  std::string name_;
  std::vector<std::vector<std::int64_t>> output_shapes_;
  RequestOptions defaults_;
  std::size_t max_answer_bytes_;
  std::atomic<std::uint64_t> images_done_ = 0;
  RequestQueue queue_;
};

}  // namespace nightglass::serve
