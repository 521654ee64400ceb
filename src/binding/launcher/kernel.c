/* One loaded specialisation. lowland.jit.CompiledKernel derives from it. */
#include "runtime/kernel.h"
#include "binding/compiler/builder.h"
#include "binding/launcher/launcher.h"

#include <structmember.h>

int kernel_is_current(const KernelObject *kernel) {
    for (Py_ssize_t index = 0; kernel->guards && index < PyTuple_GET_SIZE(kernel->guards); index++) {
        PyObject *const *guard = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(kernel->guards, index));
        PyObject *now = PyDict_Check(guard[0]) ? Py_XNewRef(PyDict_GetItemWithError(guard[0], guard[1]))
                                               : PyObject_GetAttr(guard[0], guard[1]);
        bool is_same = (now ? now : absent) == guard[2];
        Py_XDECREF(now);
        if (!now && PyErr_Occurred()) {
            if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
            PyErr_Clear();
        }
        if (!is_same) return 0;
    }
    return 1;
}

static int find_stream(PyObject *place, ll_launch *launch) {
    PyObject *ordinal = PyTuple_GET_ITEM(place, 2), *getter = PyTuple_GET_ITEM(place, 3);
    launch->device = (int)PyLong_AsLong(ordinal);
    if (getter == Py_None) return 0;
    PyObject *stream = PyObject_CallOneArg(getter, ordinal);
    if (stream) launch->stream = PyLong_AsVoidPtr(stream);
    Py_XDECREF(stream);
    return PyErr_Occurred() ? -1 : 0;
}

static int raise_failure(KernelObject *kernel, const ll_launch *launch, ll_status status, const ll_error *error) {
    if (status == LL_BAD_KERNEL && !error->site && kernel->label) raise_fault(kernel, launch);
    if (status == LL_BAD_KERNEL && error->site)
        Py_XDECREF(PyObject_CallMethod((PyObject *)kernel, "_raise_failure", "I", error->site));
    if (!PyErr_Occurred()) raise_error(error);
    if (status == LL_SYSTEM) note_gpu_suspects();
    return -1;
}

int kernel_launch(KernelObject *kernel, const int32_t grid[3], const Encoding *encoding, PyObject *place) {
    if (!kernel->kernel || kernel->argument_count > (uint32_t)encoding->slot_count) {
        PyErr_SetString(PyExc_RuntimeError, "the kernel is not loaded, or was compiled for other arguments");
        return -1;
    }
    ll_fault fault;
    ll_launch launch = {{grid[0], grid[1], grid[2]}, encoding->slots, .fault = &fault, .label = kernel->label};
    if (find_stream(place, &launch) < 0) return -1;
    ll_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ll_status status = ll_kernel_launch(kernel->kernel, &launch, &error);
    PyEval_RestoreThread(thread);
    return status == LL_OK ? 0 : raise_failure(kernel, &launch, status, &error);
}

int kernel_launch_again(PyObject *owner, const int32_t grid[3], const uint64_t *slots) {
    KernelObject *kernel = (KernelObject *)PyTuple_GET_ITEM(owner, 0);
    PyObject *place = PyTuple_GET_ITEM(owner, 1);
    ll_fault fault;
    ll_launch launch = {{grid[0], grid[1], grid[2]}, slots, .fault = &fault, .label = kernel->label};
    if (PyTuple_GET_ITEM(place, 3) != Py_None) {
        PyGILState_STATE lock = PyGILState_Ensure();
        int found = find_stream(place, &launch);
        PyGILState_Release(lock);
        if (found < 0) return -1;
    }
    ll_error error;
    ll_status status = ll_kernel_launch(kernel->kernel, &launch, &error);
    if (status == LL_OK) return 0;
    PyGILState_STATE lock = PyGILState_Ensure();
    raise_failure(kernel, &launch, status, &error);
    PyGILState_Release(lock);
    return -1;
}

