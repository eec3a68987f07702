#include "backend/opencl/queue.h"

#include <algorithm>
#include "backend/stored_weights.h"
#include "base/errors.h"
#include "ops/head.h"

namespace nightglass::opencl {
namespace {

constexpr double kSampleEffort = 100;
constexpr double kClassEffort = 50;
constexpr double kOverlapEffort = 30;

/// The hits that one launch may report, and those that come back with its tally.
constexpr int kHitRoom = 16384;
constexpr std::size_t kUsualHits = 256;

/// The scratch memory of one image's search. The counts of the lists come first.
struct SearchSpace {
  int slots = 0;
  int classes = 1;
  std::size_t hit_room = 0;
  std::size_t tally = 0;
  std::size_t boxes = 0;
  std::size_t lists = 0;
  std::size_t bytes = 0;

  explicit SearchSpace(std::span<const DeviceHead> heads) {
    for (const DeviceHead& head : heads) {
      slots += ops::slot_count(head.head, head.input.layout.shape);
      classes = std::max(classes, head.head.classes);
    }
    const std::size_t candidates = static_cast<std::size_t>(slots) * classes;
    hit_room = std::min<std::size_t>(candidates, std::max(kHitRoom, classes));
    tally = classes * sizeof(int);
    boxes = round_up(tally + sizeof(Tally) + hit_room * sizeof(ops::Hit), Buffer::kAlignment);
    lists = boxes + slots * sizeof(CenterBox);
    bytes = lists + candidates * sizeof(Candidate);
  }
};

std::size_t staging_bytes(const Accelerator& accelerator, const Shape& input, Use use) {
  const std::size_t bytes = FramePacker::capacity(input, use);
  const std::size_t most = std::min<std::size_t>(accelerator.traits().bank_bytes, INT32_MAX);
  if (bytes <= most) return bytes;
  fail<MemoryError>("a frame needs {} in one piece, but {} takes at most {}. Use a smaller size, or another device",
                    describe_bytes(bytes), accelerator.id(), describe_bytes(most));
}

}  // namespace

int rounds_in_launch(const Traits& traits, std::int64_t length, int wanted) {
  const double affordable = traits.launch_effort / traits.units / (kOverlapEffort * static_cast<double>(length));
  return static_cast<int>(std::clamp<double>(affordable, 1, wanted));
}

Grid selection_grid(const Accelerator& accelerator, std::int64_t lists, std::int64_t length, int rounds) {
  const int items = accelerator.group_items();
  return {lists, items, kOverlapEffort * rounds * static_cast<double>(length + items)};
}

FrameUpload::FrameUpload(const Accelerator& accelerator, const Shape& input, Use use)
    : accelerator_(accelerator),
      packer_(input, use),
      staging_(accelerator, staging_bytes(accelerator, input, use), CL_MEM_READ_ONLY | CL_MEM_ALLOC_HOST_PTR),
      mapping_(nullptr, {accelerator, static_cast<cl_mem>(staging_.handle())}) {
  if (!accelerator.traits().shares_host_memory) copy_.emplace(accelerator, staging_.size(), CL_MEM_READ_ONLY);
  map();
}

void FrameUpload::Unmapper::operator()(std::byte* bytes) const noexcept {
  gate.call_if_usable(
      [&] { cl().clEnqueueUnmapMemObject(accelerator.transfers(), memory, bytes, 0, nullptr, nullptr); });
  gate.call_if_usable([&] { cl().clFinish(accelerator.transfers()); });
}

void FrameUpload::map() {
  check(accelerator_.id(), "map a frame's memory", [&] {
    cl_int code = CL_SUCCESS;
    mapping_.reset(static_cast<std::byte*>(
        cl().clEnqueueMapBuffer(accelerator_.transfers(), mapping_.get_deleter().memory, CL_TRUE,
                                CL_MAP_WRITE_INVALIDATE_REGION, 0, staging_.size(), 0, nullptr, nullptr, &code)));
    return code;
  });
}

void FrameUpload::start(const Frame& frame) {
  if (!mapping_) map();
  std::byte* const bytes = mapping_.get();
  const DeviceFrame packed =
      packer_.pack(frame, bytes, bytes, [&](std::size_t offset, std::size_t count) { packed_bytes_ = offset + count; });
  const Strides& strides = packed.pixels.strides;
  picture_ = {.first_column_tap = static_cast<int>(packed.columns - packed.rows),
              .first_sample = static_cast<int>(packed.pixels.data - bytes),
              .row_stride = static_cast<int>(strides.row),
              .pixel_stride = static_cast<int>(strides.pixel),
              .channel_stride = static_cast<int>(strides.channel),
              .sample = packed.pixels.sample,
              .white = ops::white_level(packed.pixels.sample),
              .round_to_byte = packed.round_to_byte};
  if (copy_) return;

  constexpr const char* kAction = "hand a frame to the device";
  check(accelerator_.id(), kAction, [&] {
    return cl().clEnqueueUnmapMemObject(accelerator_.transfers(), mapping_.get_deleter().memory, bytes, 0, nullptr,
                                        nullptr);
  });
  static_cast<void>(mapping_.release());  // NOLINT(bugprone-unused-return-value): it is unmapped
  check(accelerator_.id(), kAction, [&] { return cl().clFinish(accelerator_.transfers()); });
}

void FrameUpload::sample(Stream& stream, const ClKernel& compiled, const DeviceTensor& input, int image) {
  const Address frame{copy_ ? &*copy_ : &staging_};
  if (copy_) stream.write(frame, {mapping_.get(), packed_bytes_}, Stream::Wait::no);
  const Shape& shape = input.layout.shape;
  stream.launch(compiled, grid_of(accelerator_, pixels(shape), kSampleEffort * shape.channels),
                {picture_, frame, input, image});
}

std::size_t StreamQueue::detection_bytes(std::span<const DeviceHead> heads) {
  return SearchSpace(heads).bytes;
}

StreamQueue::StreamQueue(const Accelerator& accelerator)
    : sample_frame_(accelerator.find_kernel(Source::sampling, "sample_frame")),
      decode_head_(accelerator.find_kernel(Source::detection, "decode_head")),
      report_winners_(accelerator.find_kernel(Source::detection, "report_winners")),
      report_all_(accelerator.find_kernel(Source::detection, "report_all")),
      stream_(accelerator) {}

void StreamQueue::sample(std::span<Upload* const> uploads, const DeviceTensor& input) {
  int image = 0;
  for (Upload* upload : uploads) static_cast<FrameUpload*>(upload)->sample(stream_, sample_frame_, input, image++);
}

void StreamQueue::detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) {
  int image = 0;
  for (DetectionJob* job : jobs) detect_in_image(plan, image++, *job);
}

