// All-reduce between GPUs, by NCCL. Its calls go to a stream of their own and are never part of a CUDA graph.

#include "backend/cuda/communicator.h"

#include <nccl.h>

#include <chrono>
#include <future>
#include <stdexcept>
#include <thread>
#include <utility>

#include "backend/cuda/queue.h"
#include "base/errors.h"
#include "base/os.h"

namespace nightglass::cuda {
namespace {

std::string checked_version(const os::SharedLibrary& library) {
  // The first with ncclGetLastError. The functions and constants used here have not changed since.
  constexpr int kOldest = NCCL_VERSION(2, 13, 4);
  int code = 0;
  library.function<decltype(ncclGetVersion)>("ncclGetVersion")(&code);
  const int major_unit = code < 10000 ? 1000 : 10000;
  std::string version = fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
  if (code < kOldest) fail<std::runtime_error>("it is {}; expected 2.13.4 or later", version);
  return version;
}

struct Nccl {
  os::SharedLibrary library{"nccl", 2};
  std::string version = checked_version(library);
  NIGHTGLASS_FUNCTION(ncclAllReduce);
  NIGHTGLASS_FUNCTION(ncclCommAbort);
  NIGHTGLASS_FUNCTION(ncclCommGetAsyncError);
  NIGHTGLASS_FUNCTION(ncclCommInitRank);
  NIGHTGLASS_FUNCTION(ncclGetErrorString);
  NIGHTGLASS_FUNCTION(ncclGetLastError);
  NIGHTGLASS_FUNCTION(ncclGetUniqueId);
};

Nccl load_nccl() try { return {}; } catch (const std::runtime_error& reason) {
  fail<DeviceError>("NCCL cannot be loaded: {}. Install NVIDIA's libnccl2, or add its folder to LD_LIBRARY_PATH",
                    reason.what());
}

/// Its kernels go before those of the backward pass, since other GPUs wait for them.
Owned<CUstream_st, cudaStreamDestroy> make_urgent_stream(const Gpu& gpu) {
  int least = 0;
  int greatest = 0;
  cudaStream_t stream = nullptr;
  gpu.check("create a stream", [&] { return cudaDeviceGetStreamPriorityRange(&least, &greatest); });
  gpu.check("create a stream", [&] { return cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest); });
  return {stream, {&gpu}};
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const Gpu& gpu)
      : gpu_(gpu), ready_(make_event(gpu, cudaEventDisableTiming)), stream_(make_urgent_stream(gpu)) {}

  /// ncclCommDestroy would wait for sums that a failed rank will never join. An abort ends the kernels at once, but it
  /// too may then wait until the machine's other ranks abort, so it has a thread of its own.
  ~NcclCommunicator() override {
    if (group_ == nullptr) return;
    gpu_.release([this] {
      constexpr std::chrono::seconds kAbortTimeout{10};
      try {
        std::packaged_task abort([call = nccl_.ncclCommAbort, group = group_, index = gpu_.index()] {
          static_cast<void>(cudaSetDevice(index));  // or this thread would make a context on GPU 0
          call(group);
        });
        const std::future<void> aborted = abort.get_future();
        std::thread(std::move(abort)).detach();
        aborted.wait_for(kAbortTimeout);
      } catch (const std::exception&) {
        nccl_.ncclCommAbort(group_);
      }
      return cudaStreamSynchronize(stream_.get());
    });
  }

  std::string name() const override { return communicator_name(); }

  std::string make_group_id() override {
    ncclUniqueId id{};
    check("invite the other cards", [&] { return nccl_.ncclGetUniqueId(&id); });
    return {id.internal, sizeof id.internal};
  }

  /// On a thread of its own, since it never returns if another rank cannot join.
  void join(std::string_view group_id, int rank, int ranks) override {
    ncclUniqueId id{};
    group_id.copy(id.internal, sizeof id.internal);
    std::packaged_task joining([call = nccl_.ncclCommInitRank, index = gpu_.index(), id, rank, ranks] {
      ncclComm_t group = nullptr;
      const ncclResult_t code =
          cudaSetDevice(index) == cudaSuccess ? call(&group, ranks, id, rank) : ncclUnhandledCudaError;
      return std::pair(code, group);
    });
    joined_ = joining.get_future();
    std::thread(std::move(joining)).detach();
  }

  void start_sum(Queue& queue, Address values, std::size_t count) override {
    // A wait is for the event's latest record at the time of the call, so one event serves every sum.
    stream_of(queue).signal(ready_);
    Stream(gpu_, stream_.get()).await(ready_);
    auto* const floats = values.as<float>();
    check("start a sum",
          [&] { return nccl_.ncclAllReduce(floats, floats, count, ncclFloat32, ncclSum, group_, stream_.get()); });
  }

  bool is_idle() override {
    if (joined_.valid()) {
      if (joined_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
      const std::pair<ncclResult_t, ncclComm_t> outcome = joined_.get();
      check("join the other cards", [&] { return outcome.first; });
      group_ = outcome.second;
    }
    // A kernel whose peer is lost never ends, and only the communicator knows.
    check("finish a sum", [&] {
      ncclResult_t state = ncclSuccess;
      const ncclResult_t asking = nccl_.ncclCommGetAsyncError(group_, &state);
      return asking != ncclSuccess ? asking : state;
    });
    cudaError_t state = cudaSuccess;
    gpu_.check("finish a sum", [&] {
      state = cudaStreamQuery(stream_.get());
      return state == cudaErrorNotReady ? cudaSuccess : state;
    });
    return state == cudaSuccess;
  }

 private:
  void check(const char* action, FunctionRef<ncclResult_t()> call) const {
    const Gpu::Scope scope(gpu_);
    if (const ncclResult_t code = call(); code != ncclSuccess) {
      fail<DeviceError>(
          "{}: NCCL could not {}: {} ({}). NCCL_DEBUG=INFO tells more, and NIGHTGLASS_NCCL=off does without", gpu_.id(),
          action, nccl_.ncclGetErrorString(code), nccl_.ncclGetLastError(group_));
    }
  }

  const Nccl nccl_ = load_nccl();
  const Gpu& gpu_;
  Event ready_;
  Owned<CUstream_st, cudaStreamDestroy> stream_;
  std::future<std::pair<ncclResult_t, ncclComm_t>> joined_;
  ncclComm_t group_ = nullptr;
};

}  // namespace

std::string communicator_name() {
  return "NCCL " + load_nccl().version;
}

std::unique_ptr<Communicator> make_communicator(const Gpu& gpu) {
  if (os::environment("NIGHTGLASS_NCCL") == "off") fail<DeviceError>("NIGHTGLASS_NCCL is off");
  return std::make_unique<NcclCommunicator>(gpu);
}

}  // namespace nightglass::cuda