static PyObject *launch_slots(KernelObject *self, PyObject *arguments) {
    int32_t grid[3];
    const char *slots;
    Py_ssize_t size;
    PyObject *place;
    if (!PyArg_ParseTuple(arguments, "(iii)y#O!", &grid[0], &grid[1], &grid[2], &slots, &size, &PyTuple_Type, &place))
        return NULL;
    Encoding encoding;
    if ((size_t)size > sizeof encoding.slots || PyTuple_GET_SIZE(place) < 4)
        return PyErr_Format(PyExc_ValueError, "expected at most %d slots, and a Place", MAX_SLOTS);
    encoding_start(&encoding, NULL);
    encoding.slot_count = (int)(size / (Py_ssize_t)sizeof *encoding.slots);
    memcpy(encoding.slots, slots, size);
    return kernel_launch(self, grid, &encoding, place) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *load(KernelObject *self, PyObject *arguments) {
    BuilderObject *builder;
    const char *texts;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O!y#", &builder_type, &builder, &texts, &size)) return NULL;
    if (!self->label && !(self->label = label_create(texts, (size_t)size))) return NULL;
    ll_source source = builder->compiled.source;
    if (!source.text) return PyErr_Format(PyExc_ValueError, "the builder has not compiled its kernel");
    if (source.in_order && self->has_barrier)
        return PyErr_Format(PyExc_ValueError,
                            "%s exchanges tiles, so its programs run in order, and cannot meet at sync_block_all",
                            source.name);
    if (source.target.backend == LL_BACKEND_CUDA && supervise_gpu_faults() < 0) return NULL;
    if (source.can_be_stopped && supervise_gpu_loops() < 0) return NULL;
    ll_kernel *kernel;
    ll_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ll_status status = supervised_load(&source, &kernel, &error);
    PyEval_RestoreThread(thread);
    if (status != LL_OK) return status == LL_INTERRUPTED ? NULL : raise_error(&error);
    if (self->kernel) { /* another thread was quicker, and may be running it */
        ll_kernel_free(kernel);
        Py_RETURN_NONE;
    }
    self->kernel = kernel;
    self->argument_count = source.argument_count;
    Py_RETURN_NONE;
}

static PyObject *file(KernelObject *self, PyObject *Py_UNUSED(none)) {
    uint64_t entry = 0;
    const char *path = self->kernel ? cpu_kernel_file(self->kernel, &entry) : NULL;
    return Py_BuildValue("NK", PyUnicode_DecodeFSDefault(path ? path : ""), (unsigned long long)entry);
}

static PyObject *watch(KernelObject *self, PyObject *arguments) {
    PyObject *guards;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &guards)) return NULL;
    if (self->guards) return PyErr_Format(PyExc_ValueError, "the kernel has its guards already");
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(guards); index++) {
        PyObject *guard = PyTuple_GET_ITEM(guards, index);
        if (!PyTuple_Check(guard) || PyTuple_GET_SIZE(guard) != 3)
            return PyErr_Format(PyExc_TypeError, "a guard is (owner, name, value), not %R", guard);
    }
    self->guards = Py_NewRef(guards);
    Py_RETURN_NONE;
}

static int traverse(KernelObject *self, visitproc visit, void *arg) {
    Py_VISIT(self->guards);
    return 0;
}

static int clear(KernelObject *self) {
    Py_CLEAR(self->guards);
    return 0;
}

static void destroy(KernelObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    if (self->kernel) ll_kernel_free(self->kernel);
    label_free(self->label);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_launch", (PyCFunction)launch_slots, METH_VARARGS, "Launch with (grid, the slots as bytes, place)."},
    {"_load", (PyCFunction)load, METH_VARARGS, "Load what a builder compiled, through the cache, with its label."},
    {"_file", (PyCFunction)file, METH_NOARGS, "The file that it was loaded from, and its entry point's address there."},
    {"_watch", (PyCFunction)watch, METH_VARARGS, "Name the globals whose change makes this kernel stale."},
    {NULL},
};

static PyMemberDef members[] = {{"_has_twin", T_BOOL, offsetof(KernelObject, has_twin)},
                                {"_has_barrier", T_BOOL, offsetof(KernelObject, has_barrier)},
                                {NULL}};

PyTypeObject kernel_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.launcher.Kernel",
    .tp_basicsize = sizeof(KernelObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)destroy,
    .tp_traverse = (traverseproc)traverse,
    .tp_clear = (inquiry)clear,
    .tp_methods = methods,
    .tp_members = members,
};
