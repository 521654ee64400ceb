/* lowland._core.device. No C++ exception may reach Python's frames, so these functions call only what cannot throw
 * for the arguments that they have checked. */
#include "npu.h"

static PyTypeObject *tensor_type;

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"minor_version", "sample",      "sample_keys",     "cpu",   "cuda", "npu",
                            "dense_keys",    "python_keys", "machine_has_gpu", "start", NULL};
    int minor_version, machine_has_gpu;
    PyObject *sample;
    unsigned long long sample_keys;
    Settings given;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "iOK(HK)(HK)(HK)KKpO", names, &minor_version, &sample,
                                     &sample_keys, &given.cpu.number, &given.cpu.set, &given.cuda.number,
                                     &given.cuda.set, &given.npu.number, &given.npu.set, &given.dense_keys,
                                     &given.python_keys, &machine_has_gpu, &given.start))
        return NULL;
    if (tensor_type) return PyErr_Format(PyExc_RuntimeError, "the npu device is already installed");
    given.device_count = MAX_DEVICES;
    given.machine_has_gpu = machine_has_gpu;
    if (!libtorch_load(minor_version, sample, sample_keys)) return NULL;
    if (libtorch.guards[DEVICE_NPU])
        return PyErr_Format(PyExc_RuntimeError, "another package has taken PyTorch's PrivateUse1 device");
    settings = given;
    Py_INCREF(settings.start);
    if (!intercept_accelerator_queries() || !install_fallback()) return NULL;
    install_guard();
    install_allocator();
    install_hooks();
    tensor_type = (PyTypeObject *)Py_NewRef(Py_TYPE(sample));
    Py_RETURN_NONE;
}

static PyObject *note_pinning_sites(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *trial;
    int answer;
    if (!PyArg_ParseTuple(arguments, "Op", &trial, &answer)) return NULL;
    pinning_trial = answer ? TRIAL_ANSWERING_YES : TRIAL_ANSWERING_NO;
    PyObject *result = PyObject_CallNoArgs(trial);
    pinning_trial = NO_TRIAL;
    return result;
}

static bool choose_backing(int gpu_count) {
    backing.type = gpu_count ? DEVICE_CUDA : DEVICE_CPU;
    backing.allocator = gpu_count ? libtorch.allocator(&backing.type) : install_slack_allocator();
    backing.resize = libtorch.resize_cpu_storage;
    if (!gpu_count) return backing.allocator && share_cpu_attention_choice();
    void *library = libtorch_open("libtorch_cuda.so");
    backing.resize =
        library ? libtorch_symbol(library, "_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm") : NULL;
    backing.gpu_guard = libtorch.guards[DEVICE_CUDA];
    backing.gpu_hooks = libtorch.cuda_hooks();
    backing.gpu_count = (int8_t)gpu_count;
    return backing.resize != NULL;
}

static bool is_installed(void) {
    if (!tensor_type) PyErr_SetString(PyExc_RuntimeError, "the npu device is not installed");
    return tensor_type != NULL;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int count, gpu_count, counts_offsets;
    if (!PyArg_ParseTuple(arguments, "iip", &count, &gpu_count, &counts_offsets) || !is_installed()) return NULL;
    if (backing.started) Py_RETURN_NONE;
    if (count < 1 || count > MAX_DEVICES)
        return PyErr_Format(PyExc_ValueError, "expected 1 to %d npu devices", MAX_DEVICES);
    settings.device_count = (int8_t)count;
    backing.counts_offsets = counts_offsets && !gpu_count;
    if (!choose_backing(gpu_count) || !select_backing_kernels() || !intercept_default_generator()) return NULL;
    Py_RETURN_NONE;
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    if (!is_installed()) return NULL;
    if (!default_generators[settings.device_count - 1])
        return PyErr_Format(PyExc_RuntimeError, "the npu devices have no default generators yet");
    backing.started = true;
    Py_RETURN_NONE;
}

static bool is_device(int index) {
    bool exists = backing.started && index >= 0 && index < settings.device_count;
    if (!exists)
        PyErr_Format(PyExc_RuntimeError, "there is no device npu:%d: %d are visible", index, settings.device_count);
    return exists;
}

