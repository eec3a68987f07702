#pragma once

// How the binding meets the interpreter: the GIL, signals, strings and exceptions.

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <string_view>
#include <thread>

#include "base/function_ref.h"
#include "nightglass/error.h"
#include "nightglass/pipeline.h"

namespace nightglass::python {

namespace nb = nanobind;

/// Before 3.14, an exiting interpreter ends a daemon thread that wants the GIL with pthread_exit. Unwinding through C++
/// would abort the process, so the thread sleeps until the process is gone, as it does in later versions.
[[noreturn]] inline void wait_for_exit() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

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
      wait_for_exit();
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

/// The only safe way to run Python code from here. Any thread may call it.
inline void with_gil(FunctionRef<void()> body) {
  if (Py_IsInitialized() == 0) wait_for_exit();
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    body();
    PyGILState_Release(state);
  } catch (const std::exception&) {
    PyGILState_Release(state);
    throw;
  } catch (...) {
    wait_for_exit();
  }
}

/// For use in `with_gil`. It holds no nanobind object meanwhile, whose destructor could run without the GIL at exit.
inline void call(nb::handle function, nb::object arguments) {
  PyObject* tuple = arguments.release().ptr();
  PyObject* result = PyObject_CallObject(function.ptr(), tuple);
  Py_DECREF(tuple);
  if (result == nullptr) throw nb::python_error();
  Py_DECREF(result);
}

/// Limits how often long work takes the GIL, for which it may have to wait.
class Throttle {
 public:
  bool is_due() {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return false;
    next_ = now + std::chrono::milliseconds(100);
    return true;
  }

 private:
  std::chrono::steady_clock::time_point next_{};
};

/// Runs Python's signal handlers, and throws what they raise, such as KeyboardInterrupt. Needs the GIL.
inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Lets Ctrl-C stop work that runs without the GIL.
inline Progress interruptible() {
  return [throttle = Throttle()](std::size_t /*done*/, std::size_t /*total*/) mutable {
    if (throttle.is_due()) with_gil([] { check_signals(); });
  };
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
