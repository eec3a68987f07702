#include "backend/collage_packer.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/errors.h"

namespace nightglass {
namespace {

/// For each pixel of a collage. It is what a bilinear sample reads.
constexpr std::size_t kPixelsSent = 4;
constexpr std::size_t kPartAlignment = 16;
constexpr int kMostCopiers = 8;

std::size_t area_bytes(const ops::Rectangle& area, int channels) {
  return std::size_t{1} * area.width() * area.height() * channels;
}

/// A projection is monotonic along both axes, so the corners of the area go furthest.
ops::Rectangle part_read_by(const ops::Patch& patch) {
  const Size size = patch.picture.size;
  const auto inside = [](float position, int extent) {
    return static_cast<int>(std::clamp(position, 0.F, static_cast<float>(extent - 1)));
  };
  ops::Rectangle part{size.width, size.height, 0, 0};
  for (const int y : {patch.area.top, patch.area.bottom - 1}) {
    for (const int x : {patch.area.left, patch.area.right - 1}) {
      const ops::Projection::Point point = patch.projection.at(x, y);
      const int column = inside(point.x, size.width);
      const int row = inside(point.y, size.height);
      part = {std::min(part.left, column), std::min(part.top, row), std::max(part.right, column + 2),
              std::max(part.bottom, row + 2)};
    }
  }
  return {part.left, part.top, std::min(part.right, size.width), std::min(part.bottom, size.height)};
}

struct PictureCopy {
  const ops::Picture* picture;
  ops::Rectangle part;
  std::byte* to;

  void operator()() const {
    const std::size_t row_bytes = static_cast<std::size_t>(part.width()) * picture->channels;
    for (int y = 0; y < part.height(); ++y)
      std::memcpy(to + y * row_bytes, picture->at(part.left, part.top + y), row_bytes);
  }
};

}  // namespace

std::size_t CollagePacker::capacity(const CollageRoom& room) {
  const std::size_t patch_bytes =
      ops::Blur::kMostTaps * sizeof(float) + room.sharp_boxes * sizeof(ops::Rectangle) + 3 * kPartAlignment;
  return room.images *
         (sizeof(ops::Collage) + ops::Collage::kMostPatches * patch_bytes + kPixelsSent * elements(room.input));
}

bool CollagePacker::takes(const ops::Collage& collage, const ops::Patch& patch) {
  return patch.picture.on_device ||
         area_bytes(part_read_by(patch), 1) * (collage.mixed ? 2 : 1) <= kPixelsSent * area_bytes(patch.area, 1);
}

CollagePacker::CollagePacker(const CollageRoom& room, int threads)
    : capacity_(capacity(room)), pool_(std::min(threads, kMostCopiers)) {}

std::size_t CollagePacker::pack(std::span<const ops::Collage* const> collages, std::byte* buffer,
                                const std::byte* destination) {
  std::size_t used = 0;
  const auto reserve = [&](std::size_t bytes) {
    const std::size_t end = used + round_up(bytes, kPartAlignment);
    if (end > capacity_) fail<MemoryError>("the pictures of a mini-batch outgrew their {}", describe_bytes(capacity_));
    return std::exchange(used, end);
  };
  const auto send = [&]<class T>(const T*& values, int count) {
    if (count == 0) return;
    const std::size_t offset = reserve(count * sizeof(T));
    std::memcpy(buffer + offset, values, count * sizeof(T));
    values = reinterpret_cast<const T*>(destination + offset);
  };

  std::vector<PictureCopy> copies;
  reserve(collages.size() * sizeof(ops::Collage));
  for (std::size_t i = 0; i < collages.size(); ++i) {
    ops::Collage sent = *collages[i];
    for (int k = 0; k < sent.count; ++k) {
      ops::Patch& patch = sent.patches[k];
      send(patch.blur.weights, patch.blur.taps);
      send(patch.blur.sharp, patch.blur.sharp_count);
      if (patch.picture.on_device) continue;
      const ops::Rectangle part = part_read_by(patch);
      const std::size_t offset = reserve(area_bytes(part, patch.picture.channels));
      copies.push_back({&collages[i]->patches[k].picture, part, buffer + offset});
      patch.picture.bytes = reinterpret_cast<const std::uint8_t*>(destination + offset);
      patch.picture.held = part;
    }
    std::memcpy(buffer + i * sizeof sent, &sent, sizeof sent);
  }
  if (copies.empty()) return used;
  pool_.session([&] {
    pool_.parallel_for(static_cast<int>(copies.size()), [&](int task, ThreadPool::Worker&) { copies[task](); });
  });
  return used;
}

}  // namespace nightglass
