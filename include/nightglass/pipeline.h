#pragma once

#include <any>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model.h"

// Many images through a model: source -> parallel decoding -> stages -> results in order.
namespace nightglass {

/// Told, on the calling thread, how many images of a pass are done. Each pass starts with 0 and ends with `total`.
/// An exception from it stops the work and is passed on.
using Progress = std::function<void(std::size_t done, std::size_t total)>;

/// An image file in memory.
struct ImageBytes {
  std::span<const std::byte> bytes{};
  std::string name = "image bytes";  ///< What errors call it.
};

/// The caller keeps bytes and pixels alive as long as the pipeline.
using ImageInput = std::variant<std::filesystem::path, ImageBytes, ImageView>;
/// Gives the input with this index. Several threads call it at once.
using ImageSource = std::function<ImageInput(std::size_t index)>;

/// What the stages made of one image.
struct PipelineItem {
  std::size_t index = 0;
  Size size{};  ///< Upright.
  std::vector<Detection> detections{};
  std::vector<Classification> classes{};
  std::any extra{};            ///< For a stage of the caller's own.
  std::exception_ptr error{};  ///< What the source, the decoder or a stage threw. The other images go on.
};

/// One step in an image's way. Stages run in their order, on several images at once, and so on several threads.
using Stage = std::function<void(const Image& image, PipelineItem& item)>;

/// Fills `detections`, and checks the options at once. The timeout is for the first image, since later ones wait for
/// each other. If it passes, all fail.
NIGHTGLASS_API Stage detect_stage(const Model& model, const DetectOptions& options = {});
/// The same for `classes`.
NIGHTGLASS_API Stage classify_stage(const Model& model, const ClassifyOptions& options = {});
/// Removes the results whose class `is_hidden`.
NIGHTGLASS_API Stage hide_stage();

struct PipelineOptions {
  int workers = 0;  ///< Images under way at once, usually `Model::worker_count`. 0 for the process's cores.
  ReadOptions read{};
  Progress progress{};
};

/// Works a little ahead of its caller, so memory does not grow with the number of images. All pipelines of a process
/// share one pool of threads and one budget for decoded pixels. One thread at a time calls `next`.
class NIGHTGLASS_API Pipeline {
 public:
  Pipeline(std::size_t count, ImageSource source, std::vector<Stage> stages, PipelineOptions options = {});
  /// Detects in each file.
  Pipeline(std::vector<std::filesystem::path> files, const Model& model, const DetectOptions& detect = {},
           const ReadOptions& read = {});
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  /// Waits for the images that are under way, and starts no others.
  ~Pipeline();

  /// In the order of the inputs, and none at the end. After a TimeoutError the work goes on, and nothing is lost.
  /// A lone image is done on the calling thread, whatever the timeout.
  std::optional<PipelineItem> next(Timeout timeout = {});

  /// Ends it early. Any thread may call this, also while another is in `next`.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace nightglass
