#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace nightglass::video {

/// Keeps a few frames' memory for the next frames, since the page faults of fresh memory take longer than filling it.
/// Any thread may call it. It has no lock, so the child of a fork can free its buffers too.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  using Bytes = std::vector<std::uint8_t>;

  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool() {
    for (const std::atomic<Bytes*>& place : idle_) delete place.load();
  }

  /// With arbitrary contents. It may outlive the pool.
  std::shared_ptr<Bytes> take(std::size_t bytes) {
    Bytes* found = nullptr;
    for (std::size_t i = 0; i < idle_.size() && found == nullptr; ++i) found = idle_[i].exchange(nullptr);
    const auto give_back = [pool = weak_from_this()](Bytes* used) {
      if (const std::shared_ptr<BufferPool> alive = pool.lock()) {
        for (std::size_t i = 0; i < alive->idle_.size() && used != nullptr; ++i) used = alive->idle_[i].exchange(used);
      }
      delete used;
    };
    std::shared_ptr<Bytes> buffer(found != nullptr ? found : new Bytes, give_back);
    if (buffer->size() != bytes) *buffer = Bytes(bytes);
    return buffer;
  }

 private:
  std::array<std::atomic<Bytes*>, 8> idle_{};
};

}  // namespace nightglass::video
