#pragma once

#include <cstddef>
#include <span>

#include "backend/backend.h"
#include "base/thread_pool.h"
#include "ops/collage.h"

namespace nightglass {

/// Lays out a mini-batch of collages for a device that paints them: the collages first, and then all that they point
/// to. Of a picture on the host it takes the part that its patch reads.
class CollagePacker {
 public:
  /// The bytes that `pack` may need.
  static std::size_t capacity(const CollageRoom& room);
  /// Whether a patch has room. If not, its picture shrinks so much that the host had better paint it.
  static bool takes(const ops::Collage& collage, const ops::Patch& patch);

  CollagePacker(const CollageRoom& room, int threads);

  /// Fills `buffer`, which will be copied to `destination`, and returns how many bytes that is.
  std::size_t pack(std::span<const ops::Collage* const> collages, std::byte* buffer, const std::byte* destination);

 private:
  std::size_t capacity_;
  ThreadPool pool_;
};

}  // namespace nightglass
