#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/per_process.h"
#include "base/task_queue.h"
#include "nightglass/model.h"
#include "runtime/scheduler.h"

namespace nightglass {

/// What turns a network's outputs into results. It is small and on the host, so that predictions can keep it.
struct OutputDecoding {
  struct Head {
    ops::Head op;
    std::vector<float> table;
  };

  Size network;
  std::vector<Shape> shapes;
  std::vector<Head> heads;  ///< None, or one for each output.
  std::vector<float> class_tree;
};

struct Model::State {
  ModelInfo info;
  std::optional<std::size_t> memory_limit;
  std::shared_ptr<const OutputDecoding> decoding;
  Program program;
  PerProcess<Scheduler> schedulers{};
  PerProcess<TaskQueue> async_calls{};

  /// Throws if this process cannot use the device.
  Scheduler& scheduler() const {
    program.device().require_usable();
    return schedulers.get(program, Concurrency{info.max_contexts, info.max_batch});
  }
};

struct Prediction::State {
  std::shared_ptr<const OutputDecoding> decoding;
  std::vector<Tensor> outputs;
  ops::BoxMapping to_image;
};

/// A tensor enters as images of planar floats that already have the network's size. Throws ArgumentError.
std::vector<ImageView> tensor_images(const TensorView& input, const Shape& shape);

/// Runs the requests, and returns each output with an image for each request.
std::vector<Tensor> run_for_outputs(Scheduler& scheduler, const OutputDecoding& decoding, std::span<Request> requests,
                                    Timeout timeout);

}  // namespace nightglass
