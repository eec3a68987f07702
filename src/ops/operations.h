#pragma once

#include <cstdint>

#include "nightglass/image.h"
#include "nightglass/model_info.h"
#include "ops/activation.h"
#include "ops/quantization.h"

// What a graph's nodes can do. These are plain values, so that they can be handed to a device's kernels as they are.
// graph/shapes.cc has each one's shape rule, and ops/evaluate.h its arithmetic.
namespace nightglass::ops {

inline constexpr int kMostParameters = 7;

/// What passes fuse onto the end of a convolution, in this order.
struct Epilogue {
  Activation activation = Activation::linear;
  bool residual = false;  ///< Add the node's second input, which has the output's shape.
  Activation after_residual = Activation::linear;
  bool pool = false;  ///< The maximum of each 2x2 block. Only without a residual, and for even sizes.
};

/// Parameters: kernel [filters][channels / groups · height · width], then bias [filters]. A graph may leave the bias
/// out before a BatchNorm, but back ends always get one.
struct Convolution {
  int filters = 1;
  Size size{1, 1};
  Size stride{1, 1};
  int padding = 0;  ///< Pixels on each side.
  int dilation = 1;
  int groups = 1;
  bool binary = false;  ///< Folding makes each weight ± its filter's mean magnitude, and clears this.
  Epilogue epilogue{};
  /// The kernel is that of the convolution whose gradient this is: filters and channels swapped, and turned round.
  bool transposed = false;
  /// If set, it multiplies in int8, and this is how its input is rounded. A third parameter [filters] then has each
  /// filter's `weight_scale`, and the kernel holds multiples of it. Only without groups.
  Quantization quantization{};
};

/// A convolution with its own weights at each position.
/// Parameters: kernel [height · width · filters][channels · size · size], then bias [filters][height · width].
struct LocalConvolution {
  int filters = 1;
  int size = 1;
  int stride = 1;
  int padding = 0;
  Size output{};
};

/// Parameters: scale, bias, mean and variance, each [channels].
struct BatchNorm {
  static constexpr float kEpsilon = 1e-5F;
  Activation activation = Activation::linear;
};

struct Activate {
  Activation activation = Activation::linear;
};

/// Divides by the sum over the channels of a pixel.
struct NormalizeChannels {
  static constexpr float kGuard = 1e-4F;  ///< Added to the sum.
  enum class Kind : std::uint8_t { relu, softmax, softmax_from_max };
  Kind kind = Kind::relu;
};

/// 1 above zero and -1 elsewhere, with a border of -1: the input of a binary convolution.
struct Sign {
  int border = 0;
};

/// Positions outside the image take no part.
struct Pool {
  enum class Kind : std::uint8_t { max, average };
  Kind kind = Kind::max;
  int size = 1;
  Size stride{1, 1};
  int padding = 0;  ///< Of both sides together; the smaller half lies before.
};

struct GlobalAverage {};

/// Output channel g is the maximum of input channels g, g + channels, g + 2·channels, ...
struct ChannelMax {
  int channels = 1;
};

/// The first input plus the second, which may have other channels or a multiple or fraction of its size.
/// Parameters, if weighted: a factor [channels] for each input.
struct Add {
  bool weighted = false;
  Activation activation = Activation::linear;
};

/// The second input times the first, which is repeated along its axes of length 1.
struct Multiply {
  Activation activation = Activation::linear;
};

struct Upsample {
  int stride = 2;
  float scale = 1;
};

/// The sum of each stride x stride block, times `scale`.
struct Downsample {
  int stride = 2;
  float scale = 1;
};

/// Space to depth, or the reverse.
struct Reorg {
  int stride = 1;
  bool reverse = false;
  bool yolov2_order = false;  ///< `[reorg]` and not `[reorg3d]`. The reverse is the same for both.
};

/// The centre of the image.
struct Crop {
  Size size{1, 1};
  bool to_signed = false;  ///< 2v - 1
};

/// Over equal runs of the flat input, or over a tree's sibling groups. Parameters: a table as ops/softmax.h defines.
struct Softmax {
  int groups = 1;
  float temperature = 1;
  bool tree = false;
};

/// No inputs. Parameters: the values, [channels][height · width].
struct Constant {
  Shape shape{};
};

/// The output of a detection layer. Parameters: one table, with a width and a height for each anchor in use, and then
/// the tree, if there is one, as ops/softmax.h defines it.
struct Head {
  enum class Kind : std::uint8_t { yolo, gaussian_yolo, region, detection };
  enum class Point : std::uint8_t { center, left_top, right_bottom };
  Kind kind = Kind::yolo;
  int classes = 1;
  int anchors = 1;  ///< Boxes in each cell.
  Size network{};   ///< The input's size, in which `[yolo]` anchors are measured.
  float scale_xy = 1;
  bool new_coords = false;
  Point point = Point::center;
  bool softmax = false;
  bool tree = false;
  bool drop_weak_objects = false;  ///< `classfix=-1`
  int side = 0;                    ///< The grid of `[detection]`.
  bool squared_size = false;       ///< `sqrt=1`
};

/// The same values in another place or layout.
struct Copy {};

// Placement turns the last two into views and copies, so back ends never see them.

/// Joins any number of inputs along the channels.
struct Concat {};

struct Slice {
  int first = 0;
  int channels = 1;
};

}  // namespace nightglass::ops
