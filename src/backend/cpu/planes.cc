// Operations that treat each block of channels by itself. A task is a band of rows of one block.

#include <algorithm>
#include <functional>

#include "backend/cpu/kernel.h"
#include "ops/derivatives.h"

namespace nightglass::cpu {
namespace {

/// One task's share of the output.
struct Band {
  const Microkernels& microkernels;
  const Arguments& arguments;
  int image;
  int block;
  int first_row;
  int rows;
  float* scratch;

  const Shape& shape(int input) const { return arguments.inputs[input].layout.shape; }
  int width() const { return arguments.output.layout.shape.width; }
  Stride vectors() const { return Stride{rows} * width(); }

  float* row_of(const DeviceTensor& tensor, int y) const {
    return block_of(tensor, image, block) + Stride{y} * tensor.layout.shape.width * microkernels.lanes;
  }
  const float* input(int index, int y) const { return row_of(arguments.inputs[index], y); }
  const float* input(int index) const { return input(index, first_row); }
  float* output(int y) const { return row_of(arguments.output, y); }
  float* output() const { return output(first_row); }
};

class PlaneKernel : public TiledKernel {
 public:
  using Body = std::function<void(const Band&)>;

  PlaneKernel(const Machine& target, const Step& step, Body body)
      : TiledKernel(target),
        name_(operation_name(step.node.op)),
        blocks_(ceil_div(step.output.shape.channels, machine.lanes())),
        input_row_(Stride{step.inputs[0].shape.width} * machine.lanes()),
        bands_(bands_for(step)),
        body_(std::move(body)) {}

  std::string name() const override { return name_; }

 private:
  static constexpr int kBandVectors = 512;

  Partition bands_for(const Step& step) const {
    const Shape& shape = step.output.shape;
    // Pooling's windows overlap, so its gradient takes a plane at a time.
    if (std::holds_alternative<ops::Gradient<ops::Pool>>(step.node.op)) return Partition::of_count(shape.height, 1);
    return {shape.height, ceil_div(kBandVectors, shape.width), machine.threads};
  }

  int tasks(int /*threads*/) const override { return bands_.count * blocks_; }
  std::size_t scratch_floats() const override { return input_row_; }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int band = task / blocks_;
    body_({machine.microkernels, arguments, image, task % blocks_, bands_.first(band), bands_.size(band),
           worker.scratch});
  }

  std::string name_;
  int blocks_;
  Stride input_row_;
  Partition bands_;
  Body body_;
};

/// Activates a `[yolo]` head on its way out of the blocked layout. Its weights are three factors for each channel.
class YoloHead final : public PlaneKernel {
 public:
  YoloHead(const Machine& target, const Step& step)
      : PlaneKernel(target, step, to_planes),
        head_(std::get<ops::Head>(step.node.op)),
        channels_(round_up(step.output.shape.channels, machine.lanes())) {}

  std::size_t weight_bytes() const override { return 3 * sizeof(float) * channels_; }

  void load(const Graph& /*graph*/, Address weights) const override {
    const int lanes = machine.lanes();
    for (int c = 0; c < channels_; ++c) {
      const ops::FieldRule rule = ops::yolo_field_rule(head_, c % ops::slot_fields(head_));
      float* const lane = weights.as<float>() + c / lanes * 3 * lanes + c % lanes;
      lane[0] = rule.logistic ? rule.scale : 0;
      lane[lanes] = rule.logistic ? 0 : rule.scale;
      lane[2 * lanes] = rule.shift;
    }
  }

 private:
  static void to_planes(const Band& band) {
    const Layout& layout = band.arguments.output.layout;
    const int first = band.block * band.microkernels.lanes;
    band.microkernels.head_to_planes(
        band.input(0), band.arguments.weights.as<float>() + 3 * first,
        std::min(band.microkernels.lanes, layout.shape.channels - first), band.vectors(),
        band.arguments.output.address.as<float>() + layout.index(band.image, first, band.first_row, 0),
        layout.block_stride);
  }

  ops::Head head_;
  int channels_;
};

/// A `[region]` head with a softmax. A task is one anchor at as many pixels as a vector has lanes.
class RegionHead final : public TiledKernel {
 public:
  RegionHead(const Machine& target, const Step& step)
      : TiledKernel(target),
        head_(std::get<ops::Head>(step.node.op)),
        pixels_(static_cast<int>(pixels(step.output.shape))) {}

  std::string name() const override { return "head"; }

 private:
  static constexpr int kObjectness = 4;