void StreamQueue::detect_in_image(const DetectionPlan& plan, int image, DetectionJob& job) {
  const Accelerator& accelerator = stream_.accelerator();
  const SearchSpace space(plan.heads);
  const Address counts = plan.scratch;
  const Address tally = plan.scratch + space.tally;
  const Address boxes = plan.scratch + space.boxes;
  const Address lists = plan.scratch + space.lists;
  const int rounds =
      rounds_in_launch(accelerator.traits(), space.slots, static_cast<int>(space.hit_room) / space.classes);
  const Search search{image, space.slots, rounds, job.threshold, job.nms, plan.distance_power, job.to_image};

  stream_.clear(counts, space.tally + sizeof(Tally));
  int first_slot = 0;
  for (const auto& [head, input, table] : plan.heads) {
    const int slots = ops::slot_count(head, input.layout.shape);
    stream_.launch(decode_head_, grid_of(accelerator, slots, kClassEffort * head.classes),
                   {search, counts, tally, boxes, lists, head, input, table, first_slot, slots});
    first_slot += slots;
  }

  job.hits.clear();
  const Grid grid = selection_grid(accelerator, space.classes, space.slots, rounds);
  for (int first_round = 0;; first_round += rounds) {
    if (job.nms > 0) {
      stream_.launch(report_winners_, grid, {search, counts, tally, boxes, lists});
    } else {
      stream_.launch(report_all_, grid, {search, counts, tally, boxes, lists, first_round});
    }
    if (!collect(tally, space.hit_room, job.hits)) return;
    stream_.clear(tally, sizeof(Tally));
  }
}

bool StreamQueue::collect(Address report, std::size_t room, std::vector<ops::Hit>& hits) {
  struct {
    Tally tally;
    std::array<ops::Hit, kUsualHits> hits;
  } first;
  stream_.read(report, std::as_writable_bytes(std::span(&first, 1))
                           .first(sizeof(Tally) + std::min(room, kUsualHits) * sizeof(ops::Hit)));
  if (first.tally.overflowed != 0) fail_fp16_overflow(stream_.accelerator().id());
  const std::size_t count = first.tally.hits;
  const std::size_t rest = count - std::min(count, kUsualHits);
  hits.insert(hits.end(), first.hits.data(), first.hits.data() + (count - rest));
  hits.resize(hits.size() + rest);
  stream_.read(report + sizeof first, std::as_writable_bytes(std::span(hits).last(rest)));
  return first.tally.unfinished != 0;
}

}  // namespace nightglass::opencl
