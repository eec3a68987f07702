#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model_info.h"
#include "nightglass/tensor.h"
#include "nightglass/timeout.h"

namespace nightglass {

struct LoadOptions {
  std::filesystem::path weights{};  ///< Found beside the cfg if empty.
  std::filesystem::path names{};    ///< Found beside the cfg if empty; without any, classes are named by number.
  std::string device = "auto";      ///< "auto", "cpu", "cuda", "cuda:N", "opencl", "opencl:N" or "reference".
  std::string precision = "auto";   ///< "auto", "fp32", "fp16" on a GPU, or "bf16" or "int8" on a CPU.
  int threads = 0;                  ///< CPU threads; 0 for all that the process may use.
  std::optional<Size> size{};       ///< Replaces the cfg's width and height.
  std::optional<std::size_t> memory_limit{};  ///< Bytes on the device, for the weights and all contexts.
  int max_contexts = 0;                       ///< Batches that run at once; 0 lets the device choose.
  int max_batch = 0;                          ///< Images in one batch; 0 lets the device choose.
  /// For timing: if no weights are given or found, generate them from this seed.
  std::optional<std::uint32_t> seed_missing_weights{};
  /// What `quantize` wrote. Naming one asks for int8, which otherwise finds it beside the weights.
  std::filesystem::path calibration{};
  /// For timing: if int8 finds no calibration, guess one. The results then mean nothing. Seeded weights always get
  /// that.
  bool make_up_calibration = false;
};

/// A class's number or name. Text that is no name may be a number.
using ClassChoice = std::variant<int, std::string>;

/// The parts of a list such as "person,2".
NIGHTGLASS_API std::vector<ClassChoice> parse_classes(std::string_view list);

struct DetectOptions {
  float threshold = 0.25F;
  float nms = 0.45F;                ///< The overlap above which a weaker box goes. 0 keeps all, as in Darknet.
  std::optional<bool> letterbox{};  ///< The cfg's `letter_box` unless set.
  Resize resize = Resize::darknet;
  Timeout timeout{};
  bool tile = false;  ///< Look at a large picture in overlapping tiles of several sizes, and merge what they show.
  std::vector<ClassChoice> classes{};  ///< Report only these. Empty for all.
  bool agnostic_nms = false;           ///< Let a box suppress those of other classes too.
};

struct ClassifyOptions {
  int top = 5;
  Resize resize = Resize::darknet;
  Timeout timeout{};
};

struct PredictOptions {
  std::optional<bool> letterbox{};  ///< The cfg's `letter_box` unless set.
  Resize resize = Resize::darknet;
  Timeout timeout{};
};

struct DecodeOptions {
  float threshold = 0.25F;
  /// For an input that the caller letterboxed: the size of the image before that.
  std::optional<Size> letterboxed_from{};
  /// For a `[region]` head with a class tree: report these nodes as classes 0, 1, ...
  std::vector<int> class_map{};
};

/// What the network made of one image. It owns its data, and may outlive the model.
class NIGHTGLASS_API Prediction {
 public:
  /// One 1xCxHxW tensor for each head, or the last layer's if there is no head.
  const std::vector<Tensor>& outputs() const;
  /// The boxes before suppression: head by head, then by row, column and anchor.
  std::vector<Candidate> decode(const DecodeOptions& options = {}) const;

 private:
  friend class Model;
  struct State;
  explicit Prediction(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

struct TimingOptions {
  int runs = 30;
  bool profile = false;  ///< Also time each step alone.
};

/// A network compiled for one device. Copies are cheap and share the weights.
///
/// Any number of threads may call one model at once, with no lock. Each gets what it would get alone.
class NIGHTGLASS_API Model {
 public:
  /// `model` is a cfg file, a folder that holds one model, "demo", or a known name (pull.h).
  static Model load(const std::filesystem::path& model, const LoadOptions& options = {});
  /// What `load` would build, without loading the weights or allocating the memory.
  static ModelInfo inspect(const std::filesystem::path& model, const LoadOptions& options = {});

  const ModelInfo& info() const;
  /// How many threads keep the device busy, if each decodes an image and then calls the model.
  int worker_count() const;

  /// One entry for each box and class, best first.
  std::vector<Detection> detect(const ImageView& image, const DetectOptions& options = {}) const;
  /// The same for several images, of any sizes.
  std::vector<std::vector<Detection>> detect(std::span<const ImageView> images,
                                             const DetectOptions& options = {}) const;
  /// Returns at once. The call keeps the model and the image alive.
  std::future<std::vector<Detection>> detect_async(Image image, const DetectOptions& options = {}) const;

  /// The best classes, best first.
  std::vector<Classification> classify(const ImageView& image, const ClassifyOptions& options = {}) const;

  /// Runs the network and leaves the thresholds for later.
  Prediction predict(const ImageView& image, const PredictOptions& options = {}) const;

  /// The network alone: NxCxHxW in, and an NxCxHxW tensor for each output back.
  std::vector<Tensor> forward(const TensorView& input, Timeout timeout = {}) const;
  /// The same into your memory, which need not be cleared first. `allocate` is called for each output in turn.
  void forward_into(const TensorView& input, const TensorAllocator& allocate, Timeout timeout = {}) const;
  /// Times `forward` on the whole of `input` as one batch, with input and outputs staying on the device.
  /// It makes a context of its own for that, beside those that `info().max_bytes` counts.
  Timing time_forward(const TensorView& input, const TimingOptions& options = {}) const;

 private:
  friend struct DecodingModel;
  friend struct HitFinder;
  friend Model load_found(const struct ModelFiles& files, const LoadOptions& options);
  struct State;
  explicit Model(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

}  // namespace nightglass
