#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "base/function_ref.h"
#include "ops/nms.h"

// The part of the back-end boundary that serves combined NMS.
namespace nightglass {

/// Combined NMS on one device. Any number of threads may call it at once: each call has a workspace of its own.
/// A `stream` is the caller's, as in DeviceStream.
class NmsRunner {
 public:
  virtual ~NmsRunner() = default;

  /// Names the memory that it works in. Runners with the same name can use each other's arrays.
  virtual std::string_view memory() const = 0;
  virtual bool holds(const void* address) const = 0;
  /// Between its memory and the host's, in either direction, after the work on `stream`. Waits.
  virtual void copy(void* to, const void* from, std::size_t bytes, void* stream) const = 0;

  /// For arrays in its own memory. It may return with the work still on `stream`. `threads` is 0 for all.
  virtual void run(const ops::NmsJob& job, int threads, void* stream) const = 0;
  /// For arrays in host memory. Waits.
  virtual void run_from_host(const ops::NmsJob& job, int threads) const = 0;
};

/// For the back ends that compute in host memory.
class HostNmsRunner : public NmsRunner {
 public:
  static constexpr std::string_view kMemory = "the host";

  std::string_view memory() const final { return kMemory; }
  bool holds(const void* address) const final;
  void copy(void* to, const void* from, std::size_t bytes, void* stream) const final;
  void run(const ops::NmsJob& job, int threads, void* /*stream*/) const final { run_from_host(job, threads); }
};

/// One of a job's arrays, for checking it and for copying it between memories.
template <class Data>
struct NmsArray {
  const char* name;
  Data* data;
  std::size_t bytes;
};

std::array<NmsArray<const void>, 2> inputs_of(const ops::NmsJob& job);
std::array<NmsArray<void>, 4> outputs_of(const ops::NmsJob& job);

/// Of all the inputs and outputs together.
std::size_t array_bytes(const ops::NmsJob& job);

/// Runs `job` in other memory: `room` has `array_bytes`, `carry(to, from, bytes)` copies to it and from it, and
/// `run(job)` computes there.
void run_elsewhere(const ops::NmsJob& job, void* room, FunctionRef<void(void*, const void*, std::size_t)> carry,
                   FunctionRef<void(const ops::NmsJob&)> run);

}  // namespace nightglass
