// The steps whose kernels are made by kernels/step.cl: all but the tiled GEMMs.

#include <algorithm>
#include <array>

#include "backend/generic_kernel.h"
#include "backend/opencl/queue.h"
#include "backend/opencl/select.h"
#include "ops/head.h"

namespace nightglass::opencl {
namespace {

/// What finding and reading one value takes, and what any item does besides.
constexpr double kReadEffort = 20;
constexpr double kItemEffort = 200;
constexpr std::size_t kSliceSumBytes = 8 * sizeof(float);

/// One launch.
struct Pass {
  enum class Each : std::uint8_t { work_item, slices, work_group };

  Source source;
  std::string name;
  std::int64_t items;
  double reads;  ///< Of one item, in one image.
  bool of_each_image = false;
  Each each = Each::work_item;  ///< What an item is given.
};

using Passes = std::vector<Pass>;

std::string kernel_name(const Step& step) {
  std::string name = operation_name(step.node.op);
  std::ranges::replace(name, ' ', '_');
  return name;
}

double taps(const ops::Convolution& op) {
  return op.size.width * op.size.height;
}

bool is_depthwise(const ops::Convolution& op, const Shape& input) {
  return op.groups == input.channels && op.groups == op.filters;
}

/// The values that one element of the output reads, if they can be many.
template <class Op>
double reads_of(const Op& op, const Shape& input, const Shape& output) {
  if constexpr (std::is_same_v<Op, ops::Convolution>) return taps(op) * input.channels / op.groups;
  if constexpr (std::is_same_v<Op, ops::LocalConvolution>) return 1.0 * op.size * op.size * input.channels;
  if constexpr (std::is_same_v<Op, ops::Gradient<ops::LocalConvolution>>)
    return 1.0 * op.op.size * op.op.size * op.op.filters;
  if constexpr (std::is_same_v<Op, ops::Pool>) return 1.0 * op.size * op.size;
  if constexpr (std::is_same_v<Op, ops::Gradient<ops::Pool>>) return 2.0 * op.op.size * op.op.size;
  if constexpr (std::is_same_v<Op, ops::Head>) return op.softmax || op.tree ? op.classes : 1;
  if constexpr (OneOf<Op, ops::NormalizeChannels, ops::Softmax, ops::Gradient<ops::NormalizeChannels>,
                      ops::Gradient<ops::Softmax>, ops::Gradient<ops::ChannelMax>>) {
    return 2.0 * output.channels;
  }
  return static_cast<double>(elements(input)) / static_cast<double>(elements(output));
}

/// The operations of training come after all others.
bool is_forward(const Step& step) {
  return step.node.op.index() < Operation(ops::Dropout{}).index();
}

template <class Op>
Passes for_each_quad(const Op& op, const Step& step, const std::string& name) {
  const Shape& output = step.output.shape;
  return {{is_forward(step) ? Source::layers : Source::derivatives, "run_" + name,
           ceil_div(output.channels + step.output.padding, kQuad) * pixels(output),
           kQuad * reads_of(op, step.inputs.empty() ? output : step.inputs[0].shape, output), true}};
}

Passes sum_over_pixels(const Step& step, const std::string& name, std::int64_t items) {
  const auto reads = static_cast<double>(kQuad * pixels(step.inputs[0].shape));
  return {{Source::reductions, "run_" + name, items, reads, false, Pass::Each::slices},
          {Source::reductions, "finish_" + name, items, 0, false, Pass::Each::work_group}};
}

template <class Op>
Passes passes_of(const Op& op, const Step& step) {
  const std::string name = kernel_name(step);
  if constexpr (std::is_base_of_v<ops::Reduction, Op>) {
    return {{Source::reductions, "run_" + name, op.count, 1}};
  } else if constexpr (std::is_base_of_v<ops::Loss, Op>) {
    const Shape& input = step.inputs[0].shape;
    const Pass finish{Source::losses, "finish_" + name,      1, static_cast<double>(elements(input)),
                      true,           Pass::Each::work_group};
    if constexpr (requires { op.head; }) {
      const double reads = ops::slot_fields(op.head) + 5.0 * op.truth_limit;
      return {{Source::losses, "run_" + name, ops::slot_count(op.head, input), reads, true}, finish};
    }
    return {finish};
  } else {
    return for_each_quad(op, step, name);
  }
}

Passes passes_of(const ops::Convolution& op, const Step& step) {
  if (op.epilogue.pool) throw DeviceError("the OpenCL back end has no kernel that pools into this layout");
  return for_each_quad(op, step, is_depthwise(op, step.inputs[0].shape) ? "depthwise_convolution" : "convolution");
}

Passes passes_of(const ops::Head& op, const Step& step) {
  return for_each_quad(op, step, ops::is_yolo(op) ? "yolo_head" : "head");
}

Passes passes_of(const ops::Softmax& op, const Step& step) {
  if (op.tree) return for_each_quad(op, step, "softmax");
  return {{Source::layers, "run_long_softmax", op.groups, 3.0 * step.output.shape.channels / op.groups, true,
           Pass::Each::work_group}};
}

Passes passes_of(const ops::BatchStatistics& op, const Step& step) {
  Passes passes = sum_over_pixels(step, "batch_mean", ceil_div(op.count, kQuad));
  for (Pass& pass : sum_over_pixels(step, "batch_variance", ceil_div(op.count, kQuad)))
    passes.push_back(std::move(pass));
  return passes;
}

Passes passes_of(const ops::BatchNormSums& op, const Step& step) {
  return sum_over_pixels(step, "batch_norm_sums", ceil_div(op.count, kQuad));
}

Passes passes_of(const ops::WeightGradient<ops::Convolution>& gradient, const Step& step) {
  const ops::Convolution& op = gradient.op;
  if (!is_depthwise(op, step.inputs[1].shape)) return sum_over_pixels(step, "weight_gradient", gradient.count);
  return sum_over_pixels(step, "depthwise_weight_gradient", gradient.count / op.filters * ceil_div(op.filters, kQuad));
}

Passes passes_of(const ops::DeltaSums& op, const Step& step) {
  if (op.by_element) return {{Source::reductions, "run_element_delta_sums", op.count, 1}};
  return sum_over_pixels(step, "delta_sums", ceil_div(op.count, kQuad));
}

/// A gradient's kernels take the forward operation.
template <class Op>
std::span<const std::byte> settings_of(const Op& op) {
  if constexpr (requires { op.op; }) return settings_of(op.op);
  return std::as_bytes(std::span(&op, 1));
}

class StepKernel final : public GenericKernel {
 public:
  StepKernel(const Accelerator& accelerator, const Graph& graph, const Step& step)
      : GenericKernel(graph, step),
        accelerator_(accelerator),
        passes_(std::visit([&](const auto& chosen) { return passes_of(chosen, step); }, op())),
        settings_(std::visit([](const auto& chosen) { return settings_of(chosen); }, op())),
        input_pixels_(step.inputs.empty() ? 0 : pixels(step.inputs[0].shape)) {
    for (const Pass& pass : passes_) kernels_.push_back(&accelerator.find_kernel(pass.source, pass.name));
  }

