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

/// Lists the rows or columns that `taps` touch, in ascending order, and writes taps that refer to that list.
void renumber(std::span<const ops::Tap> taps, std::vector<int>& sources, ops::Tap* renumbered);

/// Copies the part of a frame that its taps touch into a buffer of a fixed size, however large the frame is.
/// It takes whole rows, unless leaving out columns saves much or the rows do not fit.
class FramePacker {
 public:
  /// The buffer that any frame fits: two rows and two columns of floats for each tap, and the taps.
  /// Training's frames come at the input's size, so a tap has one of each.
  static std::size_t capacity(const Shape& input, Use use = Use::inference);

  explicit FramePacker(const Shape& input, Use use = Use::inference, int threads = 1);

  /// Whether the frame's caller has so many others beside it that they need the cores.
  bool is_crowded(const Frame& frame) const { return frame.callers > 1 && 2 * frame.callers > threads_; }

  /// Fills `buffer`, which is aligned to 16 bytes, and calls `send(offset, bytes)` for each piece that is ready.
  /// The result describes a copy of the buffer at `destination`.
  DeviceFrame pack(const Frame& frame, std::byte* buffer, const std::byte* destination,
                   FunctionRef<void(std::size_t, std::size_t)> send);

 private:
  /// Copies the listed columns of a row of interleaved pixels, eight bytes at a time.
  class ColumnCopier {
   public:
    /// A pixel has `bytes`, and the next starts `stride` later, both in the row and in its copy.
    void plan(std::span<const int> columns, int width, int bytes, int stride);
    /// It may write kWordBytes past the end.
    void operator()(const std::byte* row, std::byte* to) const;

    static constexpr int kWordBytes = 8;

   private:
    struct Move {
      int from;
      int to;
    };
    std::vector<Move> words_;
    std::vector<Move> bytes_;  // at the row's end, which a word would pass
  };

  bool picks_columns(const Frame& frame, std::ptrdiff_t picked_bytes, std::ptrdiff_t row_bytes) const;

  Shape input_;
  std::size_t pixel_room_;
  int threads_;
  ThreadPool pool_;  // one core reads a large frame more slowly than a GPU does
  // Where each packed row and column comes from. Kept, so that packing allocates nothing.
  std::vector<int> rows_;
  std::vector<int> columns_;
  ColumnCopier copy_columns_;
};

}  // namespace nightglass
