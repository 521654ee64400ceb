// The functions of lowland.device.shim. Its stub, shim.pyi, says what each does.
#include "graph.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>

#include <bit>
#include <sys/syscall.h>
#include <unistd.h>

namespace lowland {
namespace {

std::function<void()> calling(py::object function) {
    return [kept = function.release()] {
        py::gil_scoped_acquire lock;
        kept();
    };
}

void run_signal_handlers() {
    if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized()) return;
    py::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
}

void install(bool as_cuda, int device_count, py::object start, py::object wait_for_collectives) {
    TORCH_CHECK(!c10::impl::hasDeviceGuardImpl(c10::kPrivateUse1) && !at::isPrivateUse1HooksRegistered(),
                "another package has taken PyTorch's PrivateUse1 device");
    if (as_cuda) label = {c10::kCUDA, c10::DispatchKey::CUDA};
    backing.device_count = static_cast<DeviceIndex>(device_count);
    lasting<Callbacks>() = {
        calling(std::move(start)), calling(std::move(wait_for_collectives)), run_signal_handlers, {}};
    install_guard();
    install_allocator();
    install_pinned_allocator();
    install_hooks();
    install_routes();
    if (!as_cuda) install_autocast();
}

void report_host_memory(py::object function) {
    lasting<Callbacks>().host_memory_info = [kept = function.release()](int index) {
        py::gil_scoped_acquire lock;
        return kept(index).cast<std::pair<size_t, size_t>>();
    };
}

struct Pooling {
    MemorySource source;
    const MemorySource *outer = nullptr;

    Pooling(int index, const py::object &take)
        : source{static_cast<DeviceIndex>(index), [index, take](size_t bytes) {
                     py::gil_scoped_acquire lock;
                     return take(bytes, index).cast<at::Tensor>().storage();
                 }} {}
};

void check_memory(const at::Tensor &tensor, c10::DeviceType type) {
    TORCH_CHECK_VALUE(has_plain_memory(tensor, type), "expected a strided tensor with its own ", type, " memory");
    TORCH_CHECK_VALUE(fits_storage(tensor), "the memory of this tensor of shape ", tensor.sizes(),
                      " has been freed: its storage has ", tensor.storage().nbytes(), " bytes");
}

Device checked_device(int index) {
    TORCH_CHECK(index >= 0 && index < MAX_DEVICES, "there is no device ", label.type, ":", index);
    return npu_device(static_cast<DeviceIndex>(index));
}

at::Tensor as_npu(const at::Tensor &tensor, int index, bool is_result) {
    ensure_started();
    Device npu = checked_device(index);
    if (capture && tensor.device() == npu) return tensor;
    check_memory(tensor, backing.type);
    TORCH_CHECK_VALUE(!backing.gpu || backing_device(npu) == tensor.device(), npu, " is on ", backing_device(npu),
                      ", not on this tensor's GPU");
    if (is_result) adopt(tensor.storage(), npu);
    return alias(tensor, npu_storage(tensor.storage(), npu));
}

bool is_npu_tensor(PyObject *object) {
    if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(THPVariableClass))) return false;
    return THPVariable_Unpack(object).key_set().has_backend(c10::toBackendComponent(label.key));
}

// The launcher calls this for every tensor of a launch.
bool outgrows_storage(PyObject *object) {
    if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(THPVariableClass))) return false;
    const at::Tensor &tensor = THPVariable_Unpack(object);
    return has_own_storage(tensor) && !fits_storage(tensor);
}

// Those from here to `quick_functions` are on the paths of torch_npu's operators, where pybind11 would cost more than
// they do.
PyObject *python_is_npu(PyObject *, PyObject *object) { return PyBool_FromLong(is_npu_tensor(object)); }

PyObject *python_is_capturing(PyObject *, PyObject *) { return PyBool_FromLong(capture != nullptr); }

PyObject *python_has_memory(PyObject *, PyObject *object) {
    HANDLE_TH_ERRORS
    bool is_tensor = PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject *>(THPVariableClass));
    return PyBool_FromLong(is_tensor && has_memory(THPVariable_Unpack(object)));
    END_HANDLE_TH_ERRORS
}

// A capture sees only what is done to the device's own tensors.
PyObject *python_as_backing(PyObject *, PyObject *object) {
    if (!is_npu_tensor(object) || capture) return Py_NewRef(object);
    HANDLE_TH_ERRORS
    refuse_behind_replay("an operator");
    check_memory(THPVariable_Unpack(object), label.type);
    return THPVariable_Wrap(as_backing(THPVariable_Unpack(object)));
    END_HANDLE_TH_ERRORS
}

PyObject *call_allocating(PyObject *, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a function to call");
    AllocatingFor scope(c10::impl::getDeviceGuardImpl(label.type)->getDevice().index());
    return PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, keywords);
}

