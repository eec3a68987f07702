// Plain loops over the definitions in src/ops, on one thread and in Darknet's own layout: what the other back ends are
// tested against, and the shortest example of a back end.

#include "backend/host.h"
#include "backend/registry.h"
#include "base/os.h"

namespace nightglass::reference {
namespace {

class ReferenceKernel final : public HostGenericKernel {
 public:
  using HostGenericKernel::HostGenericKernel;

  void launch(Queue& /*queue*/, const Arguments& arguments) const override {
    for (int part = 0; part < parts(arguments); ++part) compute(arguments, part);
  }
};

class ReferenceQueue final : public HostQueue {
 public:
  void sample(std::span<Upload* const> uploads, const DeviceTensor& input) override {
    auto* value = input.address.as<float>();
    for (const Upload* upload : uploads) {
      const Frame& frame = HostUpload::frame_of(*upload);
      for (int c = 0; c < frame.pixels.channels; ++c) {
        for (const ops::Tap& row : frame.rows) {
          for (const ops::Tap& column : frame.columns) {
            *value++ = ops::sample(frame.pixels, c, row, column, frame.round_to_byte);
          }
        }
      }
    }
  }
};

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(Precision precision) : precision_(precision) {}

  Precision precision() const override { return precision_; }
  DeviceInfo info() const override { return devices().front(); }
  Concurrency concurrency() const override { return {.contexts = os::usable_cores()}; }
  Layout layout(const Shape& shape, Role /*role*/) const override { return planar_layout(shape); }
  bool fuses_pool(const ops::Convolution& /*convolution*/, const Layout& /*input*/) const override { return false; }

  std::unique_ptr<Kernel> select(const Graph& graph, const Step& step, bool /*lean*/) const override {
    return std::make_unique<ReferenceKernel>(graph, step);
  }

  std::unique_ptr<Queue> make_queue(int /*batch*/) const override { return std::make_unique<ReferenceQueue>(); }

 private:
  Precision precision_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  return {host_device_info("reference", "plain loops, for checking the others")};
}

std::shared_ptr<const Device> open(const DeviceOptions& options) {
  return std::make_shared<ReferenceDevice>(options.precision.value_or(Precision::fp32));
}

}  // namespace nightglass::reference
