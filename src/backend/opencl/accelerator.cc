#include "backend/opencl/accelerator.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backend/driver_gate.h"
#include "backend/registry.h"
#include "base/errors.h"
#include "base/os.h"

namespace nightglass::opencl {
namespace {

int choose_group_items(const Traits& traits) {
  // Several warps or wavefronts of any GPU. A processor runs a work-group's items in turn, and gains nothing by more.
  const std::size_t wanted = traits.is_cpu ? 32 : 128;
  constexpr std::size_t kLocalBytesOfItem = 64;  // group_sum takes 32, and a little more
  return static_cast<int>(std::bit_floor(
      std::min({wanted, static_cast<std::size_t>(traits.most_group_items), traits.local_bytes / kLocalBytesOfItem})));
}

Owned<cl_context> make_context(const Traits& traits) {
  const std::array<cl_context_properties, 3> properties{CL_CONTEXT_PLATFORM,
                                                        reinterpret_cast<cl_context_properties>(traits.platform), 0};
  try {
    return create(traits.id, "create a context", cl().clCreateContext, properties.data(), 1U, &traits.device, nullptr,
                  nullptr);
  } catch (const DeviceError& error) {
    throw UnusableDevice(error.what());  // a broken driver still lists its devices
  }
}

}  // namespace

ClKernel::ClKernel(const Accelerator& accelerator, Program& program, const std::string& name)
    : accelerator_(accelerator), program_(program), name_(name), action_("run the kernel " + name) {}

void ClKernel::use(FunctionRef<void(cl_kernel)> enqueue) const {
  const std::lock_guard lock(mutex_);
  if (!handle_) {
    const std::lock_guard building(program_.mutex);
    if (!program_.handle) {
      program_.handle = build_program(accelerator_.traits(), accelerator_.context(), program_.source,
                                      fmt::format("-DGROUP={} {}", accelerator_.group_items(), program_.definitions));
      guard_exit();  // a driver may start its compiler only now
    }
    handle_ = create(accelerator_.id(), "create the kernel " + name_, cl().clCreateKernel, program_.handle.get(),
                     name_.c_str());
  }
  enqueue(handle_.get());
}

Accelerator::Accelerator(Traits traits)
    : traits_(std::move(traits)),
      group_items_(choose_group_items(traits_)),
      context_(make_context(traits_)),
      transfers_(make_queue()) {
  guard_exit();
}

std::size_t Accelerator::free_bytes() const {
  const std::size_t left = traits_.total_bytes - std::min(traits_.total_bytes, allocated_bytes_.load());
  return traits_.shares_host_memory ? std::min(left, os::memory_status().available) : left;
}

const ClKernel& Accelerator::find_kernel(Source source, const std::string& name, const std::string& definitions) const {
  const std::lock_guard lock(mutex_);
  ClKernel::Program& program = programs_.try_emplace({source, definitions}, source, definitions).first->second;
  return kernels_.try_emplace({&program, name}, *this, program, name).first->second;
}

Owned<cl_command_queue> Accelerator::make_queue() const {
  return create(id(), "create a queue", cl().clCreateCommandQueue, context(), traits_.device,
                cl_command_queue_properties{0});
}

BankedBuffer::BankedBuffer(const Accelerator& accelerator, std::size_t bytes, cl_mem_flags flags)
    : accelerator_(accelerator), bytes_(std::max(bytes, kAlignment)) {
  const std::size_t bank_bytes = accelerator.traits().bank_bytes;
  const std::string action = "allocate " + describe_bytes(bytes);
  for (std::size_t first = 0; first < bytes_; first += bank_bytes) {
    banks_.push_back(create(accelerator.id(), action, cl().clCreateBuffer, accelerator.context(), flags,
                            std::min(bank_bytes, bytes_ - first), nullptr));
    if ((flags & CL_MEM_ALLOC_HOST_PTR) != 0) continue;
    // Drivers allocate at the first use. A lack of memory should show now, and not in the middle of a run.
    check(accelerator.id(), action, [&] {
      const std::byte any{};
      return cl().clEnqueueWriteBuffer(accelerator.transfers(), banks_.back().get(), CL_TRUE, 0, 1, &any, 0, nullptr,
                                       nullptr);
    });
  }
  check(accelerator.id(), action, [&] { return cl().clFinish(accelerator.transfers()); });
  accelerator.allocated_bytes_ += bytes_;
}

BankedBuffer::~BankedBuffer() {
  accelerator_.allocated_bytes_ -= bytes_;
}

Location BankedBuffer::locate(Address address) {
  if (address.buffer == nullptr) return {};
  const auto& buffer = static_cast<const BankedBuffer&>(*address.buffer);
  // What has no bytes may lie at the very end.
  const std::size_t offset = address.offset < buffer.bytes_ ? address.offset : 0;
  const std::size_t bank_bytes = buffer.accelerator_.traits().bank_bytes;
  return {buffer.banks_[offset / bank_bytes].get(), offset % bank_bytes};
}

void BankedBuffer::for_each_part(Address address, std::size_t bytes,
                                 FunctionRef<void(Location, std::size_t, std::size_t)> take) {
  const std::size_t bank_bytes = static_cast<const BankedBuffer&>(*address.buffer).accelerator_.traits().bank_bytes;
  for (std::size_t done = 0; done < bytes;) {
    const Location location = locate(address + done);
    const std::size_t count = std::min(bytes - done, bank_bytes - location.offset);
    take(location, done, count);
    done += count;
  }
}

void BankedBuffer::write(std::size_t offset, std::span<const std::byte> bytes) {
  constexpr const char* kAction = "write to the device";
  for_each_part({this, offset}, bytes.size(), [&](Location to, std::size_t first, std::size_t count) {
    check(accelerator_.id(), kAction, [&] {
      return cl().clEnqueueWriteBuffer(accelerator_.transfers(), to.bank, CL_TRUE, to.offset, count, &bytes[first], 0,
                                       nullptr, nullptr);
    });
  });
  // A blocking write promises only that the host's bytes are free again.
  check(accelerator_.id(), kAction, [&] { return cl().clFinish(accelerator_.transfers()); });
}

}  // namespace nightglass::opencl
