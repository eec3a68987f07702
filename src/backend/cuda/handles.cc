#include "backend/cuda/handles.h"

#include <algorithm>
#include <array>

#include "base/errors.h"

namespace nightglass::cuda {
namespace {

using Capture = Owned<CUgraph_st, cudaGraphDestroy>;

}  // namespace

DeviceMemory allocate_on_device(const Gpu& gpu, std::size_t bytes) {
  void* memory = nullptr;
  gpu.check(fmt::format("allocate {}", describe_bytes(bytes)).c_str(),
            [&] { return cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)); });
  return {memory, {&gpu}};
}

HostMemory allocate_on_host(const Gpu& gpu, std::size_t bytes) {
  void* memory = nullptr;
  gpu.check(fmt::format("allocate {} of page-locked host memory", describe_bytes(bytes)).c_str(),
            [&] { return cudaHostAlloc(&memory, bytes, cudaHostAllocMapped); });
  return {memory, {&gpu}};
}

Event make_event(const Gpu& gpu, unsigned flags) {
  cudaEvent_t event = nullptr;
  gpu.check("create an event", [&] { return cudaEventCreateWithFlags(&event, flags); });
  return {event, {&gpu}};
}

Stream::Stream(const Gpu& gpu) : gpu_(gpu) {
  cudaStream_t stream = nullptr;
  gpu.check("create a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
  handle_ = {stream, {&gpu}};
}

Stream::~Stream() {
  if (handle_.get_deleter().gpu == nullptr) return;
  gpu_.release([this] { return cudaStreamSynchronize(handle_.get()); });
}

void Stream::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) const {
  gpu_.check(direction == cudaMemcpyHostToDevice ? "copy to the card" : "copy from the card",
             [&] { return cudaMemcpyAsync(to, from, bytes, direction, handle_.get()); });
}

void Stream::signal(const Event& event) const {
  gpu_.check("record an event", [&] { return cudaEventRecord(event.get(), handle_.get()); });
}

void Stream::await(const Event& event) const {
  gpu_.check("wait for an event", [&] { return cudaStreamWaitEvent(handle_.get(), event.get(), 0); });
}

void Stream::finish() const {
  gpu_.check("finish its work", [&] { return cudaStreamSynchronize(handle_.get()); });
}

Recording Stream::record(FunctionRef<void()> launches) const {
  const Gpu::Scope scope(gpu_);
  // Thread-local, so that other threads may allocate and record meanwhile.
  gpu_.check("begin a graph", [&] { return cudaStreamBeginCapture(handle_.get(), cudaStreamCaptureModeThreadLocal); });
  cudaGraph_t captured = nullptr;
  bool spoiled = false;
  const auto end = [&] {
    const cudaError_t status = cudaStreamEndCapture(handle_.get(), &captured);
    spoiled = spoiled || status == cudaErrorStreamCaptureInvalidated;
    return status;
  };
  try {
    launches();
    gpu_.check("end a graph", end);
  } catch (...) {
    gpu_.release(end);
    const Capture abandoned(captured, {&gpu_});
    if (spoiled) return {};
    throw;
  }
  const Capture graph(captured, {&gpu_});
  cudaGraphExec_t recording = nullptr;
  gpu_.check("prepare a graph", [&] { return cudaGraphInstantiateWithFlags(&recording, graph.get(), 0); });
  return {recording, {&gpu_}};
}

void Stream::play(const Recording& recording) const {
  gpu_.check("launch a graph", [&] { return cudaGraphLaunch(recording.get(), handle_.get()); });
}

void Stream::launch_untyped(const void* kernel, const Grid& grid, const void* job) const {
  const Gpu::Scope scope(gpu_);
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // Always the same amount, since other threads launch the same kernel.
    const auto most = static_cast<int>(gpu_.capabilities().shared_bytes);
    gpu_.check("reserve shared memory",
               [&] { return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most); });
  }
  if (grid.leaves_room) {
    gpu_.check("reserve shared memory", [&] {
      return cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                  cudaSharedmemCarveoutMaxShared);
    });
  }

  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{.gridDim = grid.blocks,
                            .blockDim = dim3(grid.threads),
                            .dynamicSmemBytes = grid.shared_bytes,
                            .stream = handle_.get(),
                            .attrs = attributes.data(),
                            .numAttrs = 0};
  if (gpu_.capabilities().early_launch && grid.may_start_early) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {.x = static_cast<unsigned>(grid.cluster), .y = 1, .z = 1};
  }
  void* argument = const_cast<void*>(job);
  gpu_.check("launch a kernel", [&] { return cudaLaunchKernelExC(&config, kernel, &argument); });
}

}  // namespace nightglass::cuda
