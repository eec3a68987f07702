#include "backend/opencl/host_buffer.h"

namespace nightglass::opencl {

HostBuffer::HostBuffer(const Accelerator& accelerator, std::size_t bytes, cl_mem_flags access)
    : buffer_(accelerator, bytes, access | CL_MEM_ALLOC_HOST_PTR),
      mapping_(nullptr, {accelerator, static_cast<cl_mem>(buffer_.handle())}) {
  map();
}

std::span<std::byte> HostBuffer::map() {
  const Unmapper& owner = mapping_.get_deleter();
  if (!mapping_) {
    check(owner.accelerator.id(), "map memory", [&] {
      cl_int code = CL_SUCCESS;
      mapping_.reset(static_cast<std::byte*>(cl().clEnqueueMapBuffer(owner.accelerator.transfers(), owner.memory,
                                                                     CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0,
                                                                     buffer_.size(), 0, nullptr, nullptr, &code)));
      return code;
    });
  }
  return {mapping_.get(), buffer_.size()};
}

void HostBuffer::unmap() {
  constexpr const char* kAction = "hand memory to the device";
  const Unmapper& owner = mapping_.get_deleter();
  check(owner.accelerator.id(), kAction, [&] {
    return cl().clEnqueueUnmapMemObject(owner.accelerator.transfers(), owner.memory, mapping_.get(), 0, nullptr,
                                        nullptr);
  });
  static_cast<void>(mapping_.release());  // NOLINT(bugprone-unused-return-value): it is unmapped
  check(owner.accelerator.id(), kAction, [&] { return cl().clFinish(owner.accelerator.transfers()); });
}

void HostBuffer::Unmapper::operator()(std::byte* bytes) const noexcept {
  gate.call_if_usable(
      [&] { cl().clEnqueueUnmapMemObject(accelerator.transfers(), memory, bytes, 0, nullptr, nullptr); });
  gate.call_if_usable([&] { cl().clFinish(accelerator.transfers()); });
}

}  // namespace nightglass::opencl
