#include <algorithm>
#include <bit>

#include "backend/cpu/kernel.h"
#include "backend/cpu/nms.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "base/os.h"

namespace nightglass::cpu {
namespace {

/// For the rare operations, and for channel ranges that begin or end within a block.
class ParallelGenericKernel final : public HostGenericKernel {
 public:
  using HostGenericKernel::HostGenericKernel;

  void launch(Queue& queue, const Arguments& arguments) const override {
    pool_of(queue).parallel_for(parts(arguments),
                                [&](int part, ThreadPool::Worker& /*worker*/) { compute(arguments, part); });
  }
};

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(int threads, Precision precision)
      : machine_{microkernels(), threads, os::level2_cache_bytes(), precision == Precision::bf16} {}

  DeviceInfo info() const override {
    DeviceInfo info = host_device_info("cpu", os::processor_name() + ", " + machine_.microkernels.name);
    if (machine_.microkernels.bfloat != nullptr) info.precisions.emplace_back("bf16");
    return info;
  }

  Precision precision() const override { return machine_.bfloat ? Precision::bf16 : Precision::fp32; }

  /// A context for each core, since as many callers as cores get one each. Batches would gain nothing.
  Concurrency concurrency() const override { return {.contexts = std::max(machine_.threads, os::usable_cores())}; }

  Layout layout(const Shape& shape, Role role) const override {
    constexpr int kMostNarrowChannels = 4;
    if (role == Role::input && shape.channels <= kMostNarrowChannels) {
      return {.shape = shape, .image_stride = elements(shape), .block_stride = 1, .pixel_stride = shape.channels};
    }
    const int lanes = machine_.lanes();
    const int channels = round_up(shape.channels, lanes);
    const Stride block = pixels(shape) > 1 ? staggered(pixels(shape) * lanes) : lanes;
    return {.shape = shape,
            .block_shift = std::countr_zero<unsigned>(lanes),
            .image_stride = channels / lanes * block,
            .block_stride = block,
            .pixel_stride = lanes,
            .padding = channels - shape.channels};
  }

  bool fuses_pool(const ops::Convolution& op, const Layout& input) const override {
    return suits_narrow(op, input) || suits_winograd(machine_, op, input);
  }

  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    if (auto kernel = convolution_kernel(machine_, step, lean)) return kernel;
    if (auto kernel = plane_kernel(machine_, step)) return kernel;
    if (auto kernel = batch_norm_kernel(machine_, step)) return kernel;
    if (auto kernel = weight_gradient(machine_, step)) return kernel;
    return std::make_unique<ParallelGenericKernel>(graph, step);
  }

  Fusion fuse(std::span<const Step> chain) const override { return separable_convolution(machine_, chain); }

  std::unique_ptr<Queue> make_queue(int /*batch*/) const override {
    return std::make_unique<CpuQueue>(machine_.threads);
  }

  std::unique_ptr<NmsRunner> make_nms_runner() const override { return std::make_unique<CpuNmsRunner>(); }

 private:
  Machine machine_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  return {CpuDevice(1, Precision::fp32).info()};
}

std::shared_ptr<const Device> open(const DeviceOptions& options) {
  const Precision precision = options.precision.value_or(Precision::fp32);
  if (precision == Precision::bf16 && options.use == Use::training) {
    fail<DeviceError>("cpu has bf16 only for running a model. Train with precision fp32 or auto");
  }
  return std::make_shared<CpuDevice>(options.threads, precision);
}

}  // namespace nightglass::cpu