// False unless the value is a number, a string, None, a list of integers, or a tensor that nothing is following.
bool add_to_signature(std::vector<int64_t> &words, PyObject *value, const at::Tensor &output) {
    words.push_back(reinterpret_cast<intptr_t>(Py_TYPE(value)));
    if (THPVariable_CheckExact(value)) {
        const at::Tensor &tensor = THPVariable_Unpack(value);
        if (!has_memory(tensor) || tensor.is_neg() || tensor.requires_grad() || tensor._fw_grad(0).defined())
            return false;
        words.insert(words.end(), {int64_t(tensor.scalar_type()), int64_t(tensor.device().type()),
                                   tensor.device().index(), tensor.is_alias_of(output), tensor.dim()});
        words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
        words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
    } else if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        words.push_back(PySequence_Fast_GET_SIZE(value));
        for (PyObject *item : c10::ArrayRef(PySequence_Fast_ITEMS(value), PySequence_Fast_GET_SIZE(value)))
            if (!PyLong_CheckExact(item) || !add_to_signature(words, item, output)) return false;
    } else if (PyLong_Check(value)) {
        int overflow = 0;
        words.push_back(PyLong_AsLongLongAndOverflow(value, &overflow));
        return !overflow;
    } else if (PyFloat_CheckExact(value)) {
        words.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(value)));
    } else if (PyUnicode_CheckExact(value)) {
        words.push_back(PyUnicode_GET_LENGTH(value));
        for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(value); at++) words.push_back(PyUnicode_READ_CHAR(value, at));
    } else {
        return value == Py_None;
    }
    return true;
}

PyObject *call_signature(PyObject *, PyObject *const *values, Py_ssize_t count) {
    HANDLE_TH_ERRORS
    constexpr c10::DispatchKeySet TRACERS({c10::DispatchKey::Python, c10::DispatchKey::PreDispatch,
                                           c10::DispatchKey::Tracer, c10::DispatchKey::FuncTorchDynamicLayerFrontMode});
    if (count < 1 || !THPVariable_CheckExact(values[0]) ||
        c10::impl::tls_local_dispatch_key_set().included_.has_any(TRACERS))
        Py_RETURN_NONE;
    std::vector<int64_t> words;
    words.reserve(256);
    for (PyObject *value : c10::ArrayRef(values, count))
        if (!add_to_signature(words, value, THPVariable_Unpack(values[0]))) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize(reinterpret_cast<const char *>(words.data()),
                                     Py_ssize_t(words.size() * sizeof(int64_t)));
    END_HANDLE_TH_ERRORS
}

PyMethodDef quick_functions[] = {
    {"call_signature", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_signature)), METH_FASTCALL,
     nullptr},
    {"is_npu", python_is_npu, METH_O, nullptr},
    {"has_memory", python_has_memory, METH_O, nullptr},
    {"is_capturing", python_is_capturing, METH_NOARGS, nullptr},
    {"as_backing", python_as_backing, METH_O, nullptr},
    {"call_allocating", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_allocating)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

void bind(py::module_ &module) {
    bind_backend(module);
    bind_graphs(module);
    if (PyModule_AddFunctions(module.ptr(), quick_functions) < 0) throw py::error_already_set();
    module.attr("storage_test") = py::capsule(reinterpret_cast<void *>(outgrows_storage), "outgrows_storage");
    module.def("install", install);
    module.def("start", start);
    module.def("report_host_memory", report_host_memory);
    py::class_<Pooling>(module, "Pooling")
        .def(py::init<int, const py::object &>())
        .def("__enter__", [](Pooling &self) { self.outer = set_memory_source(&self.source); })
        .def("__exit__", [](Pooling &self, const py::args &) { set_memory_source(self.outer); });
    module.def(
        "started", +[] { return backing.started.load(); });
    module.def(
        "device_count", +[] { return +backing.device_count; });
    module.def(
        "current_device", +[] { return +c10::impl::getDeviceGuardImpl(label.type)->getDevice().index(); });
    module.def("prepare_autograd_engine", prepare_autograd_engine);
    module.def(
        "default_generator", +[](DeviceIndex index) {
            return py::reinterpret_steal<py::object>(THPGenerator_Wrap(default_generator(index)));
        });
    module.def("as_npu", as_npu);
    module.def("holding_memory", holding_memory);
    module.def(
        "follow", +[](const at::Tensor &tensor) { follow_backing(tensor.storage()); });
    module.def("limit_memory", limit_memory);
    module.def("resize_storage", resize_storage);
    module.def("route", route);
    module.def("divert", divert);
    module.def("divert_few_rows", divert_few_rows);
    module.def("widen", widen);
    module.def(
        "number_of", +[](c10::ScalarType dtype) { return static_cast<int>(dtype); });
    module.def(
        "autocast", +[](const std::string &name, uint64_t rule) { autocast(name, static_cast<Cast>(rule)); });
}

} // namespace
} // namespace lowland

PYBIND11_MODULE(lowland_shim, module) { lowland::bind(module); }
