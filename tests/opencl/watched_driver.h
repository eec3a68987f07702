#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <type_traits>

#include "backend/opencl/driver.h"

namespace nightglass::test {

/// While it lives, every OpenCL call passes through it. It counts calls and objects, and can make a call fail.
class WatchedDriver {
 public:
  WatchedDriver() : real_(opencl::cl()) {
    watcher = this;
#define NG_WATCH(name) Hook<&opencl::Functions::name>::install(#name);
    NG_OPENCL_FUNCTIONS(NG_WATCH)
#undef NG_WATCH
  }
  WatchedDriver(const WatchedDriver&) = delete;
  WatchedDriver& operator=(const WatchedDriver&) = delete;
  ~WatchedDriver() { opencl::cl() = real_; }

  /// Contexts, queues, buffers, programs, kernels and events that were made since it began, less those released.
  long live_objects() const { return live_objects_; }
  /// The most launches that were made without a wait for any.
  long longest_run() const { return longest_run_; }
  /// Of the functions whose names start so.
  long calls(const std::string& prefix) const {
    long count = 0;
    for (const auto& [name, made] : calls_) count += name.starts_with(prefix) ? made : 0;
    return count;
  }

  /// The `nth` call of a function from now gives `code`, once.
  void fail(const std::string& function, long nth, cl_int code) { fault_ = {function, calls_[function] + nth, code}; }

 private:
  template <auto kMember>
  struct Hook;

  template <class Result, class... Args, Result (*opencl::Functions::*kMember)(Args...)>
  struct Hook<kMember> {
    static inline std::string name;

    static void install(const char* own_name) {
      name = own_name;
      opencl::cl().*kMember = call;
    }

    static Result call(Args... args) {
      const cl_int fault = watcher->count_call(name);
      const auto last = std::get<sizeof...(Args) - 1>(std::tuple(args...));
      // Work that is waited for ends all the same.
      if (fault != CL_SUCCESS && name != "clFinish") {
        if constexpr (std::is_pointer_v<Result>) {
          *last = fault;
          return nullptr;
        } else {
          return fault;
        }
      }
      const Result result = (watcher->real_.*kMember)(args...);
      if constexpr (std::is_same_v<decltype(last), cl_event* const>) watcher->count_objects(last != nullptr ? 1 : 0);
      if constexpr (std::is_pointer_v<Result>) {
        watcher->count_objects(result != nullptr && name.starts_with("clCreate") ? 1 : 0);
        return result;
      } else {
        watcher->count_objects(name.starts_with("clRelease") ? -1 : 0);
        return fault != CL_SUCCESS ? fault : result;
      }
    }
  };

  cl_int count_call(const std::string& name) {
    const std::lock_guard lock(mutex_);
    if (name == "clEnqueueNDRangeKernel") longest_run_ = std::max(longest_run_, ++run_);
    if (name == "clWaitForEvents" || name == "clEnqueueReadBuffer" || name == "clFinish") run_ = 0;
    const long number = ++calls_[name];
    return name == fault_.function && number == fault_.number ? fault_.code : CL_SUCCESS;
  }

  void count_objects(int change) {
    const std::lock_guard lock(mutex_);
    live_objects_ += change;
  }

  static inline WatchedDriver* watcher = nullptr;

  opencl::Functions real_;
  std::mutex mutex_;
  std::map<std::string, long> calls_;
  long live_objects_ = 0;
  long run_ = 0;
  long longest_run_ = 0;
  struct {
    std::string function;
    long number = 0;
    cl_int code = CL_SUCCESS;
  } fault_;
};

}  // namespace nightglass::test