static PyObject *set_default_generator(PyObject *Py_UNUSED(module), PyObject *generator) {
    if (strcmp(Py_TYPE(generator)->tp_name, "torch._C.Generator") != 0 ||
        ((Generator *)unwrap(generator))->device.type != DEVICE_NPU)
        return PyErr_Format(PyExc_TypeError, "expected an npu generator");
    Generator *given = retain(unwrap(generator));
    default_generators[given->device.index] = given;
    Py_INCREF(generator);
    Py_RETURN_NONE;
}

static PyObject *route(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *overload;
    unsigned long long foreign_arguments;
    if (!PyArg_ParseTuple(arguments, "ssK", &name, &overload, &foreign_arguments) || !is_installed()) return NULL;
    return route_to_backing(name, overload, foreign_arguments) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *share(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *overload;
    if (!PyArg_ParseTuple(arguments, "ss", &name, &overload) || !is_installed()) return NULL;
    return share_cpu_kernel(name, overload) ? Py_NewRef(Py_None) : NULL;
}

static Tensor *tensor_in(PyObject *object) {
    if (!is_installed()) return NULL;
    if (PyObject_TypeCheck(object, tensor_type)) return unwrap(object);
    return (Tensor *)PyErr_Format(PyExc_TypeError, "expected a tensor, got %s", Py_TYPE(object)->tp_name);
}

static bool has_plain_memory(const Tensor *tensor, int8_t type) {
    const Storage *storage = tensor->storage;
    bool plain = storage && (fields_of(tensor)->keys & settings.dense_keys) && storage->memory.device.type == type &&
                 !storage->symbolic && (storage->memory.data || fields_of(tensor)->element_count == 0);
    if (!plain)
        PyErr_Format(PyExc_ValueError, "expected a strided tensor with its own %s memory",
                     type == DEVICE_NPU   ? "npu"
                     : type == DEVICE_CPU ? "cpu"
                                          : "cuda");
    return plain;
}

static PyObject *wrap_alias(const Tensor *source, Storage *storage) {
    Tensor *alias = new_alias(source, storage);
    PyObject *result = libtorch.wrap_tensor(&alias);
    release(alias);
    return result;
}

static bool is_npu_tensor(PyObject *object) {
    return tensor_type && PyObject_TypeCheck(object, tensor_type) &&
           fields_of(unwrap(object))->device.type == DEVICE_NPU;
}

static PyObject *divert(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *overload, *substitute;
    PyObject *samples;
    if (!PyArg_ParseTuple(arguments, "sssO!", &name, &overload, &substitute, &PyList_Type, &samples)) return NULL;
    uint64_t dtypes = 0;
    for (Py_ssize_t index = 0; index < PyList_Size(samples); index++) {
        Tensor *sample = tensor_in(PyList_GetItem(samples, index));
        if (!sample) return NULL;
        dtypes |= UINT64_C(1) << fields_of(sample)->dtype % 64;
    }
    return is_installed() && divert_dtypes(name, overload, substitute, dtypes) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_npu(PyObject *Py_UNUSED(module), PyObject *object) {
    return PyBool_FromLong(is_npu_tensor(object));
}

static PyObject *as_backing(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!is_npu_tensor(object)) return Py_NewRef(object);
    Tensor *tensor = unwrap(object);
    return has_plain_memory(tensor, DEVICE_NPU) ? wrap_alias(tensor, backing_storage(tensor->storage)) : NULL;
}

static PyObject *as_npu(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    int index;
    if (!PyArg_ParseTuple(arguments, "Oi", &object, &index)) return NULL;
    Tensor *tensor = tensor_in(object);
    if (!tensor || !is_device(index) || !has_plain_memory(tensor, backing.type)) return NULL;
    Device npu = {DEVICE_NPU, (int8_t)index};
    if (backing.gpu_count && backing_device(npu).index != fields_of(tensor)->device.index)
        return PyErr_Format(PyExc_ValueError, "npu:%d is on cuda:%d, not on this tensor's GPU", index,
                            backing_device(npu).index);
    return wrap_alias(tensor, npu_storage(tensor->storage, npu));
}

static PyObject *follow(PyObject *Py_UNUSED(module), PyObject *object) {
    Tensor *tensor = tensor_in(object);
    if (!tensor) return NULL;
    if (tensor->storage) follow_backing(tensor->storage);
    Py_RETURN_NONE;
}

static PyObject *current_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(npu_guard->methods->device(npu_guard).index);
}

static PyObject *set_device(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index;
    if (!PyArg_ParseTuple(arguments, "i", &index) || !is_device(index)) return NULL;
    npu_guard->methods->set_device_unchecked(npu_guard, (Device){DEVICE_NPU, (int8_t)index});
    Py_RETURN_NONE;
}

