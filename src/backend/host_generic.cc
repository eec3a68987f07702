#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "backend/host.h"
#include "backend/stored_weights.h"
#include "ops/derivatives.h"
#include "ops/losses.h"
#include "ops/reductions.h"

namespace nightglass {
namespace {

template <class Op>
concept Reduction = std::is_base_of_v<ops::Reduction, Op>;
template <class Op>
concept Loss = std::is_base_of_v<ops::Loss, Op>;

/// Items that read no tensor are too little work to hand out one by one.
int items_in_part(const Arguments& arguments) {
  return arguments.inputs.empty() ? 4096 : 1;
}

FloatReader input_of(const Arguments& arguments, std::size_t index, int image) {
  return index < arguments.inputs.size() ? host_reader(arguments.inputs[index], image) : FloatReader{};
}

/// For the operations that may meet tensors of 8 or 16 bits.
struct TypedReader {
  DeviceTensor tensor{};
  int image = 0;
  ops::Quantization rounding{};  ///< Of an int8 convolution's input.

  const Shape& shape() const { return tensor.layout.shape; }

  float operator()(int channel, int y, int x) const {
    const Layout& layout = tensor.layout;
    const std::int64_t i = layout.index(image, channel, y, x);
    if (layout.type == ElementType::uint8) return layout.quantization.dequantize(tensor.address.as<std::uint8_t>()[i]);
    if (layout.type == ElementType::bfloat16)
      return std::bit_cast<float>(std::uint32_t{tensor.address.as<std::uint16_t>()[i]} << 16);
    const float value = tensor.address.as<float>()[i];
    return rounding ? rounding.dequantize(rounding.quantize(value)) : value;
  }
};

void write_element(const DeviceTensor& tensor, std::int64_t i, float value) {
  if (tensor.layout.type == ElementType::uint8) {
    tensor.address.as<std::uint8_t>()[i] = tensor.layout.quantization.quantize(value);
  } else if (tensor.layout.type == ElementType::bfloat16) {
    tensor.address.as<std::uint16_t>()[i] = to_bfloat16(value);
  } else {
    tensor.address.as<float>()[i] = value;
  }
}

template <class Op>
ops::Quantization input_rounding(const Op& op) {
  if constexpr (std::is_same_v<Op, ops::Convolution>) return op.quantization;
  return {};
}

template <class Op, class Reader>
void compute_row(const Op& op, ops::Operands<Reader>& operands, const DeviceTensor& output, int image, int y) {
  const Layout& layout = output.layout;
  for (int x = 0; x < layout.shape.width; ++x) {
    for (int c = 0; c < layout.shape.channels + layout.padding; ++c) {
      write_element(output, layout.index(image, c, y, x),
                    c < layout.shape.channels ? ops::evaluate(op, operands, c, y, x) : 0);
    }
  }
}

template <class Op>
void compute_loss(const Op& op, const ops::Operands<FloatReader>& in) {
  const int slots = ops::loss_slots(op, in.input.shape());
  for (int slot = 0; slot < slots; ++slot) ops::begin_slot(op, in, slot);
  ops::LossSums of_truths;
  ops::apply_truths(op, in, {0, 1}, of_truths.values);
  std::array<double, ops::LossSums::kCount> totals{};
  std::ranges::copy(of_truths.values, totals.begin());
  for (int slot = 0; slot < slots; ++slot) {
    ops::LossSums own;
    ops::finish_slot(op, in, slot, own.values);
    std::ranges::transform(totals, own.values, totals.begin(), std::plus());
  }
  std::ranges::transform(totals, ops::stored_sums(in), [](double total) { return static_cast<float>(total); });
}

}  // namespace

int HostGenericKernel::parts(const Arguments& arguments) const {
  const auto count = [&]<class Op>(const Op& op) {
    if constexpr (Reduction<Op>) return ceil_div(op.count, items_in_part(arguments));
    return arguments.batch * (Loss<Op> ? 1 : arguments.output.layout.shape.height);
  };
  return std::visit(count, op());
}

void HostGenericKernel::compute(const Arguments& arguments, int part) const {
  const DeviceTensor& output = arguments.output;
  const auto run = [&]<class Op>(const Op& op) {
    if constexpr (Reduction<Op>) {
      ops::BatchOperands<FloatReader> operands{input_of(arguments, 0, 0), input_of(arguments, 1, 0), arguments.batch};
      find_parameters(arguments, operands.parameters);
      const int items = items_in_part(arguments);
      for (int i = part * items; i < std::min(op.count, (part + 1) * items); ++i) ops::reduce(op, operands, i);
    } else if constexpr (Loss<Op>) {
      ops::Operands<FloatReader> operands{.input = input_of(arguments, 0, part),
                                          .delta = output.address.as<float>() + part * output.layout.image_stride};
      find_parameters(arguments, operands.parameters);
      compute_loss(op, operands);
    } else if constexpr (!OneOf<Op, ops::Concat, ops::Slice>) {
      const Shape& shape = output.layout.shape;
      const int image = part / shape.height;
      if constexpr (OneOf<Op, ops::Convolution, ops::Pool, ops::Upsample, ops::Copy>) {
        if (input_rounding(op) || arguments.inputs[0].layout.type != ElementType::float32) {
          ops::Operands<TypedReader> typed{
              {arguments.inputs[0], image, input_rounding(op)}, {arguments.inputs.back(), image}, shape};
          find_parameters(arguments, typed.parameters);
          return compute_row(op, typed, output, image, part % shape.height);
        }
      }
      ops::Operands<FloatReader> operands{input_of(arguments, 0, image), input_of(arguments, 1, image), shape};
      find_parameters(arguments, operands.parameters);
      compute_row(op, operands, output, image, part % shape.height);
    }
  };
  std::visit(run, op());
}

}  // namespace nightglass
