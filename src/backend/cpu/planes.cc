// Operations that treat each block of channels by itself. A task is a band of rows of one block.

#include <algorithm>
#include <functional>

#include "backend/cpu/kernel.h"
#include "ops/evaluate.h"

namespace nightglass::cpu {
namespace {

/// One task's share of the output.
struct Band {
  const Routines& routines;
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
    return block_of(tensor, image, block) + Stride{y} * tensor.layout.shape.width * routines.lanes;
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
        bands_(step.output.shape.height, ceil_div(kBandVectors, step.output.shape.width), machine.threads),
        body_(std::move(body)) {}

  std::string name() const override { return name_; }

 private:
  static constexpr int kBandVectors = 512;

  int tasks() const override { return bands_.count * blocks_; }
  std::size_t scratch_floats() const override { return input_row_; }

  void run(const Arguments& arguments, int image, int task, Worker worker) const override {
    const int band = task / blocks_;
    body_({machine.routines, arguments, image, task % blocks_, bands_.first(band), bands_.size(band), worker.scratch});
  }

  std::string name_;
  int blocks_;
  Stride input_row_;
  Runs bands_;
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
    const int first = band.block * band.routines.lanes;
    band.routines.head_to_planes(
        band.input(0), band.arguments.weights.as<float>() + 3 * first,
        std::min(band.routines.lanes, layout.shape.channels - first), band.vectors(),
        band.arguments.output.address.as<float>() + layout.index(band.image, first, band.first_row, 0),
        layout.block_stride);
  }

  ops::Head head_;
  int channels_;
};

// Each returns no body for a form of its operation that is left to the plain kernel.

PlaneKernel::Body body_for(const auto& /*op*/, const Step& /*step*/) {
  return nullptr;
}

PlaneKernel::Body body_for(const ops::Copy& /*op*/, const Step& /*step*/) {
  return [](const Band& band) { std::copy_n(band.input(0), band.vectors() * band.routines.lanes, band.output()); };
}

PlaneKernel::Body body_for(const ops::Activate& op, const Step& /*step*/) {
  return
      [op](const Band& band) { band.routines.activate(op.activation, band.input(0), band.output(), band.vectors()); };
}

PlaneKernel::Body body_for(const ops::Add& op, const Step& step) {
  const Shape& shape = step.output.shape;
  const Shape& source = step.inputs[1].shape;
  const bool ends_within_a_block = source.channels < shape.channels && source.channels % step.output.block() != 0;
  if (op.weighted || source.height != shape.height || source.width != shape.width || ends_within_a_block)
    return nullptr;
  return [op, source_blocks = step.inputs[1].blocks()](const Band& band) {
    const bool adds = band.block < source_blocks;
    if (adds) band.routines.add(band.input(0), band.input(1), band.output(), band.vectors());
    band.routines.activate(op.activation, adds ? band.output() : band.input(0), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::Multiply& op, const Step& step) {
  const Shape& factors = step.inputs[0].shape;
  const bool per_channel = factors == Shape{step.output.shape.channels, 1, 1};
  if (!per_channel && factors != step.output.shape) return nullptr;
  return [op, per_channel](const Band& band) {
    band.routines.scale(band.input(1), per_channel ? band.input(0, 0) : band.input(0),
                        per_channel ? 0 : band.routines.lanes, band.output(), band.vectors());
    band.routines.activate(op.activation, band.output(), band.output(), band.vectors());
  };
}

PlaneKernel::Body body_for(const ops::GlobalAverage& /*op*/, const Step& /*step*/) {
  return [](const Band& band) { band.routines.average(band.input(0), pixels(band.shape(0)), band.output()); };
}

PlaneKernel::Body body_for(const ops::Upsample& op, const Step& /*step*/) {
  return [op](const Band& band) {
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      band.routines.upsample_row(op, band.input(0, y / op.stride), band.shape(0).width, band.output(y));
    }
  };
}

PlaneKernel::Body body_for(const ops::Pool& op, const Step& /*step*/) {
  if (op.kind != ops::Pool::Kind::max) return nullptr;
  return [op](const Band& band) {
    for (int y = band.first_row; y < band.first_row + band.rows; ++y) {
      const ops::Span rows = ops::pool_span(op, y, op.stride.height, band.shape(0).height);
      band.routines.max_pool_row(op, {band.input(0, rows.begin), rows.end - rows.begin, band.shape(0).width},
                                 band.scratch, band.output(y), band.width());
    }
  };
}

bool is_yolo_output(const Machine& machine, const Step& step) {
  const auto* head = std::get_if<ops::Head>(&step.node.op);
  return head != nullptr && ops::is_yolo(*head) && machine.reads_blocks(step.inputs[0]) &&
         step.output.pixel_stride == 1;
}

}  // namespace

std::unique_ptr<Kernel> plane_kernel(const Machine& machine, const Step& step) {
  if (is_yolo_output(machine, step)) return std::make_unique<YoloHead>(machine, step);
  if (!machine.is_blocked(step)) return nullptr;
  PlaneKernel::Body body = std::visit([&](const auto& op) { return body_for(op, step); }, step.node.op);
  return body ? std::make_unique<PlaneKernel>(machine, step, std::move(body)) : nullptr;
}

}  // namespace nightglass::cpu
