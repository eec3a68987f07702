#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/thread_pool.h"

namespace nightglass {

/// A frame and its taps in a device's memory.
struct DeviceFrame {
  ops::Pixels pixels;
  const ops::Tap* rows = nullptr;
  const ops::Tap* columns = nullptr;
  bool round_to_byte = false;
};

/// Copies the part of a frame that its taps touch into a buffer of a fixed size, however large the frame is.
/// It takes whole rows if they fit, and otherwise gathers the columns too.
class FramePacker {
 public:
  /// The buffer that any frame fits: two rows and two columns of floats for each tap, and the taps.
  /// Training's frames come at the input's size, so a tap has one of each.
  static std::size_t capacity(const Shape& input, Use use = Use::inference);

  explicit FramePacker(const Shape& input, Use use = Use::inference, int threads = 1);

  /// Fills `buffer`, which is aligned to 16 bytes, and calls `send(offset, bytes)` for each piece that is ready.
  /// The result describes a copy of the buffer at `destination`.
  DeviceFrame pack(const Frame& frame, std::byte* buffer, const std::byte* destination,
                   FunctionRef<void(std::size_t, std::size_t)> send);

 private:
  Shape input_;
  std::size_t pixel_room_;
  ThreadPool pool_;  // one core reads a large frame more slowly than a GPU does
  // Where each packed row and column comes from. Kept, so that packing allocates nothing.
  std::vector<int> rows_;
  std::vector<int> columns_;
};

}  // namespace nightglass
