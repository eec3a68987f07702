#include "backend/cuda/collage_upload.h"

#include <algorithm>

#include "backend/collage_packer.h"
#include "backend/cuda/kernels/collages.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/tensors.h"

namespace nightglass::cuda {
namespace {

/// Packs into page-locked memory, and sends that on a stream of its own.
class StagedCollages final : public CollageUpload {
 public:
  StagedCollages(const Gpu& gpu, const CollageRoom& room, int threads)
      : packer_(room, threads),
        staging_(allocate_on_host(gpu, CollagePacker::capacity(room))),
        memory_(allocate_on_device(gpu, CollagePacker::capacity(room))),
        arrived_(make_event(gpu, cudaEventDisableTiming)),
        stream_(gpu) {}

  void start(std::span<const ops::Collage* const> collages) override {
    const Gpu::Scope scope(stream_.gpu());
    stream_.finish();  // The last copy may still read the staging buffer.
    const std::size_t bytes =
        packer_.pack(collages, static_cast<std::byte*>(staging_.get()), static_cast<std::byte*>(memory_.get()));
    stream_.copy(memory_.get(), staging_.get(), bytes, cudaMemcpyHostToDevice);
    stream_.signal(arrived_);
    job_ = {static_cast<const ops::Collage*>(memory_.get()), static_cast<int>(collages.size())};
    for (const ops::Collage* collage : collages) {
      for (const ops::Patch& patch : collage->patches) job_.most_taps = std::max(job_.most_taps, patch.blur.taps);
    }
  }

  void paint(Queue& queue, const DeviceTensor& input) override {
    job_.type = input.layout.type;
    job_.input = view_of(input);
    stream_of(queue).await(arrived_);
    launch_painting(stream_of(queue), job_);
  }

 private:
  CollagePacker packer_;
  PaintJob job_;
  HostMemory staging_;
  DeviceMemory memory_;
  Event arrived_;
  Stream stream_;
};

}  // namespace

std::unique_ptr<CollageUpload> make_collage_upload(const Gpu& gpu, const CollageRoom& room, int threads) {
  return std::make_unique<StagedCollages>(gpu, room, threads);
}

}  // namespace nightglass::cuda
