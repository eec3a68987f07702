#include "backend/cuda/handles.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/errors.h"

namespace nightglass::cuda {
namespace {

/// More than this has to be asked for.
constexpr std::size_t kDefaultSharedBytes = 48 << 10;

using Capture = Owned<CUgraph_st, cudaGraphDestroy>;

}  // namespace

DeviceMemory allocate_on_device(const Card& card, std::size_t bytes) {
  void* memory = nullptr;
  card.check(fmt::format("allocate {}", describe_bytes(bytes)).c_str(),
             [&] { return cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)); });
  return {memory, {&card}};
}

HostMemory allocate_on_host(const Card& card, std::size_t bytes) {
  void* memory = nullptr;
  card.check(fmt::format("allocate {} of page-locked host memory", describe_bytes(bytes)).c_str(),
             [&] { return cudaHostAlloc(&memory, bytes, cudaHostAllocMapped); });
  return {memory, {&card}};
}

Event make_event(const Card& card, unsigned flags) {
  cudaEvent_t event = nullptr;
  card.check("create an event", [&] { return cudaEventCreateWithFlags(&event, flags); });
  return {event, {&card}};
}

Stream::Stream(const Card& card) : card_(card) {
  cudaStream_t stream = nullptr;
  card.check("create a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
  handle_ = {stream, {&card}};
}

Stream::~Stream() {
  if (handle_.get_deleter().card == nullptr) return;
  card_.release([this] { return cudaStreamSynchronize(handle_.get()); });
}

void Stream::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) const {
  card_.check(direction == cudaMemcpyHostToDevice ? "copy to the card" : "copy from the card",
              [&] { return cudaMemcpyAsync(to, from, bytes, direction, handle_.get()); });
}

void Stream::signal(const Event& event) const {
  card_.check("record an event", [&] { return cudaEventRecord(event.get(), handle_.get()); });
}

void Stream::await(const Event& event) const {
  card_.check("wait for an event", [&] { return cudaStreamWaitEvent(handle_.get(), event.get(), 0); });
}

void Stream::finish() const {
  card_.check("finish its work", [&] { return cudaStreamSynchronize(handle_.get()); });
}

Recording Stream::record(FunctionRef<void()> launches) const {
  const Card::Scope scope(card_);
  // Thread-local, so that other threads may allocate and record meanwhile.
  card_.check("begin a graph", [&] { return cudaStreamBeginCapture(handle_.get(), cudaStreamCaptureModeThreadLocal); });
  cudaGraph_t captured = nullptr;
  bool spoiled = false;
  const auto end = [&] {
    const cudaError_t status = cudaStreamEndCapture(handle_.get(), &captured);
    spoiled = spoiled || status == cudaErrorStreamCaptureInvalidated;
    return status;
  };
  try {
    launches();
    card_.check("end a graph", end);
  } catch (...) {
    card_.release(end);
    const Capture abandoned(captured, {&card_});
    if (spoiled) return {};
    throw;
  }
  const Capture graph(captured, {&card_});
  cudaGraphExec_t recording = nullptr;
  card_.check("prepare a graph", [&] { return cudaGraphInstantiateWithFlags(&recording, graph.get(), 0); });
  return {recording, {&card_}};
}

void Stream::play(const Recording& recording) const {
  card_.check("launch a graph", [&] { return cudaGraphLaunch(recording.get(), handle_.get()); });
}

void Stream::launch_untyped(const void* kernel, const Grid& grid, const void* job) const {
  const Card::Scope scope(card_);
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // Always the same amount, since other threads launch the same kernel.
    const auto most = static_cast<int>(card_.capabilities().shared_bytes);
    card_.check("reserve shared memory",
                [&] { return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most); });
  }

  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{.gridDim = grid.blocks,
                            .blockDim = dim3(grid.threads),
                            .dynamicSmemBytes = grid.shared_bytes,
                            .stream = handle_.get(),
                            .attrs = attributes.data(),
                            .numAttrs = 0};
  if (card_.capabilities().early_launch && grid.may_start_early) {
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
  card_.check("launch a kernel", [&] { return cudaLaunchKernelExC(&config, kernel, &argument); });
}

}  // namespace nightglass::cuda
