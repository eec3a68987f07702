#pragma once

// Models by name. Results go as tuples, in the order of the fields in _pull.py.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "datasets.h"
#include "nightglass/pull.h"

namespace nightglass::python {

/// Between a download on a thread of its own and the Python thread that watches it.
class PullWatch {
 public:
  void stop() { stop_ = true; }

  PullOptions options(const std::string& mirror = "") {
    return {mirror, [this](const PullProgress& progress) {
              if (stop_) throw Error("the download was stopped");
              const std::lock_guard lock(mutex_);
              if (!news_.empty() && news_.back().file == progress.file) news_.pop_back();
              news_.push_back(progress);
            }};
  }

  /// The latest of each file since the last call.
  nb::list take() {
    const std::vector<PullProgress> news = [this] {
      const std::lock_guard lock(mutex_);
      return std::exchange(news_, {});
    }();
    nb::list rows;
    for (const auto& [file, done, total] : news) rows.append(ToPython::record(file, done, total));
    return rows;
  }

 private:
  std::atomic<bool> stop_ = false;
  std::mutex mutex_;
  std::vector<PullProgress> news_;
};

inline nb::object to_record(const KnownModel& m) {
  return ToPython::record(m.name, m.cfg.string(), m.weights.string(), m.names.string(), m.bytes, m.pulled);
}

inline void bind_pull(nb::module_& module) {
  nb::class_<PullWatch>(module, "PullWatch")
      .def(nb::init<>())
      .def("stop", &PullWatch::stop)
      .def("take", &PullWatch::take);
  module.def("known_models", [] {
    nb::list rows;
    for (const KnownModel& model : without_gil(known_models)) rows.append(to_record(model));
    return rows;
  });
  module.def("pull", [](const std::string& name, const std::string& mirror, PullWatch& watch) {
    return to_record(without_gil([&] { return pull(name, watch.options(mirror)); }));
  });
  module.def("locate", [](const std::filesystem::path& given, int needs, PullWatch& watch) {
    return to_str(without_gil([&] { return locate(given, static_cast<Needs>(needs), watch.options()); }).string());
  });
}

}  // namespace nightglass::python
