#include <algorithm>
#include <bit>

#include "backend/nms.h"
#include "backend/opencl/queue.h"
#include "backend/opencl/select.h"
#include "backend/opencl/upload.h"
#include "base/errors.h"
#include "base/os.h"

namespace nightglass::opencl {
namespace {

/// Any device can store halves, but only a GPU that computes with them converts them for nothing.
Precision usual_precision(const Traits& traits) {
  return (traits.has_half || traits.mma_architecture != 0) && !traits.is_cpu ? Precision::fp16 : Precision::fp32;
}

DeviceInfo describe(const Traits& traits) {
  DeviceInfo info{traits.id, traits.description, traits.problem, {"fp32", "fp16"}, traits.total_bytes};
  if (usual_precision(traits) == Precision::fp16) std::ranges::reverse(info.precisions);
  return info;
}

class OpenClDevice final : public Device {
 public:
  OpenClDevice(std::shared_ptr<const Accelerator> accelerator, const DeviceOptions& options)
      : accelerator_(std::move(accelerator)),
        use_(options.use),
        precision_(options.precision.value_or(use_ == Use::training ? Precision::fp32 : usual_precision(traits()))) {
    if (use_ == Use::training && precision_ != Precision::fp32) {
      fail<DeviceError>("{} cannot train in {}. Use precision fp32", traits().id, precision_name(precision_));
    }
  }

  DeviceInfo info() const override {
    DeviceInfo info = describe(traits());
    info.free_bytes = accelerator_->free_bytes();
    return info;
  }

  Precision precision() const override { return precision_; }
  /// On a GPU, one batch runs while the next gathers. One image fills a processor.
  Concurrency concurrency() const override { return {.contexts = 2, .batch = traits().is_cpu ? 1 : kMostSearched}; }
  void require_usable() const override { gate.require_same_process(traits().id); }

  Layout layout(const Shape& shape, Role /*role*/) const override {
    const int channels = round_up(shape.channels, kQuad);
    return {.shape = shape,
            .type = precision_ == Precision::fp16 ? ElementType::float16 : ElementType::float32,
            .block_shift = std::countr_zero(unsigned{kQuad}),
            .image_stride = channels * pixels(shape),
            .block_stride = kQuad,
            .pixel_stride = channels,
            .padding = channels - shape.channels};
  }

  bool fuses_pool(const ops::Convolution& convolution, const Layout& input) const override {
    return suits_gemm(convolution, input);
  }

  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    if (auto kernel = select_gemm(*accelerator_, step, lean)) return kernel;
    return select_step(*accelerator_, graph, step);
  }

  std::size_t detection_bytes(std::span<const DeviceHead> heads, int batch) const override {
    return StreamQueue::detection_bytes(traits(), heads, batch);
  }

  std::size_t upload_bytes(const Shape& input) const override { return FramePacker::capacity(input, use_); }
  std::size_t bank_bytes() const override { return traits().bank_bytes; }

  std::unique_ptr<Buffer> allocate(std::size_t bytes) const override {
    return std::make_unique<BankedBuffer>(*accelerator_, bytes);
  }

  std::unique_ptr<Upload> make_upload(const Shape& input) const override {
    return std::make_unique<FrameUpload>(*accelerator_, input, use_);
  }

  std::unique_ptr<Queue> make_queue(int /*batch*/) const override {
    return std::make_unique<StreamQueue>(*accelerator_);
  }
  std::unique_ptr<NmsRunner> make_nms_runner() const override { return opencl::make_nms_runner(*accelerator_); }

 private:
  const Traits& traits() const { return accelerator_->traits(); }

  std::shared_ptr<const Accelerator> accelerator_;
  Use use_;
  Precision precision_;
};

/// The machine's devices. A context and its programs take long to make, so each stays for the life of the process.
struct Machine {
  const std::vector<Traits> devices = list_devices();
  std::mutex mutex;
  std::map<int, std::shared_ptr<const Accelerator>> opened;
};

/// Throws DeviceError if there is no device.
Machine& machine() {
  gate.require_same_process("opencl");
  // Never destroyed, because callers may still be at work when the process exits.
  static auto* const kMachine = new Machine;
  return *kMachine;
}

}  // namespace

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> listed;
    for (const Traits& traits : machine().devices) listed.push_back(describe(traits));
    return listed;
  } catch (const Error& error) {
    return {{.id = "opencl", .problem = error.what()}};
  }
}

int preferred_devices() {
  // Merely listing the devices starts every driver, and PoCL's loads a compiler and starts threads.
  if (!os::may_have_gpu()) return 0;
  try {
    return static_cast<int>(std::ranges::count(machine().devices, true, &Traits::is_gpu));
  } catch (const Error&) {
    return 0;
  }
}

std::shared_ptr<const Device> open(const DeviceOptions& options) {
  auto& [listed, mutex, opened] = machine();
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Accelerator>& accelerator = opened[options.index];
  if (!accelerator) accelerator = std::make_shared<Accelerator>(listed.at(options.index));
  return open_on(accelerator, options);
}

std::shared_ptr<const Device> open_on(std::shared_ptr<const Accelerator> accelerator, const DeviceOptions& options) {
  return std::make_shared<OpenClDevice>(std::move(accelerator), options);
}

}  // namespace nightglass::opencl
