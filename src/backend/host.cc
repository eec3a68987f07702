#include "backend/host.h"

#include <cstring>

#include "base/errors.h"
#include "base/fault.h"
#include "base/os.h"
#include "detect/decode.h"
#include "detect/suppress.h"

namespace nightglass {
namespace {

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(std::size_t bytes)
      : bytes_(std::max<std::size_t>(bytes, 1)), pages_(injected_fault() ? nullptr : os::allocate_pages(bytes_)) {
    if (pages_ == nullptr) {
      fail<MemoryError>("cpu: the system refused {}, with {} free. Close other programs, or use a smaller size",
                        describe_bytes(bytes), describe_bytes(os::memory_status().available));
    }
  }
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer() override { os::release_pages(pages_, bytes_); }

  void* handle() const override { return pages_; }
  void write(std::size_t offset, std::span<const std::byte> bytes) override {
    std::memcpy(static_cast<std::byte*>(pages_) + offset, bytes.data(), bytes.size());
  }

 private:
  std::size_t bytes_;
  void* pages_;
};

}  // namespace

void HostQueue::detect(const DetectionPlan& plan, std::span<DetectionJob* const> jobs) {
  int image = 0;
  for (DetectionJob* job : jobs) {
    std::vector<HostHead> heads;
    heads.reserve(plan.heads.size());
    for (const auto& [head, input, table] : plan.heads)
      heads.push_back({head, table.as<float>(), host_reader(input, image)});
    job->hits.clear();
    collect_hits(heads, job->threshold, job->to_image, job->hits);
    if (job->nms > 0) suppress_hits(job->hits, job->nms, plan.distance_power);
    ++image;
  }
}

void HostQueue::read(Address from, std::span<std::byte> to) {
  std::memcpy(to.data(), from.as<std::byte>(), to.size());
}

std::unique_ptr<Buffer> HostDevice::allocate(std::size_t bytes) const {
  return std::make_unique<HostBuffer>(bytes);
}

std::unique_ptr<Upload> HostDevice::make_upload(const Shape& /*input*/) const {
  return std::make_unique<HostUpload>();
}

DeviceInfo host_device_info(std::string id, std::string description) {
  const os::MemoryStatus memory = os::memory_status();
  return {std::move(id), std::move(description), "", {"fp32", "int8"}, memory.total, memory.available};
}

}  // namespace nightglass
