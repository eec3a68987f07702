#include "nightglass/combined_nms.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "backend/nms.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/per_process.h"
#include "base/strings.h"

namespace nightglass {
namespace {

using Extents = std::vector<std::int64_t>;

constexpr const char* kHost = "cpu";

std::string as_list(const Extents& shape) {
  return "[" + join(shape, ", ") + "]";
}

/// Past any memory, and low enough that no product of extents overflows, in elements or in bytes of workspace.
void require_addressable(const char* name, const Extents& shape) {
  constexpr double kMostElements = 0x1p52;
  double elements = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<ArgumentError>("combined NMS: {} has shape {}, with a negative extent", name, as_list(shape));
    elements *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  }
  if (elements > kMostElements) {
    fail<ArgumentError>("combined NMS: {} has shape {}, which no memory holds", name, as_list(shape));
  }
}

void check_shapes(const Extents& boxes, const Extents& scores) {
  if (boxes.size() != 4 || boxes[3] != ops::kBoxCoordinates) {
    fail<ArgumentError>("combined NMS: boxes has shape {}; expected [batch, boxes, 1 or classes, 4]", as_list(boxes));
  }
  if (scores.size() != 3) {
    fail<ArgumentError>("combined NMS: scores has shape {}; expected [batch, boxes, classes]", as_list(scores));
  }
  require_addressable("boxes", boxes);
  require_addressable("scores", scores);
  if (boxes[0] != scores[0] || boxes[1] != scores[1]) {
    fail<ArgumentError>("combined NMS: boxes has shape {} and scores {}; their first two extents must be the same",
                        as_list(boxes), as_list(scores));
  }
  if (boxes[2] != 1 && boxes[2] != scores[2]) {
    fail<ArgumentError>("combined NMS: boxes has shape {}; its third extent must be 1, or {} for a box in each class",
                        as_list(boxes), scores[2]);
  }
}

void check_options(const CombinedNmsOptions& options) {
  if (options.max_output_size_per_class < 1) {
    fail<ArgumentError>("combined NMS: max_output_size_per_class is {}; expected 1 or more",
                        options.max_output_size_per_class);
  }
  if (options.max_total_size < 1) {
    fail<ArgumentError>("combined NMS: max_total_size is {}; expected 1 or more", options.max_total_size);
  }
  if (!(options.iou_threshold >= 0 && options.iou_threshold <= 1)) {
    fail<ArgumentError>("combined NMS: iou_threshold is {}; expected 0 to 1", options.iou_threshold);
  }
  if (options.threads < 0 || options.threads > limits::kThreads) {
    fail<ArgumentError>("combined NMS: threads is {}; expected 1 to {}, or 0 for all", options.threads,
                        limits::kThreads);
  }
}

/// All but the outputs.
ops::NmsJob make_job(const TensorView& boxes, const TensorView& scores, const CombinedNmsOptions& options) {
  check_shapes(boxes.shape, scores.shape);
  check_options(options);
  const std::int64_t box_count = scores.shape[1];
  const std::int64_t classes = scores.shape[2];
  const std::int64_t per_class = options.max_output_size_per_class;
  std::int64_t rows = options.max_total_size;
  if (options.pad_per_class) rows = std::min(rows, per_class * std::min(classes, rows));
  require_addressable("the result", {scores.shape[0], rows, ops::kBoxCoordinates});
  return {.images = scores.shape[0],
          .boxes = box_count,
          .classes = box_count > 0 ? classes : 0,  // no work or memory for classes that have no scores
          .variants = boxes.shape[2],
          .rows = static_cast<int>(rows),
          .class_limit = static_cast<int>(std::min({per_class, box_count, rows})),
          .iou_threshold = options.iou_threshold,
          .score_threshold = options.score_threshold,
          .clip = options.clip_boxes,
          .coordinates = boxes.data,
          .scores = scores.data,
          .out = {}};
}

/// Opening a device takes far longer than a call, so each stays open.
const NmsRunner& runner_on(const std::string& device) {
  struct Entry {
    std::shared_ptr<const Device> device;
    std::unique_ptr<NmsRunner> runner;
  };
  auto& [mutex, entries] = process_singleton<std::pair<std::mutex, std::map<std::string, Entry>>>();
  if (const std::lock_guard lock(mutex); entries.contains(device)) return *entries.at(device).runner;
  // Outside the lock, so that a GPU's slow start holds up no caller of another device.
  Entry entry{open_device(device, "fp32", 1), nullptr};
  entry.runner = entry.device->make_nms_runner();
  const std::lock_guard lock(mutex);
  return *entries.try_emplace(device, std::move(entry)).first->second.runner;
}

/// On a GPU, a stray address would end every other caller's work too.
template <class Data>
void require_held(const NmsRunner& holder, const NmsArray<Data>& array) {
  if (array.bytes == 0) return;
  const auto* first = static_cast<const std::byte*>(array.data);
  if (first == nullptr) fail<ArgumentError>("combined NMS: the address of {} is null", array.name);
  if (reinterpret_cast<std::uintptr_t>(first) % alignof(float) != 0) {
    fail<ArgumentError>("combined NMS: the address of {} is not a multiple of {}", array.name, alignof(float));
  }
  if (!holder.holds(first) || !holder.holds(first + array.bytes - 1)) {
    fail<ArgumentError>(
        "combined NMS: the {} bytes of {} are not in the memory of {}. Put the inputs and outputs on one device, and "
        "name that device",
        array.bytes, array.name, holder.memory());
  }
}

}  // namespace

