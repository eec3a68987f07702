#include "backend/cuda/device.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/collage_upload.h"
#include "backend/cuda/communicator.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/select.h"
#include "backend/cuda/tensor_maps.h"
#include "backend/cuda/tensors.h"
#include "backend/cuda/training_queue.h"
#include "backend/cuda/upload.h"
#include "backend/nms.h"
#include "backend/registry.h"
#include "base/errors.h"

namespace nightglass::cuda {
namespace {

/// The driver hands out memory in pages of this size.
constexpr std::size_t kPageBytes = 2 << 20;

class CudaBuffer final : public Buffer {
 public:
  CudaBuffer(const Stream& transfers, std::size_t bytes)
      : transfers_(transfers), memory_(allocate_on_device(transfers.gpu(), bytes)) {}

  void* handle() const override { return memory_.get(); }

  void write(std::size_t offset, std::span<const std::byte> bytes) override {
    const Gpu::Scope scope(transfers_.gpu());
    transfers_.copy(static_cast<std::byte*>(handle()) + offset, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
    transfers_.finish();
  }

 private:
  const Stream& transfers_;
  DeviceMemory memory_;
};

/// Of the tensors that are not in bytes.
ElementType element_type(Precision precision) {
  if (precision == Precision::fp32) return ElementType::float32;
  return precision == Precision::bf16 ? ElementType::bfloat16 : ElementType::float16;
}

class CudaDevice final : public Device, public CommunicatingDevice {
 public:
  CudaDevice(const DeviceOptions& options, const std::optional<Capabilities>& pretended)
      : gpu_(options.index, pretended),
        transfers_(gpu_),
        precision_(choose_precision(gpu_.id(), gpu_.capabilities(), options)),
        use_(options.use),
        threads_(options.threads) {}

  DeviceInfo info() const override { return gpu_.info(); }
  Precision precision() const override { return precision_; }
  /// One batch runs while the next gathers.
  Concurrency concurrency() const override {
    return {.contexts = 2, .batch = usual_batch(gpu_.card(), kImagesPerLaunch)};
  }
  void require_usable() const override { gpu_.require_usable(); }

  bool decodes() const override { return true; }
  bool can_decode(const CodedPicture& picture, const Shape& input) const override {
    return FrameUpload::can_decode(picture, input, use_);
  }
  /// The host waits, and not a stream of ours, so that the other callers of a batch are not held up.
  bool await_image(const ImageView& image) const override {
    if (!gpu_.holds(image.data)) return false;
    Stream(gpu_, static_cast<cudaStream_t>(image.cuda->stream)).finish();
    return true;
  }

  Layout layout(const Shape& shape, Role role) const override {
    const bool thin = role == Role::input && shape.channels <= kThinBlock;
    const int block = thin ? kThinBlock : precision_ == Precision::int8 ? kByteBlock : kBlock;
    const int channels = round_up(shape.channels, block);
    return {.shape = shape,
            .type = element_type(precision_),
            .block_shift = std::countr_zero(static_cast<unsigned>(block)),
            .image_stride = channels * pixels(shape),
            .block_stride = block,
            .pixel_stride = channels,
            .padding = channels - shape.channels};
  }

  /// A GEMM in fp16 can write bytes too. One in int8 whose input is not in bytes runs in fp16, which costs less than a
  /// pass to round that input.
  ElementType operand_type(const ops::Convolution& convolution, const Shape& /*input*/) const override {
    if (precision_ != Precision::int8 || convolution.groups > 1) return ElementType::float32;
    return convolution.quantization ? ElementType::uint8 : ElementType::float16;
  }

  bool fuses_pool(const ops::Convolution& convolution, const Layout& input) const override {
    // Hopper's kernel gains more than a separate pooling costs.
    const ElementType type = convolution.quantization ? ElementType::uint8 : input.type;
    const bool on_hopper =
        gpu_.capabilities().hopper && input.block() >= kBlock && suits_hopper(convolution, input.shape, type);
    return convolution.groups == 1 && input.starts_on_block() &&
           (!on_hopper || pools_well_on_hopper(convolution, input.shape, type));
  }

  bool merges_pool() const override { return gpu_.capabilities().hopper && precision_ != Precision::fp32; }

  Fusion fuse(std::span<const Step> chain) const override {
    if (auto kernel = fuse_stem(chain[0], chain[1], gpu_.capabilities())) return {std::move(kernel), 2};
    return {fuse_upsampling(chain[0], chain[1], gpu_.capabilities()), 2};
  }

