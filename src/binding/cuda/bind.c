#include "binding/binding.h"

#include <sys/syscall.h>

#include "base/cuda_driver.h"
#include "binding/ctrl_c.h"
#include "lowland/gpu.h"
#include "runtime/cuda/nvrtc.h"

static PyObject *count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    int gpus = 0;
    ll_error error;
    return ll_gpu_count(&gpus, &error) == LL_OK ? PyLong_FromLong(gpus) : raise_error(&error);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int ordinal = 0;
    if (!PyArg_ParseTuple(arguments, "i", &ordinal)) return NULL;
    ll_gpu gpu;
    ll_error error;
    if (ll_gpu_describe(ordinal, &gpu, &error) != LL_OK) return raise_error(&error);
    return Py_BuildValue("siin", gpu.name, gpu.arch, gpu.processors, (Py_ssize_t)gpu.memory_bytes);
}

static PyObject *nvrtc(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    NvrtcFacts facts;
    ll_error error;
    if (nvrtc_find(&facts, &error) != LL_OK) return raise_error(&error);
    return Py_BuildValue("Nii", PyUnicode_DecodeFSDefault(facts.path), facts.major, facts.minor);
}

static PyObject *cubin(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ll_source source = {.target.backend = LL_BACKEND_CUDA, .name = "a kernel"};
    if (!PyArg_ParseTuple(arguments, "si", &source.text, &source.target.cuda_arch)) return NULL;
    Bytes built = {0};
    ll_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ll_status status = nvrtc_build(&source, &built, &error);
    PyEval_RestoreThread(thread);
    if (status != LL_OK) return raise_error(&error);
    PyObject *bytes = PyBytes_FromStringAndSize((char *)built.data, (Py_ssize_t)built.size);
    free(built.data);
    return bytes;
}

static bool gives_up(const void *presses_at_start) {
    if (syscall(SYS_gettid) != getpid()) return ctrl_c_ends_call(*(const uint64_t *)presses_at_start);
    PyGILState_STATE lock = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(lock);
    return has_raised;
}

static PyObject *wait_for_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int ordinal = 0;
    PyObject *handle;
    if (!PyArg_ParseTuple(arguments, "iO", &ordinal, &handle)) return NULL;
    void *stream = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
    uint64_t presses = ctrl_c_presses();
    bool switched = false;
    ll_error error;
    if (cuda_enter(ordinal, &switched, &error) != LL_OK) return raise_error(&error);
    PyThreadState *thread = PyEval_SaveThread();
    int result = cuda_await(stream, gives_up, &presses);
    PyEval_RestoreThread(thread);
    cuda_leave(switched);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(result != CUDA_NOT_READY);
}

static PyMethodDef functions[] = {
    {"count", count, METH_NOARGS, "How many GPUs there are. Starts the driver; raises, with the reason, if none."},
    {"describe", describe, METH_VARARGS, "A GPU's name, compute capability times ten, processors and bytes of memory."},
    {"nvrtc", nvrtc, METH_NOARGS, "NVRTC's path, and its major and minor version. Raises if there is none."},
    {"cubin", cubin, METH_VARARGS, "Compile CUDA C for a compute capability times ten. Needs no GPU."},
    {"wait_for_stream", wait_for_stream, METH_VARARGS,
     "Wait for a GPU's CUstream, until it is done or has failed. Ctrl-C raises; off the main thread it gives False."},
    {NULL},
};

int bind_cuda(PyObject *module) {
    PyObject *folders = PySys_GetObject("path");
    for (Py_ssize_t index = 0; folders && PyList_Check(folders) && index < PyList_GET_SIZE(folders); index++) {
        PyObject *folder = NULL;
        if (!PyUnicode_FSConverter(PyList_GET_ITEM(folders, index), &folder)) PyErr_Clear();
        if (folder && PyBytes_AS_STRING(folder)[0] == '/') nvrtc_add_package_folder(PyBytes_AS_STRING(folder));
        Py_XDECREF(folder);
    }
    return PyModule_AddFunctions(module, functions);
}
