#pragma once

#include <cstdint>

#include "ops/operations.h"

// The operations that only training has. In a training graph, parameters are trainable: they lie on the device as plain
// floats, kernels read them at each launch, and some operations write them.
//
// A delta is the negative gradient of the loss, as in Darknet, and has the shape of the tensor that it belongs to.
namespace nightglass::ops {

/// Zeroes values at random and scales the rest up. On a delta, it is its own gradient.
/// Parameters: the mini-batch's Controls.
struct Dropout {
  float probability = 0;
  std::uint32_t salt = 0;  ///< Differs from layer to layer.
};

/// Zeros, with input [c][y][x] at [first_channel + c][top + y·stride][left + x·stride] wherever that lies inside.
struct Embed {
  Shape shape{};
  int first_channel = 0;
  int top = 0;
  int left = 0;
  Size stride{1, 1};
  float scale = 1;
};

/// Depth to space, and then the part of `shape` that begins `offset` pixels down and right. What lies beyond is zero.
struct Interleave {
  Shape shape{};
  int stride = 1;
  int offset = 0;
};

/// The same flat values in another shape.
struct Reshape {
  Shape shape{};
};

/// The delta of one of `op`'s inputs, where no other operation can express it. The first input is the delta of `op`'s
/// output; ops/derivatives.h says what the second is, and which parameters it takes.
template <class Op>
struct Gradient {
  Op op;
  Shape shape{};
};

/// The base of the operations that write parameters and no tensor. Their work is `count` independent items, each of
/// which may read the whole batch. ops/reductions.h has their arithmetic.
struct Reduction {
  int count = 0;
};

/// An item is a channel. Parameters: mean and variance, which it sets, then the rolling ones, which it moves.
struct BatchStatistics : Reduction {
  static constexpr float kRollingRate = 0.01F;
};

/// From the delta of a BatchNorm's output, and its input. An item is a channel. Parameters: the BatchNorm's four;
/// means [2][channels] for Gradient<BatchNorm>, which it sets; the deltas of scale and bias, which it adds to.
struct BatchNormSums : Reduction {
  Activation activation = Activation::linear;
};

/// From the delta of `op`'s output, and its input. An item is a weight. Parameters: the kernel's delta, added to.
template <class Op>
struct WeightGradient : Reduction {
  Op op;
};

/// The gradient of a strided convolution's input has stride² phases, each a convolution of the delta with a few of the
/// taps. This deals the kernel out to them: [phase · channels][filters][window²], with zeros where taps run out.
/// An item is one of those weights. Parameters: the kernel; the phases' kernel, which it sets.
struct PhaseKernels : Reduction {
  int filters = 1;
  int channels = 1;
  int size = 1;
  int stride = 1;

  NG_PORTABLE int window() const { return ceil_div(size, stride); }
};

/// Adds a delta's sums to its parameter. An item is a channel, or with `by_element` one element.
/// With `weighted` it sums the products with the second input, positioned as Add positions it.
struct DeltaSums : Reduction {
  bool by_element = false;
  bool weighted = false;
};

/// One operand's factors in a weighted shortcut. An item is a channel.
/// Parameters: weights [operands][columns], with one column or one for each channel; the factors, which it sets.
struct ShortcutFactors : Reduction {
  enum class Normalization : std::uint8_t { none, relu, softmax };
  Normalization normalization = Normalization::none;
  int operands = 2;
  int columns = 1;
  int operand = 0;
};

/// An item is a column. Parameters: the weights; their delta, added to; the factors' delta, which it clears.
struct ShortcutWeightsGradient : Reduction {
  ShortcutFactors op;
};

/// One step of the optimiser. An item is a value. Parameters: UpdateControls, the values, their delta (which it
/// clears), the velocity, and then Adam's squares and the moving average, each only if it is in use.
struct Update : Reduction {
  float rate_scale = 1;
  float decay = 0;
  float momentum = 0;  ///< B1 for Adam.
  bool adam = false;
  float square_momentum = 0;
  float epsilon = 0;
  float clip = 0;  ///< 0 for none.
  bool averaged = false;
  int first_iteration = 0;  ///< Before it, the delta piles up.
};

/// What changes from one update to the next. Like the Controls, it is stored as a parameter of floats.
struct UpdateControls {
  float iteration = 0;
  float rate = 0;
  float batch = 1;
  float velocity_correction = 1;  ///< Adam's 1 / (1 - B1^t)
  float square_correction = 1;
  /// The average becomes keep·average + (1 - keep)·value.
  float average_keep = 1;
  float adopt_average = 0;  ///< 1 to make it the value.
};

/// What changes from one mini-batch to the next.
struct Controls {
  float seed_low = 0;  ///< 24 bits each.
  float seed_high = 0;
  float region_warm_up = 0;
};

/// What a loss adds up over one image: its cost, and what Darknet's log tells of a detector's head.
struct LossSums {
  enum Kind : std::uint8_t {
    cost,
    assigned,    ///< Pairs of a truth and a slot. The next six are over those.
    iou_losses,  ///< 1 - IoU, or 1 - GIoU for that loss.
    ious,
    rewritten,  ///< `[yolo]`: the slot's box had been pulled before.
    recalled,   ///< `[region]`, like the next three: the IoU is above a half.
    class_scores,
    objectness,
    any_objectness,  ///< Over all slots, like the next two.
    squares,         ///< Of the deltas.
    class_squares,   ///< Of those of objectness and classes, times the former's weight.
  };
  static constexpr int kCount = class_squares + 1;

  float values[kCount] = {};  // NOLINT(modernize-avoid-c-arrays): std::array is for the host
};

/// The base of the operations that turn a layer's input into its delta, in planar float32. ops/losses.h has their
/// arithmetic. Parameters: a table; the Controls; truths [batch][1 + 5·most_truths], each row a count and then class,
/// x, y, width and height of each; and the LossSums of each image, which it sets.
struct Loss {
  int most_truths = 1;
};

enum class Overlap : std::uint8_t { iou, giou, diou, ciou };

/// Its table: the head's, then the mask, all the anchors, and a multiplier for each class.
struct YoloLoss : Loss {
  Head head;
  int all_anchors = 1;
  int truth_limit = 200;
  bool mse = true;
  Overlap box_loss = Overlap::iou;  ///< Unless `mse`.
  Overlap anchor_measure = Overlap::iou;
  float ignore_threshold = 0.5F;
  float truth_threshold = 1;
  float anchor_threshold = 1;
  float box_weight = 0.75F;
  float object_weight = 1;
  float class_weight = 1;  ///< On the true class, times its multiplier.
  float delta_weight = 1;
  float max_delta = 0;
  float label_smoothing = 0;
  bool smooth_objectness = false;
  bool focal = false;
  bool iou_cost = false;  ///< The boxes enter the cost as 1 - IoU, and not as squared deltas.
};

/// Its table is the head's.
struct RegionLoss : Loss {
  Head head;
  int truth_limit = 200;
  float ignore_threshold = 0.5F;
  float box_weight = 1;
  float object_weight = 1;
  float no_object_weight = 1;
  float class_weight = 1;
  bool match_anchors = false;
  bool rescore = false;
  bool focal = false;
};

/// The delta is scale·(truth - input), with the class of the image's first truth. Its table is not used.
struct ClassLoss : Loss {
  bool cross_entropy = true;  ///< Else the cost is the squared error.
  float scale = 1;
  float label_smoothing = 0;
};

}  // namespace nightglass::ops
