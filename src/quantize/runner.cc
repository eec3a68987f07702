#include "quantize/runner.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/registry.h"
#include "media/frame.h"
#include "passes/quantize.h"
#include "runtime/fit.h"

namespace nightglass::calibration {
namespace {

ExecutionPlan plan_on_cpu(const Graph& graph, const Calibration& calibration, int threads, bool for_watching) {
  const bool has_int8 = std::ranges::any_of(calibration.convolutions, [](const auto& one) { return !!one.input; });
  ExecutionPlan plan(open_device("cpu", has_int8 ? "int8" : "fp32", threads), graph,
                     {.calibration = std::make_shared<Calibration>(calibration), .fuse_steps = !for_watching});
  require_room(plan, 1, {.free = plan.device->info().free_bytes});
  return plan;
}

/// A small map is taken whole, since the few pixels on an object hold its largest values. `turn` moves the selection.
void gather_pixels(const DeviceTensor& tensor, std::size_t turn, std::vector<float>& values) {
  constexpr std::int64_t kMostPixels = 3000;
  const Layout& layout = tensor.layout;
  std::int64_t step = ceil_div(pixels(layout.shape), kMostPixels);
  while (std::gcd(step, layout.shape.width) != 1) ++step;  // or it would keep to a few columns
  std::vector<std::int64_t> offsets(layout.shape.channels);
  for (int c = 0; c < layout.shape.channels; ++c) offsets[c] = layout.index(0, c, 0, 0);

  const auto first = static_cast<std::int64_t>(turn % step);
  values.resize(ceil_div(pixels(layout.shape) - first, step) * offsets.size());
  const float* from = tensor.address.as<const float>() + first * layout.pixel_stride;
  for (std::size_t i = 0, pixel = 0; i < values.size(); pixel += step) {
    for (const std::int64_t offset : offsets) values[i++] = from[pixel * layout.pixel_stride + offset];
  }
}

}  // namespace

Runner::Runner(const Graph& graph, const Calibration& calibration, int threads, bool for_watching)
    : program_(plan_on_cpu(graph, calibration, threads, for_watching), threads),
      context_(program_, 1),
      upload_(program_.device().make_upload(program_.plan().input_shape())) {}

Request Runner::request_for(const Image& picture) const {
  const ops::Pixels source = pixels_for_network(picture, picture.view().channels).pixels;
  return {.frame = make_frame(source, source.size, Fit::stretch, Resize::darknet), .upload = upload_.get()};
}

std::vector<std::vector<float>> Runner::outputs(const Image& picture) {
  Request request = request_for(picture);
  std::vector<std::vector<float>> values;
  for (const TensorId output : graph().outputs) values.emplace_back(elements(graph().shapes[output]));
  request.outputs.assign(values.begin(), values.end());
  upload_->start(request.frame);
  context_.run(std::array{&request});
  return values;
}

void Runner::watch(const Image& picture, Watcher watcher) {
  Request request = request_for(picture);
  upload_->start(request.frame);
  const std::vector<std::size_t> steps = passes::convolution_nodes(graph());  // nothing is fused, so each node is one
  std::vector<float> values;
  context_.run_watched(std::array{&request}, [&](std::size_t step, const DeviceTensor& input) {
    const auto found = std::ranges::find(steps, step);
    if (found == steps.end() || std::get<ops::Convolution>(graph().nodes[step].op).groups > 1) return;
    gather_pixels(input, watched_, values);
    watcher(found - steps.begin(), values);
  });
  ++watched_;
}

}  // namespace nightglass::calibration
