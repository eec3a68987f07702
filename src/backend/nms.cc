#include "backend/nms.h"

#include <cstring>
#include <utility>

#include "base/os.h"

namespace nightglass {
namespace {

/// Floats and counts alike.
std::size_t bytes_of(std::int64_t elements) {
  return static_cast<std::size_t>(elements) * sizeof(float);
}

}  // namespace

bool HostNmsRunner::holds(const void* address) const {
  return os::is_readable(address);
}

void HostNmsRunner::copy(void* to, const void* from, std::size_t bytes, void* /*stream*/) const {
  std::memcpy(to, from, bytes);
}

std::array<NmsArray<const void>, 2> inputs_of(const ops::NmsJob& job) {
  const std::int64_t boxes = job.images * job.boxes;
  return {{{"boxes", job.coordinates, bytes_of(boxes * job.variants * ops::kBoxCoordinates)},
           {"scores", job.scores, bytes_of(boxes * job.classes)}}};
}

std::array<NmsArray<void>, 4> outputs_of(const ops::NmsJob& job) {
  const std::int64_t rows = job.images * job.rows;
  return {{{"the output boxes", job.out.boxes, bytes_of(rows * ops::kBoxCoordinates)},
           {"the output scores", job.out.scores, bytes_of(rows)},
           {"the output classes", job.out.classes, bytes_of(rows)},
           {"the valid counts", job.out.valid, bytes_of(job.images)}}};
}

std::size_t array_bytes(const ops::NmsJob& job) {
  std::size_t bytes = 0;
  for (const auto& input : inputs_of(job)) bytes += input.bytes;
  for (const auto& output : outputs_of(job)) bytes += output.bytes;
  return bytes;
}

void run_elsewhere(const ops::NmsJob& job, void* room, FunctionRef<void(void*, const void*, std::size_t)> carry,
                   FunctionRef<void(const ops::NmsJob&)> run) {
  auto* next = static_cast<std::byte*>(room);
  const auto place = [&](const auto& array) -> void* { return std::exchange(next, next + array.bytes); };
  const auto bring = [&](const NmsArray<const void>& input) {
    void* copy = place(input);
    if (input.bytes > 0) carry(copy, input.data, input.bytes);
    return static_cast<const float*>(copy);
  };
  const auto [coordinates, scores] = inputs_of(job);
  const auto outputs = outputs_of(job);
  ops::NmsJob moved = job;
  moved.coordinates = bring(coordinates);
  moved.scores = bring(scores);
  moved.out = {static_cast<float*>(place(outputs[0])), static_cast<float*>(place(outputs[1])),
               static_cast<float*>(place(outputs[2])), static_cast<std::int32_t*>(place(outputs[3]))};
  run(moved);
  const auto results = outputs_of(moved);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].bytes > 0) carry(outputs[i].data, results[i].data, outputs[i].bytes);
  }
}

}  // namespace nightglass