  std::unique_ptr<Kernel> merge(const Step& first, const Step& second) const override {
    return merge_on_hopper(first, second, gpu_.capabilities());
  }

  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    if (auto kernel = select_per_channel(step, gpu_.capabilities())) return kernel;
    if (auto kernel = select_weight_gradient(step, gpu_.capabilities())) return kernel;
    if (auto kernel = select_update(step)) return kernel;
    if (auto kernel = select_layer(step)) return kernel;
    if (auto kernel = select_gemm(step, gpu_.capabilities(), lean)) return kernel;
    return select_generic(graph, step);
  }

  std::unique_ptr<Kernel> fuse_trainable(const Step& first, const Step& second) const override {
    return select_trainable_pair(first, second, gpu_.capabilities());
  }

  std::size_t detection_bytes(std::span<const DeviceHead> heads, int batch) const override {
    return StreamQueue::detection_bytes(heads, batch);
  }

  std::size_t upload_bytes(const Shape& input) const override {
    return allocation_bytes(FrameUpload::capacity(input, use_));
  }
  /// For its graphs.
  std::size_t queue_bytes(int /*batch*/) const override { return kPageBytes; }
  /// Small allocations share pages.
  std::size_t allocation_bytes(std::size_t bytes) const override {
    return bytes > kPageBytes / 2 ? round_up(bytes, kPageBytes) : bytes;
  }

  std::unique_ptr<Buffer> allocate(std::size_t bytes) const override {
    return std::make_unique<CudaBuffer>(transfers_, bytes);
  }

  std::unique_ptr<Upload> make_upload(const Shape& input) const override {
    return std::make_unique<FrameUpload>(gpu_, input, use_, threads_);
  }

  bool copies_quickly() const override { return use_ == Use::training; }
  bool paints() const override { return true; }
  std::unique_ptr<CollageUpload> make_collage_upload(const CollageRoom& room) const override {
    return cuda::make_collage_upload(gpu_, room, threads_);
  }

  std::unique_ptr<Queue> make_queue(int batch) const override {
    if (use_ == Use::training) return std::make_unique<TrainingQueue>(gpu_, batch);
    return std::make_unique<StreamQueue>(gpu_, batch);
  }
  std::unique_ptr<NmsRunner> make_nms_runner() const override { return cuda::make_nms_runner(gpu_); }

  std::string identity() const override {
    cudaDeviceProp gpu{};
    gpu_.check("read the card's properties", [&] { return cudaGetDeviceProperties(&gpu, gpu_.index()); });
    return {gpu.uuid.bytes, sizeof gpu.uuid.bytes};
  }
  std::unique_ptr<Communicator> make_communicator() const override { return cuda::make_communicator(gpu_); }

 private:
  Gpu gpu_;
  Stream transfers_;  // for weights
  Precision precision_;
  Use use_;
  int threads_;
};

}  // namespace

Precision choose_precision(const std::string& id, const Capabilities& gpu, const DeviceOptions& options) {
  const bool trains = options.use == Use::training;
  const Precision narrow = trains ? Precision::bf16 : Precision::fp16;
  const bool is_built = trains ? gpu.bf16 : gpu.tensor_cores;
  const bool is_fast = is_built && !gpu.emulates_tensor_cores;
  const Precision chosen = options.precision.value_or(is_fast ? narrow : Precision::fp32);
  if (chosen == Precision::fp32) return chosen;
  if (chosen != narrow && (trains || chosen != Precision::int8)) {
    fail<DeviceError>("{} cannot {} in {}. Use precision {}fp32", id, trains ? "train" : "detect",
                      precision_name(chosen), is_built ? precision_name(narrow) + " or " : "");
  }
  if (!is_built) {
    fail<UnusableDevice>(
        "{}: this build has no {} kernels for the card. Use precision fp32, or build again with the card's "
        "architecture in CMAKE_CUDA_ARCHITECTURES",
        id, precision_name(chosen));
  }
  return chosen;
}

std::shared_ptr<const Device> open(const DeviceOptions& options) {
  return std::make_shared<CudaDevice>(options, std::nullopt);
}

std::shared_ptr<const Device> open_as(const DeviceOptions& options, const Capabilities& pretended) {
  return std::make_shared<CudaDevice>(options, pretended);
}

}  // namespace nightglass::cuda
