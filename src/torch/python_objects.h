// Python's objects, for code that runs on any thread, with or without the interpreter's lock.
#pragma once

#include <torch/csrc/autograd/python_variable.h>

namespace lowland {

namespace py = pybind11;

// Made with the lock. Copies come and go without it.
class Shared {
  public:
    Shared() = default;
    explicit Shared(py::handle object) : object(object.inc_ref().ptr(), release) {}

    py::handle operator*() const { return object.get(); }
    explicit operator bool() const { return object != nullptr; }

  private:
    static void release(PyObject *object) {
        if (!Py_IsInitialized()) return;
        py::gil_scoped_acquire lock;
        Py_DECREF(object);
    }

    std::shared_ptr<PyObject> object;
};

// Lets go of the lock for a wait, if this thread has it.
class Unlocked {
  public:
    Unlocked() : thread(PyGILState_Check() ? PyEval_SaveThread() : nullptr) {}
    Unlocked(const Unlocked &) = delete;
    ~Unlocked() noexcept(false) { // Python ends a daemon thread by unwinding from here
        if (thread) PyEval_RestoreThread(thread);
    }

  private:
    PyThreadState *thread;
};

// Work that was set down earlier runs as it was, whatever autograd, autocast and modes are doing on this thread.
struct PlainDispatch {
    c10::impl::ExcludeDispatchKeyGuard excluded{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                c10::autocast_dispatch_keyset | c10::python_ks};
    c10::AutoGradMode no_gradients{false};
};

// The parts of lowland.device.shim.
void bind_backend(py::module_ &module);
void bind_graphs(py::module_ &module);

} // namespace lowland