  int tasks(int /*threads*/) const override { return ceil_div(pixels_, machine.lanes()) * head_.anchors; }
  std::size_t scratch_floats() const override { return ops::slot_fields(head_) * machine.lanes(); }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int lanes = machine.lanes();
    const int fields = ops::slot_fields(head_);
    const int first_channel = task % head_.anchors * fields;
    const int first_pixel = task / head_.anchors * lanes;
    const int count = std::min(lanes, pixels_ - first_pixel);
    const auto place = [&](const DeviceTensor& tensor, int field) {
      return tensor.address.as<float>() + tensor.layout.index(image, first_channel + field, 0, first_pixel);
    };
    for (int field = 0; field < fields; ++field) {
      const float* const from = place(arguments.inputs[0], field);
      for (int i = 0; i < lanes; ++i) worker.scratch[field * lanes + i] = i < count ? from[i * lanes] : 0;
    }
    float* const objectness = worker.scratch + kObjectness * lanes;
    machine.microkernels.activate(ops::Activation::logistic, objectness, objectness, 1);
    machine.microkernels.softmax(objectness + lanes, head_.classes);
    for (int field = 0; field < fields; ++field) {
      std::copy_n(worker.scratch + field * lanes, count, place(arguments.output, field));
    }
  }

  ops::Head head_;
  int pixels_;
};

// Each returns no body for a form of its operation that is left to the generic kernel.

PlaneKernel::Body body_for(const auto& /*op*/, const Step& /*step*/) {
  return nullptr;
}

PlaneKernel::Body body_for(const ops::Copy& /*op*/, const Step& /*step*/) {
  return [](const Band& band) { std::copy_n(band.input(0), band.vectors() * band.microkernels.lanes, band.output()); };
}

