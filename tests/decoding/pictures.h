#pragma once

#include <random>
#include <span>
#include <vector>

#include "media/deferred_pixels.h"
#include "media/frame.h"
#include "nightglass/model_info.h"

namespace nightglass::test {

using JpegFile = std::vector<std::byte>;

struct JpegKind {
  Size size{100, 75};
  Size luma{2, 2};  ///< Its sampling factors.
  int components = 3;
  int quality = 85;
  int restart_interval = 0;
  bool own_codes = false;
  bool progressive = false;
  int orientation = 1;
};

int between(std::mt19937& random, int low, int high);

/// Patches of noise, ramps and flat colour.
JpegFile make_jpeg(const JpegKind& kind, std::mt19937& random);
/// One of those that a device decodes.
JpegKind random_kind(std::mt19937& random, int longest_side);
/// With a few bytes changed, mostly in the Huffman stream.
JpegFile damaged(JpegFile file, std::mt19937& random);

/// As a pipeline reads it for a model on a GPU.
Image read_deferred(std::span<const std::byte> file);
/// A random frame of video, with the conversion written out in its `decode`.
Image random_yuv(std::mt19937& random);

/// The frame of a deferred image, for a device to decode.
Frame coded_frame(const Image& image, const Shape& input, Fit fit, Resize resize);

}  // namespace nightglass::test
