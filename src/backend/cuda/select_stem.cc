#include "backend/cuda/hopper_kernel.h"
#include "backend/cuda/kernels/stem.h"
#include "backend/cuda/select.h"

namespace nightglass::cuda {
namespace {

class StemKernel final : public Kernel {
 public:
  StemKernel(const Step& first, const Step& second, const Capabilities& gpu)
      : first_(first, kThinBlock),
        second_(GemmWeights(second, kBlock), gpu, Extra::nothing),
        between_(second.inputs[0].shape) {}

  std::string name() const override { return "first two convolutions"; }
  std::size_t weight_bytes() const override { return second_offset() + second_.weight_bytes(); }

  void load(const Graph& graph, Address weights) const override {
    first_.load(graph, weights);
    second_.load(graph, weights + second_offset());
  }

  void launch(Queue& queue, const Arguments& arguments) const override {
    Arguments later = arguments;
    later.weights = arguments.weights + second_offset();
    HopperConvolution second = second_.job_for(later);
    second.input = {.shape = between_};
    launch_stem(stream_of(queue), first_.job_for(arguments), second);
  }

 private:
  std::size_t second_offset() const { return round_up(first_.bytes(), Buffer::kAlignment); }

  GemmWeights first_;
  HopperKernel second_;
  Shape between_;
};

/// The step's plain convolution, if it is 3x3 with a padding of 1.
const ops::Convolution* plain_3x3(const Step& step) {
  const ops::Convolution* op = plain_convolution(step);
  return op != nullptr && op->size == Size{3, 3} && op->padding == 1 && op->dilation == 1 ? op : nullptr;
}

}  // namespace

std::unique_ptr<Kernel> fuse_stem(const Step& first, const Step& second, const Capabilities& gpu) {
  const ops::Convolution* a = plain_3x3(first);
  const ops::Convolution* b = plain_3x3(second);
  if (!gpu.hopper || a == nullptr || b == nullptr || !suits_epilogue(second)) return nullptr;
  const Layout& image = first.inputs[0];
  const bool suits = is_readable(image, ElementType::float16, kThinBlock) && image.pixel_stride == kThinBlock &&
                     image.shape.width % 2 == 0 && (a->stride == Size{1, 1} || a->stride == Size{2, 2}) &&
                     a->filters == kStemChannels && b->stride == Size{2, 2} && b->filters <= kStemFilters;
  const ops::Activation activation = a->epilogue.activation;
  const bool is_usual = activation == ops::Activation::leaky || activation == ops::Activation::mish ||
                        activation == ops::Activation::swish;
  if (!suits || !is_usual) return nullptr;
  Step in_half = second;  // also in int8, since what lies between is not stored
  in_half.inputs[0].type = ElementType::float16;
  return std::make_unique<StemKernel>(first, in_half, gpu);
}

}  // namespace nightglass::cuda
