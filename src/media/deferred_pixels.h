#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "nightglass/image.h"
#include "ops/coded_picture.h"

namespace nightglass {

/// Set when someone asks for the pixels of a deferred image. Whoever makes such images then knows that the host has to
/// decode the next ones anyway.
using PixelDemand = std::shared_ptr<std::atomic<bool>>;

/// What an Image holds whose decoding is left to a device. Any thread may call it.
class DeferredPixels {
 public:
  /// `decode` gives the upright pixels, and keeps alive whatever `coded` points to.
  static Image image(CodedPicture coded, std::function<Image()> decode, PixelDemand demand);
  /// Null for an ordinary image.
  static DeferredPixels* of(const Image& image) { return image.deferred_.get(); }

  DeferredPixels(CodedPicture coded, std::function<Image()> decode, PixelDemand demand);

  const CodedPicture& coded() const { return coded_; }
  /// Decodes on the host, the first time. Throws InputError.
  const Image& decoded();

  /// For when a device has decoded it.
  void mark_sound() { state_ = State::sound; }
  /// Decodes it, unless it is known to be sound.
  void require_sound();
  bool is_damaged() const { return state_ == State::damaged; }

 private:
  friend class Image;
  enum class State : std::uint8_t { unknown, sound, damaged };

  const CodedPicture coded_;
  const std::function<Image()> decode_;
  const PixelDemand demand_;
  std::atomic<State> state_ = State::unknown;
  std::mutex mutex_;
  std::optional<Image> decoded_;
};

}  // namespace nightglass
