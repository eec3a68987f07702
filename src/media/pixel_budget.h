#pragma once

#include <cstddef>

namespace nightglass {

/// A share of the process's budget for pictures under way, which keeps their memory from growing with the threads.
/// Leases are served in their order, and one that is larger than the whole budget runs alone.
class PixelLease {
 public:
  /// Each has a budget of its own. So whoever holds the first and waits for the second cannot block its holders.
  enum class Kind { encoded, decoded };

  explicit PixelLease(Kind kind = Kind::decoded) : kind_(kind) {}
  PixelLease(const PixelLease&) = delete;
  PixelLease& operator=(const PixelLease&) = delete;
  ~PixelLease();

  /// Waits until there is room. It is called at most once.
  void reserve(std::size_t bytes);

 private:
  Kind kind_;
  std::size_t bytes_ = 0;
};

}  // namespace nightglass
