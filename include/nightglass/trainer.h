#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nightglass/detection.h"
#include "nightglass/export.h"
#include "nightglass/image.h"
#include "nightglass/model_info.h"
#include "nightglass/ranks.h"
#include "nightglass/tensor.h"

namespace nightglass {

struct TrainerOptions {
  /// To start from: a whole model's, or a backbone's. Without any, it starts at random.
  std::filesystem::path weights{};
  std::string device = "auto";  ///< Or several, as in "cuda:0,1", which then share each batch.
  std::string precision = "auto";
  int threads = 0;             ///< CPU threads; 0 for all that the process may use. With several ranks, of each.
  std::optional<Size> size{};  ///< Replaces the cfg's width and height.
  /// Bytes on the device. If the cfg's mini-batch needs more, or more than is free, the subdivisions are raised.
  std::optional<std::size_t> memory_limit{};
  std::uint64_t seed = 0;
  bool clear = false;               ///< Count iterations from 0, whatever the weights say.
  std::optional<int> iterations{};  ///< Replaces `max_batches`, and scales `burn_in` and `steps` with it.
};

/// What training will do and need.
struct TrainerInfo {
  std::string device{};
  std::string precision{};
  Shape input{};
  bool detector = false;
  int classes = 0;
  int batch = 1;
  int subdivisions = 1;
  int iterations = 0;                   ///< Where the schedule ends; 0 if the cfg does not say.
  std::size_t bytes = 0;                ///< On the device, at the largest size.
  int loaded_layers = 0;                ///< So many came from the weights, starting with layer 0.
  std::vector<std::string> warnings{};  ///< Keys that are not honoured, raised subdivisions, and slips in the cfg.
  int ranks = 1;  ///< The devices that share each batch, on all machines. The fields above are the first one's here.
  std::string exchange{};  ///< How they sum their deltas: "NCCL 2.28.9", "MPI" or "host memory". Empty for one rank.
};

/// Training one update at a time, for callers with their own data. One thread uses it at a time.
/// The same seed, batches and device give the same weights.
///
/// Under mpirun, every process makes its Trainer and steps it with the same whole batches, and computes its share.
class NIGHTGLASS_API Trainer {
 public:
  explicit Trainer(const std::filesystem::path& cfg, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  const TrainerInfo& info() const;
  /// The updates made so far, with those that the weights had behind them.
  std::int64_t iteration() const;
  /// Of the last update.
  float learning_rate() const;

  /// One update from NxCxHxW images, N being `info().batch`, and the objects in each. For a classifier each image has
  /// one Truth, whose box plays no part. Returns the loss, or throws DivergenceError if that is not finite.
  float step(const TensorView& images, std::span<const std::vector<Truth>> truths);

  /// Writes the weights in Darknet's format, whole or not at all. If `path` holds the weights that training started
  /// from, those are first renamed to NAME.old.1, or the next free number.
  void save(const std::filesystem::path& path);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace nightglass
