#include "backend/opencl/select.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/nms.h"
#include "backend/opencl/queue.h"
#include "base/errors.h"
#include "passes/memory_plan.h"

namespace nightglass::opencl {
namespace {

/// As many images go at once as fit this, or one. Between calls, so many workspaces of up to this size are kept.
constexpr std::size_t kUsualBytes = 64 << 20;
constexpr std::size_t kKeptWorkspaces = 4;

/// Those from `counts` on start as zeros.
enum Array : std::uint8_t {
  coordinates,
  scores,
  lists,
  kept,
  counts,
  out_boxes,
  out_scores,
  out_classes,
  valid,
  unfinished
};
using Sizes = std::array<std::size_t, unfinished + 1>;

Sizes array_sizes(ops::NmsJob job, std::int64_t images) {
  job.images = images;
  const auto in = inputs_of(job);
  const auto out = outputs_of(job);
  const auto list_count = static_cast<std::size_t>(images * job.classes);
  return {in[0].bytes,
          in[1].bytes,
          list_count * job.boxes * sizeof(Candidate),
          list_count * job.class_limit * sizeof(Candidate),
          list_count * sizeof(int),
          out[0].bytes,
          out[1].bytes,
          out[2].bytes,
          out[3].bytes,
          sizeof(int)};
}

/// Where the arrays lie, one after another and each within a bank.
struct Placement {
  Sizes offsets{};
  std::size_t bytes = 0;

  Placement(const Sizes& sizes, std::size_t bank_bytes) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      offsets[i] = passes::within_one_bank(bytes, sizes[i], bank_bytes);
      bytes = round_up(offsets[i] + sizes[i], Buffer::kAlignment);
    }
  }
};

struct Workspace {
  Workspace(const Accelerator& accelerator, std::size_t bytes) : memory(accelerator, bytes), stream(accelerator) {}

  BankedBuffer memory;
  Stream stream;  // after the memory, so that its work ends first
};

/// OpenCL has no arrays that callers could hand over, so they are always in the host's memory.
class OpenClNmsRunner final : public HostNmsRunner {
 public:
  explicit OpenClNmsRunner(const Accelerator& accelerator)
      : accelerator_(accelerator),
        select_boxes_(accelerator.find_kernel(Source::combined_nms, "select_boxes")),
        write_rows_(accelerator.find_kernel(Source::combined_nms, "write_rows")) {}

  void run_from_host(const ops::NmsJob& job, int /*threads*/) const override {
    gate.require_same_process(accelerator_.id());
    if (job.images == 0) return;
    const std::int64_t images = images_at_once(job);
    const Placement placement(array_sizes(job, images), accelerator_.traits().bank_bytes);
    std::unique_ptr<Workspace> workspace = lease(placement.bytes);
    for (std::int64_t first = 0; first < job.images; first += images) {
      run_part(job, first, std::min(images, job.images - first), placement, *workspace);
    }
    const std::lock_guard lock(mutex_);
    if (workspace->memory.size() <= kUsualBytes && idle_.size() < kKeptWorkspaces)
      idle_.push_back(std::move(workspace));
  }

 private:
  std::int64_t images_at_once(const ops::NmsJob& job) const {
    const Sizes one = array_sizes(job, 1);
    const std::size_t bank_bytes = accelerator_.traits().bank_bytes;
    if (std::ranges::max(one) > bank_bytes) {
      fail<MemoryError>(
          "combined NMS needs {} in one piece for an image, but {} allocates at most {} at once. Use the device cpu",
          describe_bytes(std::ranges::max(one)), accelerator_.id(), describe_bytes(bank_bytes));
    }
    const std::size_t fitting = std::min(kUsualBytes, bank_bytes) / std::reduce(one.begin(), one.end());
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(fitting), 1, job.images);
  }

  std::unique_ptr<Workspace> lease(std::size_t bytes) const {
    std::unique_ptr<Workspace> workspace;
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      workspace = std::move(idle_.back());
      idle_.pop_back();
    }
    if (workspace && workspace->memory.size() >= bytes) return workspace;
    workspace.reset();
    return std::make_unique<Workspace>(accelerator_, bytes);
  }

  void run_part(const ops::NmsJob& job, std::int64_t first, std::int64_t images, const Placement& placement,
                Workspace& workspace) const {
    Stream& stream = workspace.stream;
    const auto at = [&](int array) { return Address{&workspace.memory, placement.offsets[array]}; };
    const Sizes before = array_sizes(job, first);
    const Sizes sizes = array_sizes(job, images);
    const NmsTask task{static_cast<int>(images),
                       static_cast<int>(job.boxes),
                       static_cast<int>(job.classes),
                       static_cast<int>(job.variants),
                       job.rows,
                       job.class_limit,
                       job.iou_threshold,
                       job.score_threshold,
                       job.clip};

    for (int array = coordinates; const auto& input : inputs_of(job)) {
      stream.write(at(array), {static_cast<const std::byte*>(input.data) + before[array], sizes[array]});
      ++array;
    }
    stream.clear(at(counts), placement.bytes - placement.offsets[counts]);

    const std::int64_t list_count = job.class_limit > 0 ? images * job.classes : 0;
    for (int round = 0; list_count > 0;) {
      const int rounds = rounds_in_launch(accelerator_.traits(), job.boxes, job.class_limit - round);
      stream.launch(
          select_boxes_, selection_grid(accelerator_, list_count, job.boxes, rounds),
          {task, round, rounds, at(coordinates), at(scores), at(lists), at(kept), at(counts), at(unfinished)});
      round += rounds;
      int has_more = 0;
      if (round < job.class_limit) stream.read(at(unfinished), std::as_writable_bytes(std::span(&has_more, 1)));
      if (has_more == 0) break;
      stream.clear(at(unfinished), sizes[unfinished]);
    }
    constexpr double kSearchEffort = 50;
    stream.launch(
        write_rows_, grid_of(accelerator_, list_count * job.class_limit, kSearchEffort * (task.classes + 1)),
        {task, at(coordinates), at(kept), at(counts), at(out_boxes), at(out_scores), at(out_classes), at(valid)});

    for (int array = out_boxes; const auto& output : outputs_of(job)) {
      stream.read(at(array), {static_cast<std::byte*>(output.data) + before[array], sizes[array]});
      ++array;
    }
  }

  const Accelerator& accelerator_;
  const ClKernel& select_boxes_;
  const ClKernel& write_rows_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace

std::unique_ptr<NmsRunner> make_nms_runner(const Accelerator& accelerator) {
  return std::make_unique<OpenClNmsRunner>(accelerator);
}

}  // namespace nightglass::opencl
