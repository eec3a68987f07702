#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"

// All-reduce between devices, without the host. Failures throw DeviceError.
namespace nightglass {

/// One device's end of a group. Destroying it gives up the sums that are under way. That is quick if all ranks do it at
/// once, and otherwise takes some seconds.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// With its version. Communicators work together if these are equal.
  virtual std::string name() const = 0;
  /// NCCL's unique id. One rank makes it, and all join with it.
  virtual std::string make_group_id() = 0;
  /// Begins to join. The communicator is idle once all have.
  virtual void join(std::string_view group_id, int rank, int ranks) = 0;

  /// All-reduces floats over the group, in place: after the work that `queue` has now, and beside its later work.
  virtual void start_sum(Queue& queue, Address values, std::size_t count) = 0;
  /// Whether joining and every sum have ended.
  virtual bool is_idle() = 0;
};

/// A Device that can make a Communicator also derives from this.
class CommunicatingDevice {
 public:
  virtual ~CommunicatingDevice() = default;

  /// The same for one GPU whatever its number in a process, and for no other GPU anywhere.
  virtual std::string identity() const = 0;
  /// Throws, with the remedy, if its library cannot be used.
  virtual std::unique_ptr<Communicator> make_communicator() const = 0;
};

namespace cuda {
/// "NCCL 2.28.9". It needs no GPU. Throws DeviceError if the library is absent or too old.
std::string communicator_name();
}  // namespace cuda

}  // namespace nightglass
