#include <algorithm>
#include <bit>

#include "backend/cpu/instruction_sets.h"
#include "backend/cpu/kernel.h"
#include "backend/cpu/lowp/kernels.h"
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

std::string& forced_multiplier() {
  static std::string name;
  return name;
}

/// It does not ask for AMX, which a process that stays in fp32 has no use for. Every processor with AMX has these.
bool has_bfloat([[maybe_unused]] const Microkernels& vectors) {
#if defined(__x86_64__)
  return vectors.lanes == kLineFloats && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

/// Null if floats are faster.
const lowp::Multiplier* best_multiplier(ElementType type) {
  for (const lowp::Multiplier& multiplier : lowp::microkernels().multipliers) {
    if (multiplier.type != type || (!forced_multiplier().empty() && multiplier.name != forced_multiplier())) continue;
#if defined(__x86_64__)
    // Intel's vectors multiply bf16 more slowly than fp32.
    if (type == ElementType::bfloat16 && !multiplier.is_amx && forced_multiplier().empty() && __builtin_cpu_is("intel"))
      break;
#endif
    return &multiplier;
  }
  return nullptr;
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(int threads, Precision precision)
      : machine_{microkernels(), threads, os::level2_cache_bytes()}, precision_(precision) {
    if (precision == Precision::fp32) return;
    machine_.lowp = &lowp::microkernels();
    machine_.multiplier = best_multiplier(precision == Precision::int8 ? ElementType::uint8 : ElementType::bfloat16);
  }

  DeviceInfo info() const override {
    DeviceInfo info = host_device_info("cpu", os::processor_name() + ", " + machine_.microkernels.name);
    if (has_bfloat(machine_.microkernels)) info.precisions.insert(info.precisions.begin() + 1, "bf16");
    if (machine_.multiplier != nullptr) info.description += ", " + std::string(machine_.multiplier->name);
    return info;
  }

  Precision precision() const override { return precision_; }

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

  ElementType operand_type(const ops::Convolution& op, const Shape& /*input*/) const override {
    return machine_.operand_type(op);
  }

  /// Channels last.
  Layout typed_layout(const Shape& shape, ElementType type) const override {
    Layout typed = layout(shape, Role::inner);
    typed.type = type;
    typed.block_stride = machine_.lanes();
    typed.pixel_stride = shape.channels + typed.padding;
    typed.image_stride = pixels(shape) * typed.pixel_stride;
    return typed;
  }

  bool fuses_pool(const ops::Convolution& op, const Layout& input) const override {
    if (machine_.operand_type(op) != ElementType::float32) {
      // These kernels pool the sums, so the activation must keep their order.
      using enum ops::Activation;
      return std::ranges::count(std::array{linear, leaky, relu, relu6}, op.epilogue.activation) > 0;
    }
    return suits_narrow(op, input) || suits_winograd(machine_, op, input);
  }

  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool lean) const override {
    if (auto kernel = lowp::winograd_convolution(machine_, step, lean)) return kernel;
    if (auto kernel = lowp::direct_convolution(machine_, step, lean)) return kernel;
    if (auto kernel = lowp::resampling_kernel(machine_, step)) return kernel;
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
  Precision precision_;
};

}  // namespace

std::vector<std::string> multipliers(ElementType type) {
  std::vector<std::string> names;
  for (const lowp::Multiplier& multiplier : lowp::microkernels().multipliers) {
    if (multiplier.type == type) names.emplace_back(multiplier.name);
  }
  return names;
}

void force_multiplier(const std::string& name) {
  forced_multiplier() = name;
}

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
