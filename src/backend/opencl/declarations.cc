// Writes the C++ structs, enums and constants out in OpenCL C, with the offsets and values that the C++ compiler gave
// them. So kernels take an operation as it is, and nothing has to be kept in step by hand.

#include <fmt/core.h>

#include <map>
#include <string_view>
#include <typeindex>

#include "backend/opencl/arguments.h"
#include "ops/operands.h"
#include "ops/sampling.h"
#include "ops/training.h"

namespace nightglass::opencl {
namespace {

/// Takes the next name off "a, b, c".
std::string_view next_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(names.size(), name.size() + 2));
  return name;
}

struct Field {
  const void* address;
  std::size_t bytes;
  const std::type_info& type;

  template <class T>
  Field(const T& field)  // NOLINT(google-explicit-constructor)
      : address(&field), bytes(sizeof field), type(typeid(T)) {}
};

class Writer {
 public:
  /// `fields` are members of `whole`, in their order. Those that are left out become padding.
  void record(const char* name, const Field& whole, std::string_view names, std::initializer_list<Field> fields) {
    text += "typedef struct {\n";
    std::size_t end = 0;
    const auto pad_to = [&](std::size_t offset) {
      if (offset != end) text += fmt::format("  uchar padding_{}[{}];\n", end, offset - end);
    };
    for (const Field& field : fields) {
      const std::size_t offset = static_cast<const char*>(field.address) - static_cast<const char*>(whole.address);
      pad_to(offset);
      text += fmt::format("  {} {};\n", types_.at(field.type), next_name(names));
      end = offset + field.bytes;
    }
    pad_to(whole.bytes);
    text += fmt::format("}} {};\n", name);
    types_[whole.type] = name;
  }

  template <class Enum>
  void enumeration(const char* name, std::string_view names, std::initializer_list<Enum> values) {
    for (const Enum value : values) constant(fmt::format("{}::{}", name, next_name(names)), static_cast<int>(value));
    text += fmt::format("typedef {} {};\n", sizeof(Enum) == 1 ? "uchar" : "int", name);
    types_[typeid(Enum)] = name;
  }

  void constant(std::string_view name, int value) { text += fmt::format("#define {} ({})\n", name, value); }
  /// Nine digits name a float exactly. fmt leaves hexadecimal floats to printf, which follows the locale.
  void constant(std::string_view name, float value) { text += fmt::format("#define {} ({:.8e}f)\n", name, value); }

  std::string text;

 private:
  std::map<std::type_index, const char*> types_{
      {typeid(int), "int"}, {typeid(unsigned), "uint"}, {typeid(float), "float"}, {typeid(bool), "uchar"}};
};