PlaneKernel::Body body_for(const ops::Activate& op, const Step& /*step*/) {
  return [op](const Band& band) {
    band.microkernels.activate(op.activation, band.input(0), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::Add& op, const Step& step) {
  const Shape& shape = step.output.shape;
  const Shape& source = step.inputs[1].shape;
  const bool ends_within_a_block = source.channels < shape.channels && source.channels % step.output.block() != 0;
  if (op.weighted || source.height != shape.height || source.width != shape.width || ends_within_a_block)
    return nullptr;
  return [op, source_blocks = step.inputs[1].blocks()](const Band& band) {
    const bool adds = band.block < source_blocks;
    if (adds) band.microkernels.add(band.input(0), band.input(1), band.output(), band.vectors());
    band.microkernels.activate(op.activation, adds ? band.output() : band.input(0), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::Multiply& op, const Step& step) {
  const Shape& factors = step.inputs[0].shape;
  const bool per_channel = factors == Shape{step.output.shape.channels, 1, 1};
  if (!per_channel && factors != step.output.shape) return nullptr;
  return [op, per_channel](const Band& band) {
    band.microkernels.scale(band.input(1), per_channel ? band.input(0, 0) : band.input(0),
                            per_channel ? 0 : band.microkernels.lanes, band.output(), band.vectors());
    band.microkernels.activate(op.activation, band.output(), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::GlobalAverage& /*op*/, const Step& /*step*/) {
  return [](const Band& band) { band.microkernels.average(band.input(0), pixels(band.shape(0)), band.output()); };
}

PlaneKernel::Body body_for(const ops::Upsample& op, const Step& /*step*/) {
  return [op](const Band& band) {
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      band.microkernels.upsample_row(op, band.input(0, y / op.stride), band.shape(0).width, band.output(y));
    }
  };
}

PlaneKernel::Body body_for(const ops::Pool& op, const Step& /*step*/) {
  if (op.kind != ops::Pool::Kind::max) return nullptr;
  return [op](const Band& band) {
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      const ops::Span rows = ops::pool_span(op, y, op.stride.height, band.shape(0).height);
      band.microkernels.max_pool_row(op, {band.input(0, rows.begin), rows.end - rows.begin, band.shape(0).width},
                                     band.scratch, band.output(y), band.width());
    }
  };
}

PlaneKernel::Body body_for(const ops::Downsample& op, const Step& /*step*/) {
  return [op](const Band& band) {
    const int lanes = band.microkernels.lanes;
    const Stride used = Stride{band.width()} * op.stride;
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      std::copy_n(band.input(0, y * op.stride), used * lanes, band.scratch);
      for (int i = 1; i < op.stride; ++i)
        band.microkernels.add(band.scratch, band.input(0, y * op.stride + i), band.scratch, used);
      float* const out = band.output(y);
      std::fill_n(out, band.width() * lanes, 0.F);
      for (Stride x = 0; x < used; ++x) {
        for (int lane = 0; lane < lanes; ++lane)
          out[x / op.stride * lanes + lane] += op.scale * band.scratch[x * lanes + lane];
      }
    }
  };
}

PlaneKernel::Body body_for(const ops::Embed& op, const Step& step) {
  const int lanes = step.output.block();
  const int end = op.first_channel + step.inputs[0].shape.channels;
  if (op.scale != 1 || op.first_channel % lanes != 0 || (end % lanes != 0 && end != op.shape.channels)) return nullptr;
  return [op, lanes](const Band& band) {
    const DeviceTensor& input = band.arguments.inputs[0];
    const Shape& from = band.shape(0);
    const int block = band.block - op.first_channel / lanes;
    std::fill_n(band.output(), band.vectors() * lanes, 0.F);
    if (block < 0 || block >= input.layout.blocks()) return;
    const int first = ceil_div(std::max(-op.left, 0), op.stride.width);
    const int last = std::min(from.width, ceil_div(std::max(band.width() - op.left, 0), op.stride.width));
    for (int y = band.first_row; y < band.first_row + band.rows && first < last; ++y) {
      const int row = ops::position_at(y - op.top, op.stride.height, from.height);
      if (row < 0) continue;
      band.microkernels.spread(block_of(input, band.image, block) + (Stride{row} * from.width + first) * lanes,
                               last - first, band.output(y) + (op.left + first * op.stride.width) * lanes,
                               op.stride.width);
    }
  };
}

PlaneKernel::Body body_for(const ops::Interleave& op, const Step& step) {
  const int lanes = step.output.block();
  if (op.shape.channels % lanes != 0) return nullptr;
  return [op, lanes](const Band& band) {
    const Shape& from = band.shape(0);
    std::fill_n(band.output(), band.vectors() * lanes, 0.F);
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      const int row = (y + op.offset) / op.stride;
      for (int x = 0; x < std::min(op.stride, band.width()) && row < from.height; ++x) {
        const int phase = (y + op.offset) % op.stride * op.stride + (x + op.offset) % op.stride;
        const int first = (x + op.offset) / op.stride;
        const int count = std::min(from.width - first, ceil_div(band.width() - x, op.stride));
        if (count <= 0) continue;
        const int block = phase * (op.shape.channels / lanes) + band.block;
        band.microkernels.spread(
            block_of(band.arguments.inputs[0], band.image, block) + (Stride{row} * from.width + first) * lanes, count,
            band.output(y) + Stride{x} * lanes, op.stride);
      }
    }
  };
}

PlaneKernel::Body body_for(const ops::Dropout& op, const Step& /*step*/) {
  return [op](const Band& band) {
    const ops::DropoutMask mask = ops::dropout_mask(op, band.arguments.parameters[0].as<float>(), band.image);
    const int lanes = band.microkernels.lanes;
    const float* const in = band.input(0);
    float* const out = band.output();
    for (int lane = 0; lane < lanes; ++lane) {
      const int first = ops::flat_index(band.shape(0), band.block * lanes + lane, band.first_row, 0);
      for (int i = 0; i < band.vectors(); ++i)
        out[i * lanes + lane] = in[i * lanes + lane] * ops::dropout_factor(mask, first + i);
    }
  };
}

PlaneKernel::Body body_for(const ops::Gradient<ops::Activate>& gradient, const Step& /*step*/) {
  return [activation = gradient.op.activation](const Band& band) {
    band.microkernels.activation_gradient(activation, band.input(1), band.input(0), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::Gradient<ops::Pool>& gradient, const Step& /*step*/) {
  if (gradient.op.kind != ops::Pool::Kind::max) return nullptr;
  return [op = gradient.op](const Band& band) {
    band.microkernels.max_pool_gradient(op, {band.input(0), band.shape(0).height, band.shape(0).width},
                                        {band.input(1), band.rows, band.width()}, band.output());
  };
}

std::unique_ptr<Kernel> head_kernel(const Machine& machine, const Step& step) {
  const auto* head = std::get_if<ops::Head>(&step.node.op);
  if (head == nullptr || step.trainable || !machine.reads_blocks(step.inputs[0]) || step.output.pixel_stride != 1) {
    return nullptr;
  }
  if (ops::is_yolo(*head)) return std::make_unique<YoloHead>(machine, step);
  const bool is_usual_region = head->kind == ops::Head::Kind::region && head->softmax && !head->tree;
  return is_usual_region ? std::make_unique<RegionHead>(machine, step) : nullptr;
}

}  // namespace

std::unique_ptr<Kernel> plane_kernel(const Machine& machine, const Step& step) {
  if (auto kernel = head_kernel(machine, step)) return kernel;
  if (!machine.is_blocked(step)) return nullptr;
  PlaneKernel::Body body = std::visit([&](const auto& op) { return body_for(op, step); }, step.node.op);
  return body ? std::make_unique<PlaneKernel>(machine, step, std::move(body)) : nullptr;
}

}  // namespace nightglass::cpu
