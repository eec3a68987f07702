#pragma once

#include <string>

#include "ops/box.h"
#include "ops/operations.h"

// The structs that kernels take besides the operations of src/ops. Kernels see them byte for byte as they are here.
namespace nightglass::opencl {

/// These structs and the operations, with their enums and constants, in OpenCL C.
const std::string& declarations();

/// Inner tensors are channels-last, padded to a multiple of this many channels.
inline constexpr int kQuad = 4;
/// The filters whose weights lie together.
inline constexpr int kPanel = 16;

/// The rows and columns of a window that kernels/mma.cl keeps in one word of bits.
inline constexpr int kLargestMmaWindow = 15;

/// A Layout within a bank. Offset and strides count elements.
struct View {
  Shape shape;
  int padding = 0;
  int offset = 0;
  int image_stride = 0;
  int channel_stride = 0;
  int pixel_stride = 0;
  bool is_half = false;
  bool reads_quads = false;
  bool writes_quads = false;
};

/// A term of a convolution: a channel in a row and a column of the window.
struct Cursor {
  int c = 0;
  int i = 0;
  int j = 0;
};

/// The GEMM of each of a convolution's groups. See kernels/gemm.cl.
struct Gemm {
  ops::Convolution op;
  Size output;       ///< Before any pooling.
  int channels = 0;  ///< Of a group, in whole quads.
  int rows = 0;
  int columns = 0;
  int terms = 0;
  int slice_terms = 0;
  Cursor stage{};  ///< From one stage of a convolution to the next.
};

/// A packed frame. Its row taps come first. Distances are in bytes.
struct Picture {
  int first_column_tap = 0;
  int first_sample = 0;
  int row_stride = 0;
  int pixel_stride = 0;
  int channel_stride = 0;
  Sample sample = Sample::uint8;
  float white = 1;
  bool round_to_byte = false;
};

/// An entry in a class's list.
struct Candidate {
  float score = 0;
  int index = 0;
};

/// The most images of a search. Their queries are one argument, and a kernel's may have 1 KiB in all.
inline constexpr int kMostSearched = 16;

/// Detection in some images of a batch.
struct Search {
  int first_image = 0;
  int images = 0;
  int slots = 0;  ///< Of all heads.
  int classes = 0;
  int rounds = 0;
  float distance_power = 0;
};

/// What one image's caller asks for.
struct Query {
  float threshold = 0;
  float nms = 0;
  ops::BoxMapping to_image;
};

/// What one launch of a search reports.
struct Tally {
  int hits = 0;
  int unfinished = 0;
  int overflowed = 0;
};

/// The part of an ops::NmsJob that is on the device at once.
struct NmsTask {
  int images = 0;
  int boxes = 0;
  int classes = 0;
  int variants = 0;
  int rows = 0;
  int class_limit = 0;
  float iou_threshold = 0;
  float score_threshold = 0;
  bool clip = false;
};

}  // namespace nightglass::opencl
