#pragma once

#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "nightglass/model.h"

namespace nightglass::test {

/// A device in one precision, and for a CPU with one instruction set.
struct Target {
  std::string device;
  std::string precision;
  std::string instruction_set{};  ///< The best one if empty.
  std::string multiplier{};       ///< The same for its dot products, in int8 and bf16.

  /// "cuda_fp16", "cpu_fp32_SSE4"
  std::string name() const;
  bool exact() const { return precision == "fp32"; }
  /// Makes later models use this target's instruction set. Returns why it cannot be used here, or nothing.
  std::string prepare() const;
  LoadOptions load_options() const { return {.device = device, .precision = precision}; }
};

std::ostream& operator<<(std::ostream& stream, const Target& target);

struct TargetChoice {
  bool reference = false;
  bool every_instruction_set = false;
  bool half_precision = false;
  /// The tests of arithmetic take it. For threads and memory it has tests of its own, which suit a slow driver.
  bool opencl = reference || every_instruction_set;
};

/// Devices that are absent are included, so that their tests are reported as skipped.
std::vector<Target> targets(const TargetChoice& choice);

/// max |got - expected| / scale, where the scale is max |expected| unless given. NaN counts as infinite.
double relative_error(std::span<const float> got, std::span<const float> expected, double scale = 0);

enum class Memory {
  guarded,  ///< Tensors lie apart, and a write outside them throws.
  reused,   ///< As in production.
};

/// Runs a graph as one batch, in an arena that starts full of NaN.
std::vector<Tensor> run_graph(const Target& target, const Graph& graph, const Tensor& input, Memory memory);
std::vector<Tensor> run_graph(const std::shared_ptr<const Device>& device, const Graph& graph, const Tensor& input,
                              Memory memory);

/// The same for one image, with decoding and suppression on the device.
std::vector<ops::Hit> detect_with_graph(const Target& target, const Graph& graph, float nms_distance_power,
                                        const Tensor& input, DetectionJob job);

/// One image of an NxCxHxW tensor.
ImageView as_image(const Tensor& tensor, int image = 0);

}  // namespace nightglass::test

#define SKIP_UNLESS_USABLE(target)                                        \
  if (const std::string problem = (target).prepare(); !problem.empty()) { \
    GTEST_SKIP() << problem;                                              \
  }
