#pragma once

#include "backend/backend.h"
#include "backend/generic_kernel.h"

// What the back ends that compute in host memory have in common.
namespace nightglass {

inline FloatReader host_reader(const DeviceTensor& tensor, int image) {
  return {tensor.address.as<const float>(), tensor.layout, image};
}

/// There is nothing to upload: the frame is sampled where it lies.
class HostUpload final : public Upload {
 public:
  void start(const Frame& frame) override { frame_ = &frame; }
  static const Frame& frame_of(const Upload& upload) { return *static_cast<const HostUpload&>(upload).frame_; }

 private:
  const Frame* frame_ = nullptr;
};

/// Work is done by the time each call returns.
class HostQueue : public Queue {
 public:
  void detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) override;
  void read(Address from, std::span<std::byte> to) override;
};

class HostDevice : public Device {
 public:
  Precision precision() const override { return Precision::fp32; }
  std::unique_ptr<Buffer> allocate(std::size_t bytes) const override;
  std::unique_ptr<Upload> make_upload(const Shape& input) const override;
  std::unique_ptr<NmsRunner> make_nms_runner() const override;
};

DeviceInfo host_device_info(std::string id, std::string description);

/// Computes any step from the definitions in src/ops, in any layout.
class HostGenericKernel : public GenericKernel {
 public:
  using GenericKernel::GenericKernel;

 protected:
  /// The work falls into independent parts: rows of the output, runs of a reduction's items, or a loss's images.
  int parts(const Arguments& arguments) const;
  void compute(const Arguments& arguments, int part) const;
};

}  // namespace nightglass