// A class derived from the type can name its members as they stand in the list.
#define NG_RECORD(Type, ...)                                                            \
  {                                                                                     \
    struct Members : Type {                                                             \
      void write(Writer& to) const {                                                    \
        to.record(#Type, static_cast<const Type&>(*this), #__VA_ARGS__, {__VA_ARGS__}); \
      }                                                                                 \
    };                                                                                  \
    Members{}.write(out);                                                               \
  }

#define NG_VALUES(Scope, ...) out.enumeration(#Scope, #__VA_ARGS__, {__VA_ARGS__});
#define NG_ENUM(Type, ...)       \
  {                              \
    using enum Type;             \
    NG_VALUES(Type, __VA_ARGS__) \
  }

#define NG_CONSTANT(Type, name) out.constant(#Type "::" #name, Type::name);

using namespace ops;

void write_operations(Writer& out) {
  NG_ENUM(Activation, linear, relu, relu6, leaky, relie, ramp, elu, selu, swish, mish, hard_mish, logistic, loggy, tanh,
          hardtan, lhtan, plse, stair, gelu)
  NG_ENUM(NormalizeChannels::Kind, relu, softmax, softmax_from_max)
  NG_ENUM(Pool::Kind, max, average)
  NG_ENUM(Head::Kind, yolo, gaussian_yolo, region, detection)
  NG_ENUM(Head::Point, center, left_top, right_bottom)
  NG_CONSTANT(BatchNorm, kEpsilon)
  NG_CONSTANT(NormalizeChannels, kGuard)

  NG_RECORD(Size, width, height)
  NG_RECORD(Shape, channels, height, width)
  NG_RECORD(Epilogue, activation, residual, after_residual, pool)
  NG_RECORD(Convolution, filters, size, stride, padding, dilation, groups, epilogue, transposed)
  NG_RECORD(LocalConvolution, filters, size, stride, padding, output)
  NG_RECORD(BatchNorm, activation)
  NG_RECORD(Activate, activation)
  NG_RECORD(NormalizeChannels, kind)
  NG_RECORD(Sign, border)
  NG_RECORD(Pool, kind, size, stride, padding)
  NG_RECORD(GlobalAverage)
  NG_RECORD(ChannelMax, channels)
  NG_RECORD(Add, weighted, activation)
  NG_RECORD(Multiply, activation)
  NG_RECORD(Upsample, stride, scale)
  NG_RECORD(Downsample, stride, scale)
  NG_RECORD(Reorg, stride, reverse, yolov2_order)
  NG_RECORD(Crop, size, to_signed)
  NG_RECORD(Softmax, groups, temperature, tree)
  NG_RECORD(Constant, shape)
  NG_RECORD(Head, kind, classes, anchors, network, scale_xy, new_coords, point, softmax, tree, drop_weak_objects, side,
            squared_size)
  NG_RECORD(Copy)
  NG_RECORD(SoftmaxMemo, run, largest, sum)
}

void write_training(Writer& out) {
  NG_ENUM(ShortcutFactors::Normalization, none, relu, softmax)
  NG_ENUM(Overlap, iou, giou, diou, ciou)
  NG_CONSTANT(BatchStatistics, kRollingRate) {
    using enum LossSums::Kind;
    NG_VALUES(LossSums, cost, assigned, iou_losses, ious, rewritten, recalled, class_scores, objectness, any_objectness,
              squares, class_squares)
  }
  NG_CONSTANT(LossSums, kCount)

  NG_RECORD(Dropout, probability, salt)
  NG_RECORD(Embed, shape, first_channel, top, left, stride, scale)
  NG_RECORD(Interleave, shape, stride, offset)
  NG_RECORD(Reshape, shape)
  NG_RECORD(BatchStatistics, count)
  NG_RECORD(BatchNormSums, count, activation)
  NG_RECORD(PhaseKernels, filters, channels, size, stride)
  NG_RECORD(DeltaSums, count, weighted)
  NG_RECORD(ShortcutFactors, count, normalization, operands, columns, operand)
  NG_RECORD(Update, rate_scale, decay, momentum, adam, square_momentum, epsilon, clip, averaged, first_iteration)
  NG_RECORD(UpdateControls, iteration, rate, batch, velocity_correction, square_correction, average_keep, adopt_average)
  NG_RECORD(Controls, seed_low, seed_high, region_warm_up)
  NG_RECORD(YoloLoss, most_truths, head, all_anchors, truth_limit, mse, box_loss, anchor_measure, ignore_threshold,
            truth_threshold, anchor_threshold, box_weight, object_weight, class_weight, delta_weight, max_delta,
            label_smoothing, smooth_objectness, focal, iou_cost)
  NG_RECORD(RegionLoss, most_truths, head, truth_limit, ignore_threshold, box_weight, object_weight, no_object_weight,
            class_weight, match_anchors, rescore, focal)
  NG_RECORD(ClassLoss, most_truths, cross_entropy, scale, label_smoothing)
}

void write_arguments(Writer& out) {
  NG_ENUM(Sample, uint8, uint16, float32)
  NG_CONSTANT(Tap, kOutside)
  out.constant("kLetterboxGrey", kLetterboxGrey);
  out.constant("kPanel", kPanel);
  out.constant("kLargestMmaWindow", kLargestMmaWindow);
  out.constant("kMostSearched", kMostSearched);

  NG_RECORD(View, shape, padding, offset, image_stride, channel_stride, pixel_stride, is_half, reads_quads,
            writes_quads)
  NG_RECORD(Cursor, c, i, j)
  NG_RECORD(Gemm, op, output, channels, rows, columns, terms, slice_terms, stage)
  NG_RECORD(Tap, first, second, weight)
  NG_RECORD(Picture, first_column_tap, first_sample, row_stride, pixel_stride, channel_stride, sample, white,
            round_to_byte)
  NG_RECORD(Candidate, score, index)
  NG_RECORD(CenterBox, x, y, width, height)
  NG_RECORD(Hit, box, score, class_id, slot)
  NG_RECORD(BoxMapping, offset_x, offset_y, scale_x, scale_y)
  NG_RECORD(Search, first_image, images, slots, classes, rounds, distance_power)
  NG_RECORD(Query, threshold, nms, to_image)
  NG_RECORD(Tally, hits, unfinished, overflowed)
  NG_RECORD(NmsTask, images, boxes, classes, variants, rows, class_limit, iou_threshold, score_threshold, clip)
}

}  // namespace

const std::string& declarations() {
  // Never destroyed, because a thread may still be building a program when the process exits.
  static const std::string* const kText = [] {
    Writer out;
    write_operations(out);
    write_training(out);
    write_arguments(out);
    return new std::string(std::move(out.text));
  }();
  return *kText;
}

}  // namespace nightglass::opencl