  std::string name() const override {
    if (passes_[0].name.starts_with("run_depthwise")) return "depthwise " + operation_name(op());
    const bool has_tuned_form = std::holds_alternative<ops::Convolution>(op());
    return has_tuned_form ? GenericKernel::name() : operation_name(op());
  }

  std::size_t scratch_bytes(int batch) const override {
    return passes_[0].each == Pass::Each::slices ? passes_[0].items * slice_count(batch) * kSliceSumBytes : 0;
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    const auto input = [&](std::size_t i) {
      return i < arguments.inputs.size() ? arguments.inputs[i] : DeviceTensor{};
    };
    std::array<Address, ops::kMostParameters> p;
    for (std::size_t i = 0; i < parameter_count(); ++i) p[i] = parameter_address(arguments, i);
    const int batch = arguments.batch;
    const int slices = slice_count(batch);
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      StreamQueue::stream_of(queue).launch(
          *kernels_[i], grid_for(passes_[i], batch, slices),
          {static_cast<int>(passes_[i].items), batch, slices, settings_, input(0), input(1), arguments.output, p[0],
           p[1], p[2], p[3], p[4], p[5], p[6], arguments.scratch});
    }
  }

 private:
  /// Enough to fill the device, and to keep each sum short, which is good for its rounding and for the watchdog.
  int slice_count(int batch) const {
    constexpr std::int64_t kItemsOnUnit = 1024;
    constexpr std::int64_t kLeastTerms = 8;
    constexpr std::int64_t kMostTerms = 4096;
    constexpr std::int64_t kMostSums = 1 << 19;
    const std::int64_t terms = batch * input_pixels_;
    const std::int64_t items = passes_[0].items;
    const std::int64_t wanted = std::max(accelerator_.traits().units * kItemsOnUnit / items, terms / kMostTerms);
    return static_cast<int>(std::max<std::int64_t>(1, std::min({wanted, terms / kLeastTerms, kMostSums / items})));
  }

  Grid grid_for(const Pass& pass, int batch, int slices) const {
    const std::int64_t items = pass.items * (pass.of_each_image ? batch : 1);
    const double effort = kReadEffort * pass.reads * (pass.of_each_image ? 1 : batch);
    const int group = accelerator_.group_items();
    if (pass.each == Pass::Each::work_group) return {items, group, group * kItemEffort + effort};
    if (pass.each == Pass::Each::slices) return grid_of(accelerator_, items * slices, kItemEffort + effort / slices);
    return grid_of(accelerator_, items, kItemEffort + effort);
  }

  const Accelerator& accelerator_;
  Passes passes_;
  std::span<const std::byte> settings_;
  std::int64_t input_pixels_;
  std::vector<const ClKernel*> kernels_;
};

}  // namespace

std::unique_ptr<Kernel> select_step(const Accelerator& accelerator, const Graph& graph, const Step& step) {
  return std::make_unique<StepKernel>(accelerator, graph, step);
}

}  // namespace nightglass::opencl
