#pragma once

#include <array>
#include <mutex>
#include <span>

#include "backend/opencl/accelerator.h"
#include "backend/opencl/arguments.h"

namespace nightglass::opencl {

/// The work-groups of a launch.
struct Grid {
  std::int64_t groups = 0;
  int group_items = 0;
  double group_effort = 0;  ///< Roughly, in operations.
};

/// For `items` items in work-groups of the usual size.
Grid grid_of(const Accelerator& accelerator, std::int64_t items, double item_effort);

/// One argument of a launch. An address or a tensor fills two of the kernel's: ADDRESS or TENSOR in kernels/common.cl.
class Argument {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Argument(const Address& address);
  Argument(const DeviceTensor& tensor);
  /// The rest must outlive it.
  Argument(std::span<const std::byte> value) : value_(value) {}
  template <class T>
    requires std::is_trivially_copyable_v<T>
  Argument(const T& value) : value_(std::as_bytes(std::span(&value, 1))) {}
  // NOLINTEND(google-explicit-constructor)

  /// Sets the kernel's arguments from `index` on, and moves that along.
  cl_int set(cl_kernel kernel, cl_uint& index) const;

 private:
  enum class Kind : std::uint8_t { value, address, tensor };

  Kind kind_ = Kind::value;
  std::span<const std::byte> value_;
  Location location_;
  View view_;
};

/// Does nothing for no event.
void wait_for(const Accelerator& accelerator, Owned<cl_event> event);

/// A command queue that never runs far ahead of the device, and whose launches are short. One thread uses it at a time.
class Stream {
 public:
  explicit Stream(const Accelerator& accelerator) : accelerator_(accelerator), queue_(accelerator.make_queue()) {}

  const Accelerator& accelerator() const { return accelerator_; }

  /// `after` is a command of another queue, which must have been flushed.
  void launch(const ClKernel& compiled, const Grid& grid, std::initializer_list<Argument> arguments,
              cl_event after = nullptr);
  /// Keeps other streams from doing the same meanwhile, except while this one waits for the device. Threads that enter
  /// a driver together put each other to sleep, and each launch then takes several times as long.
  void take_turn(FunctionRef<void()> launches);
  void clear(Address address, std::size_t bytes);

  /// Both wait.
  void write(Address to, std::span<const std::byte> bytes);
  void read(Address from, std::span<std::byte> to);
  void finish();

 private:
  /// Commands go to the device in bundles, of which only so many are under way.
  static constexpr int kBundleCommands = 32;
  static constexpr int kBundles = 4;

  /// `command` enqueues one, and leaves its event at the place that it is given, if any.
  void enqueue(double effort, FunctionRef<void(cl_event*)> command);
  void forget_bundles();

  const Accelerator& accelerator_;
  std::array<Owned<cl_event>, kBundles> bundle_ends_;
  std::size_t bundle_ = 0;
  int commands_ = 0;  // in this bundle
  double effort_ = 0;
  std::unique_lock<std::mutex>* turn_ = nullptr;
  Owned<cl_command_queue> queue_;
};

}  // namespace nightglass::opencl