std::int64_t combined_nms_rows(const TensorView& boxes, const TensorView& scores, const CombinedNmsOptions& options) {
  return at_boundary([&] { return make_job(boxes, scores, options).rows; });
}

CombinedNmsResult combined_nms(const TensorView& boxes, const TensorView& scores, const CombinedNmsOptions& options) {
  return at_boundary([&] {
    ops::NmsJob job = make_job(boxes, scores, options);
    for (const auto& input : inputs_of(job)) require_held(runner_on(kHost), input);
    const std::string device = options.device.empty() ? kHost : options.device;
    const NmsRunner& runner = runner_on(device);

    const std::int64_t rows = job.images * job.rows;
    CombinedNmsResult result{
        .boxes = {{job.images, job.rows, ops::kBoxCoordinates}, std::vector<float>(rows * ops::kBoxCoordinates)},
        .scores = {{job.images, job.rows}, std::vector<float>(rows)},
        .classes = {{job.images, job.rows}, std::vector<float>(rows)},
        .valid = std::vector<std::int32_t>(job.images)};
    job.out = {result.boxes.values.data(), result.scores.values.data(), result.classes.values.data(),
               result.valid.data()};
    runner.run_from_host(job, options.threads);
    return result;
  });
}

void combined_nms(const TensorView& boxes, const TensorView& scores, const CombinedNmsOptions& options,
                  const CombinedNmsOutputs& outputs, const DeviceStream& where) {
  at_boundary([&] {
    ops::NmsJob job = make_job(boxes, scores, options);
    job.out = outputs;
    const NmsRunner& holder = runner_on(where.device);
    for (const auto& input : inputs_of(job)) require_held(holder, input);
    for (const auto& output : outputs_of(job)) require_held(holder, output);

    const NmsRunner& runner = options.device.empty() ? holder : runner_on(options.device);
    if (runner.memory() == holder.memory()) return runner.run(job, options.threads, where.stream);
    if (holder.memory() == HostNmsRunner::kMemory) return runner.run_from_host(job, options.threads);
    std::vector<float> on_host(array_bytes(job) / sizeof(float));
    run_elsewhere(
        job, on_host.data(),
        [&](void* to, const void* from, std::size_t bytes) { holder.copy(to, from, bytes, where.stream); },
        [&](const ops::NmsJob& moved) { runner.run_from_host(moved, options.threads); });
  });
}

}  // namespace nightglass
