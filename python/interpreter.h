#pragma once

// How the binding meets the interpreter: its lock, its strings and its exceptions.

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <string_view>
#include <thread>

#include "nightglass/error.h"

namespace nightglass::python {

namespace nb = nanobind;

/// Lets other Python threads run while it lives.
class ReleaseGil {
 public:
  ReleaseGil() : thread_(PyEval_SaveThread()) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;

  ~ReleaseGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // Before 3.14, an exiting interpreter ends a daemon thread here with pthread_exit. Unwinding any further would
      // abort the process, so the thread sleeps until the process is gone, as it does in later versions.
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* thread_;
};

template <class Body>
auto without_gil(const Body& body) {
  const ReleaseGil guard;
  return body();
}

/// Bytes that are not UTF-8 are kept as `os.fsdecode` keeps them, unless `errors` names another handler.
inline nb::object to_str(std::string_view text, const char* errors = "surrogateescape") {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Raises an `E` as the class of that name in `errors`, a module. A later call takes precedence over an earlier one.
template <class E>
void translate(const nb::module_& errors, const char* name) {
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const E& error) {
          PyErr_SetObject(static_cast<PyObject*>(type), to_str(error.what()).ptr());
        }
      },
      nb::object(errors.attr(name)).release().ptr());
}

inline void translate_errors() {
  const nb::module_ errors = nb::module_::import_("nightglass._errors");
  translate<std::bad_alloc>(errors, "MemoryError");
  translate<Error>(errors, "Error");
  translate<ArgumentError>(errors, "ArgumentError");
  translate<InputError>(errors, "InputError");
  translate<OutputError>(errors, "OutputError");
  translate<DeviceError>(errors, "DeviceError");
  translate<MemoryError>(errors, "MemoryError");
  translate<DivergenceError>(errors, "DivergenceError");
  translate<RankError>(errors, "RankError");
  translate<TimeoutError>(errors, "TimeoutError");
}

}  // namespace nightglass::python
