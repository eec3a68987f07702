#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backend/opencl/programs.h"
#include "backend/registry.h"

namespace nightglass::opencl {

class Accelerator;

/// A kernel of kernels/, which is built when it is first launched.
class ClKernel {
 public:
  struct Program {
    Source source;
    std::string definitions;
    std::mutex mutex{};
    Owned<cl_program> handle{};
  };

  ClKernel(const Accelerator& accelerator, Program& program, const std::string& name);

  /// "run the kernel ...", for messages.
  const std::string& action() const { return action_; }
  /// A kernel's arguments are state in the driver, so one thread at a time sets them and enqueues it.
  void use(FunctionRef<void(cl_kernel)> enqueue) const;

 private:
  const Accelerator& accelerator_;
  Program& program_;
  std::string name_;
  std::string action_;
  mutable std::mutex mutex_;
  mutable Owned<cl_kernel> handle_;
};

/// An OpenCL device with its context and its programs, which all models on it share. Any thread may call it.
class Accelerator {
 public:
  explicit Accelerator(Traits traits);

  const Traits& traits() const { return traits_; }
  const std::string& id() const { return traits_.id; }
  cl_context context() const { return context_.get(); }
  /// For frames, and for work that its caller waits for at once.
  cl_command_queue transfers() const { return transfers_.get(); }
  /// The size of a work-group, unless a kernel has its own: GROUP in the kernels.
  int group_items() const { return group_items_; }
  std::mutex& turns() const { return turns_; }
  /// OpenCL does not tell what other processes hold, so this counts our own allocations and the host's.
  std::size_t free_bytes() const;

  /// It lives as long as the accelerator. `definitions` are options such as "-DSTAGE=8".
  const ClKernel& find_kernel(Source source, const std::string& name, const std::string& definitions = "") const;
  Owned<cl_command_queue> make_queue() const;

 private:
  friend class BankedBuffer;

  Traits traits_;
  int group_items_;
  Owned<cl_context> context_;
  Owned<cl_command_queue> transfers_;
  mutable std::atomic<std::size_t> allocated_bytes_ = 0;
  mutable std::mutex turns_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<Source, std::string>, ClKernel::Program> programs_;
  mutable std::map<std::pair<ClKernel::Program*, std::string>, ClKernel> kernels_;
};

/// As `open`, on an accelerator of the caller's. Tests make one with other traits than the device reports.
std::shared_ptr<const Device> open_on(std::shared_ptr<const Accelerator> accelerator, const DeviceOptions& options);

/// A place in one allocation.
struct Location {
  cl_mem bank = nullptr;
  std::size_t offset = 0;
};

/// As many allocations as the device's largest makes necessary.
class BankedBuffer final : public Buffer {
 public:
  BankedBuffer(const Accelerator& accelerator, std::size_t bytes, cl_mem_flags flags = CL_MEM_READ_WRITE);
  BankedBuffer(const BankedBuffer&) = delete;
  BankedBuffer& operator=(const BankedBuffer&) = delete;
  ~BankedBuffer() override;

  /// Null for an address without a buffer.
  static Location locate(Address address);
  /// Calls `take(location, first, bytes)` for each part of a range that lies in one bank.
  static void for_each_part(Address address, std::size_t bytes,
                            FunctionRef<void(Location, std::size_t, std::size_t)> take);

  std::size_t size() const { return bytes_; }
  void* handle() const override { return banks_.front().get(); }
  void write(std::size_t offset, std::span<const std::byte> bytes) override;

 private:
  const Accelerator& accelerator_;
  std::size_t bytes_;
  std::vector<Owned<cl_mem>> banks_;
};

}  // namespace nightglass::opencl
