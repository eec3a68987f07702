#pragma once

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/view.h"
#include "backend/group_role.h"
#include "ops/training.h"

// Tuned kernels for the layers that are bound by memory. A thread takes a block of channels at a time. Pooling,
// upsampling and copying take bytes too, and work on their levels.
namespace nightglass::cuda {

struct LayerTensors {
  ElementType type = ElementType::float32;
  int batch = 1;
  View input;
  View other;  ///< The second input, if there is one.
  View output;
  /// A depthwise convolution's: [tap][channel] and [channel], both padded to whole blocks. A dropout's Controls.
  const float* weights = nullptr;
  const float* bias = nullptr;
  void* scratch = nullptr;
  GroupRole role = GroupRole::alone;
  View addend{};  ///< If it has data, the layers of training add it to their output.
};

/// Depthwise, with one filter for each channel and no pooling.
void launch_layer(const Stream& stream, const ops::Convolution& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Activate& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Pool& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::GlobalAverage& op, const LayerTensors& tensors);
/// Unweighted, of two tensors with one shape.
void launch_layer(const Stream& stream, const ops::Add& op, const LayerTensors& tensors);
/// With a factor for each channel.
void launch_layer(const Stream& stream, const ops::Multiply& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Upsample& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Downsample& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Copy& op, const LayerTensors& tensors);

// Training, which has no fp16.

void launch_layer(const Stream& stream, const ops::Dropout& op, const LayerTensors& tensors);
void launch_layer(const Stream& stream, const ops::Gradient<ops::Activate>& op, const LayerTensors& tensors);
/// If it `keeps_winners`, the scratch has room for the delta, with its channels padded to whole blocks.
void launch_layer(const Stream& stream, const ops::Gradient<ops::Pool>& op, const LayerTensors& tensors);
/// From the start of a block.
void launch_layer(const Stream& stream, const ops::Embed& op, const LayerTensors& tensors);
/// Of whole blocks.
void launch_layer(const Stream& stream, const ops::Interleave& op, const LayerTensors& tensors);

/// Where windows overlap, each one's largest value is found only once. bf16 can count up to 16x16 places.
inline bool keeps_winners(const ops::Pool& op) {
  return op.kind == ops::Pool::Kind::max && op.size > lesser(op.stride.width, op.stride.height) && op.size <= 16;
}

/// Writes planar floats to `tensors.output.data`: through a `[yolo]` or `[Gaussian_yolo]` head, or as they are if
/// `head` is null.
void launch_output(const Stream& stream, const ops::Head* head, const LayerTensors& tensors);

}  // namespace nightglass::cuda
