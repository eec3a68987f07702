#include "backend/cuda/select.h"

#include <cstdint>

#include "backend/cuda/handles.h"
#include "backend/cuda/kernels/nms.h"
#include "backend/nms.h"
#include "base/errors.h"

namespace nightglass::cuda {
namespace {

/// The pool keeps this much between calls. The rest goes back to the driver when the process next waits for the GPU.
constexpr std::uint64_t kKeptBytes = 128 << 20;

using Pool = Owned<CUmemPoolHandle_st, cudaMemPoolDestroy>;

/// Not the GPU's default pool, whose settings belong to the application. Null on a card that has no pools.
Pool make_pool(const Gpu& gpu) {
  if (!gpu.card().memory_pools) return {};
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = gpu.index();
  cudaMemPool_t handle = nullptr;
  gpu.check("create a memory pool", [&] { return cudaMemPoolCreate(&handle, &properties); });
  Pool pool(handle, {&gpu});
  const auto set = [&](cudaMemPoolAttr attribute, auto value) {
    gpu.check("set up a memory pool", [&] { return cudaMemPoolSetAttribute(handle, attribute, &value); });
  };
  set(cudaMemPoolAttrReleaseThreshold, kKeptBytes);
  // Or one caller's stream could be made to wait for another's, to reuse its memory.
  set(cudaMemPoolReuseAllowInternalDependencies, 0);
  return pool;
}

/// Memory for the work that is put on a stream while this lives. It returns to the pool when that work is done.
/// Without a pool, the destructor waits for that.
class Lease {
 public:
  Lease(const Pool& pool, const Stream& stream, std::size_t bytes) : stream_(stream) {
    if (bytes == 0) return;
    if (!pool) {
      own_ = allocate_on_device(stream.gpu(), bytes);
      return;
    }
    stream.gpu().check(fmt::format("allocate {} for combined NMS", describe_bytes(bytes)).c_str(),
                       [&] { return cudaMallocFromPoolAsync(&memory_, bytes, pool.get(), stream.handle()); });
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (own_) stream_.gpu().release([this] { return cudaStreamSynchronize(stream_.handle()); });
    if (memory_ != nullptr) stream_.gpu().release([this] { return cudaFreeAsync(memory_, stream_.handle()); });
  }

  void* get() const { return own_ ? own_.get() : memory_; }

 private:
  const Stream& stream_;
  void* memory_ = nullptr;
  DeviceMemory own_;
};

class CudaNmsRunner final : public NmsRunner {
 public:
  explicit CudaNmsRunner(const Gpu& gpu) : gpu_(gpu), pool_(make_pool(gpu)) {}

  std::string_view memory() const override { return gpu_.id(); }

  bool holds(const void* address) const override { return gpu_.holds(address); }

  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override {
    const Stream callers(gpu_, static_cast<cudaStream_t>(stream));
    carry(callers, to, from, bytes);
    callers.finish();
  }

  void run(const ops::NmsJob& job, int /*threads*/, void* stream) const override {
    const Gpu::Scope scope(gpu_);
    enqueue(Stream(gpu_, static_cast<cudaStream_t>(stream)), job);
  }

  void run_from_host(const ops::NmsJob& job, int /*threads*/) const override {
    const Gpu::Scope scope(gpu_);
    const Stream stream(gpu_);
    const Lease room(pool_, stream, array_bytes(job));
    run_elsewhere(
        job, room.get(), [&](void* to, const void* from, std::size_t bytes) { carry(stream, to, from, bytes); },
        [&](const ops::NmsJob& moved) { enqueue(stream, moved); });
    stream.finish();
  }

 private:
  void carry(const Stream& stream, void* to, const void* from, std::size_t bytes) const {
    gpu_.check("copy between the host and the card",
               [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle()); });
  }

  void enqueue(const Stream& stream, const ops::NmsJob& job) const {
    const Lease workspace(pool_, stream, nms_workspace_bytes(job));
    launch_nms(stream, job, workspace.get());
  }

  const Gpu& gpu_;
  Pool pool_;
};

}  // namespace

std::unique_ptr<NmsRunner> make_nms_runner(const Gpu& gpu) {
  return std::make_unique<CudaNmsRunner>(gpu);
}

}  // namespace nightglass::cuda
