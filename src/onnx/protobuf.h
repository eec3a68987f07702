#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <utility>

namespace nightglass::onnx {

static_assert(std::endian::native == std::endian::little, "numbers are written as they lie in memory");

template <class T>
std::string raw_bytes(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// A message in the wire format of Protocol Buffers. Fields may come in any order, and a list is its field repeated.
///
/// It is kept in pieces, so that weights are not copied for each message that they are nested in.
class Message {
 public:
  /// Readers count bytes in an int.
  static constexpr std::size_t kMostBytes = INT32_MAX;

  Message& integer(int field, std::int64_t value) {
    return append(key(field, kVarint) + varint(static_cast<std::uint64_t>(value)));
  }

  Message& real(int field, float value) { return append(key(field, kFixed32) + raw_bytes<float>({&value, 1})); }

  Message& bytes(int field, std::string value) {
    return append(key(field, kSized) + varint(value.size())).append(std::move(value));
  }

  /// Empties `inner`.
  Message& nest(int field, Message& inner) {
    append(key(field, kSized) + varint(inner.size_));
    size_ += std::exchange(inner.size_, 0);
    pieces_.splice(pieces_.end(), inner.pieces_);
    return *this;
  }

  std::size_t size() const { return size_; }

  std::string join() && {
    std::string whole;
    whole.reserve(size_);
    for (; !pieces_.empty(); pieces_.pop_front()) whole += pieces_.front();
    return whole;
  }

 private:
  enum WireType : std::uint8_t { kVarint = 0, kSized = 2, kFixed32 = 5 };

  static std::string key(int field, WireType type) { return varint(field << 3 | type); }

  static std::string varint(std::uint64_t value) {
    std::string digits;
    for (; value >= 0x80; value >>= 7) digits += static_cast<char>(value | 0x80);
    return digits += static_cast<char>(value);
  }

  Message& append(std::string piece) {
    size_ += piece.size();
    pieces_.push_back(std::move(piece));
    return *this;
  }

  std::list<std::string> pieces_;
  std::size_t size_ = 0;
};

}  // namespace nightglass::onnx
