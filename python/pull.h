#pragma once

// Models by name.

#include "records.h"

namespace nightglass::python {

/// `progress` is a Python function or None. Ctrl-C, or an exception from the function, stops the download.
inline PullOptions pull_options(const std::string& mirror, nb::handle progress) {
  return {mirror, [progress, throttle = Throttle()](const PullProgress& p) mutable {
            if (!throttle.is_due() && p.done != p.total) return;
            with_gil([&] {
              check_signals();
              if (!progress.is_none()) call(progress, ToPython::record(p.file, p.done, p.total));
            });
          }};
}

inline void bind_pull(nb::module_& module) {
  module.def("known_models", [] { return ToPython::of(without_gil(known_models)); });
  module.def("pull", [](const std::string& name, const std::string& mirror, const nb::callable& progress) {
    return ToPython::of(without_gil([&] { return pull(name, pull_options(mirror, progress)); }));
  });
  module.def("locate", [](const Path& given, int needs) {
    const PullOptions options = pull_options("", Py_None);
    return ToPython::of(without_gil([&] { return locate(given, static_cast<Needs>(needs), options); }));
  });
}

}  // namespace nightglass::python