static PyObject *started(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(backing.started);
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(settings.device_count);
}

static PyObject *current_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index;
    if (!PyArg_ParseTuple(arguments, "i", &index) || !is_device(index)) return NULL;
    return PyLong_FromLongLong(npu_guard->methods->stream(npu_guard, (Device){DEVICE_NPU, (int8_t)index}).id);
}

static PyObject *set_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index;
    long long id;
    if (!PyArg_ParseTuple(arguments, "iL", &index, &id) || !is_device(index)) return NULL;
    npu_guard->methods->exchange_stream(npu_guard, (Stream){{DEVICE_NPU, (int8_t)index}, id});
    Py_RETURN_NONE;
}

static PyObject *run_backward(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    PyObject *engine, *engine_arguments;
    if (!PyArg_ParseTuple(arguments, "OO!", &engine, &PyTuple_Type, &engine_arguments)) return NULL;
    backward_depth++;
    PyObject *result = PyObject_Call(engine, engine_arguments, keywords);
    backward_depth--;
    return result;
}

static PyObject *memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index;
    if (!PyArg_ParseTuple(arguments, "i", &index) || !is_device(index)) return NULL;
    const Tally *bytes = &memory_use[index].bytes, *blocks = &memory_use[index].blocks;
    return Py_BuildValue("(lll)(lll)", (long)bytes->current, (long)bytes->peak, (long)bytes->allocated,
                         (long)blocks->current, (long)blocks->peak, (long)blocks->allocated);
}

static PyObject *reset_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index, peak;
    if (!PyArg_ParseTuple(arguments, "ip", &index, &peak) || !is_device(index)) return NULL;
    Tally *tallies[] = {&memory_use[index].bytes, &memory_use[index].blocks};
    for (int which = 0; which < 2; which++)
        *(peak ? &tallies[which]->peak : &tallies[which]->allocated) = tallies[which]->current;
    Py_RETURN_NONE;
}

#define WITH_KEYWORDS(function) (PyCFunction)(void (*)(void)) function, METH_VARARGS | METH_KEYWORDS

static PyMethodDef functions[] = {
    {"install", WITH_KEYWORDS(install), "Give PyTorch the device's allocator, guard, hooks and fallback."},
    {"note_pinning_sites", note_pinning_sites, METH_VARARGS, "Learn from a trial where PyTorch asks who pins memory."},
    {"prepare", prepare, METH_VARARGS, "Make so many devices, backed by so many GPUs, or by the CPU if none."},
    {"start", start, METH_NOARGS, "Open the prepared devices to every thread."},
    {"started", started, METH_NOARGS, "Whether the device has been used."},
    {"device_count", device_count, METH_NOARGS, "The number of devices, once started."},
    {"current_stream", current_stream, METH_VARARGS, "The id of this thread's stream on a device."},
    {"set_stream", set_stream, METH_VARARGS, "Choose this thread's stream on a device."},
    {"set_default_generator", set_default_generator, METH_O, "Make an npu generator its device's default."},
    {"route", route, METH_VARARGS, "Run an operator whole on the backing device."},
    {"divert", divert, METH_VARARGS, "Route an operator, but give the dtypes of some tensors to a substitute."},
    {"share", share, METH_VARARGS, "Use an operator's CPU kernel on npu tensors as they are."},
    {"as_backing", as_backing, METH_O,
     "An npu tensor's memory as a CPU or CUDA tensor. Anything else is returned as it is."},
    {"is_npu", is_npu, METH_O, "Whether an object is a tensor with npu memory."},
    {"as_npu", as_npu, METH_VARARGS, "A CPU or CUDA tensor's memory as an npu tensor."},
    {"follow", follow, METH_O, "Update an npu tensor whose memory has been moved through its backing tensor."},
    {"current_device", current_device, METH_NOARGS, "This thread's device."},
    {"set_device", set_device, METH_VARARGS, "Choose this thread's device."},
    {"run_backward", WITH_KEYWORDS(run_backward), "Call the autograd engine, hiding the device from it."},
    {"memory", memory, METH_VARARGS, "Current, peak and total use of a device: in bytes, and in blocks."},
    {"reset_memory", reset_memory, METH_VARARGS, "Reset a device's peaks, or else its totals."},
    {NULL},
};

int bind_device(PyObject *module) { return PyModule_AddFunctions(module, functions); }
