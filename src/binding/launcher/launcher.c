/* The base of lowland.jit.JITFunction. */
#include "binding/launcher/call.h"

#include <structmember.h>

static int read_parameter(Launcher *self, PyObject *row, Py_ssize_t index) {
    PyObject *name, *fallback;
    Parameter *parameter = &self->parameters[index];
    if (!PyArg_ParseTuple(row, "UOii", &name, &fallback, &parameter->flags, &parameter->dtype)) return -1;
    if (parameter->dtype >= LL_DTYPE_COUNT) parameter->dtype = -1;
    PyObject *position = PyLong_FromSsize_t(index);
    int status = position ? PyDict_SetItem(self->positions, name, position) : -1;
    Py_XDECREF(position);
    return status;
}

static PyObject *declare(Launcher *self, PyObject *arguments) {
    PyObject *rows;
    Py_ssize_t positional_count;
    if (!PyArg_ParseTuple(arguments, "O!n", &PyTuple_Type, &rows, &positional_count)) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(rows);
    if (self->parameters) return PyErr_Format(PyExc_RuntimeError, "the kernel's __init__ has run already");
    if (count > MAX_PARAMETERS || positional_count > count)
        return PyErr_Format(PyExc_ValueError, "a kernel can have at most %d parameters", MAX_PARAMETERS);
    if (!(self->parameters = PyMem_Calloc(count + 1, sizeof(Parameter)))) return PyErr_NoMemory();
    if (!(self->positions = PyDict_New()) || !(self->kernels = PyDict_New()) || !(self->identities = PyDict_New()))
        return NULL;
    for (Py_ssize_t index = 0; index < count; index++)
        if (read_parameter(self, PyTuple_GET_ITEM(rows, index), index) < 0) return NULL;
    self->count = count;
    self->positional_count = positional_count;
    self->declared = Py_NewRef(rows);
    Py_RETURN_NONE;
}

static int traverse(Launcher *self, visitproc visit, void *arg) {
    PyObject *held[] = {self->declared,   self->positions,     self->kernels,
                        self->identities, self->pre_run_hooks, self->rehearsal};
    for (size_t index = 0; index < sizeof held / sizeof *held; index++) Py_VISIT(held[index]);
    return 0;
}

static int clear(Launcher *self) {
    PyObject **held[] = {&self->declared,      &self->positions, &self->kernels, &self->identities,
                         &self->pre_run_hooks, &self->rehearsal, &self->last_key};
    for (size_t index = 0; index < sizeof held / sizeof *held; index++) Py_CLEAR(*held[index]);
    return 0;
}

static void destroy(Launcher *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    PyMem_Free(self->parameters);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_declare", (PyCFunction)declare, METH_VARARGS, "Give the parameters, as (name, default, flags, dtype)."},
    {"run", (PyCFunction)(void (*)(void))launcher_run, METH_FASTCALL | METH_KEYWORDS,
     "run($self, /, *args, grid, warmup, **kwargs)\n--\n\nCompile if need be, launch unless `warmup`, and give the "
     "compiled kernel."},
    {NULL},
};

static PyMemberDef members[] = {
    {"_kernels", T_OBJECT_EX, offsetof(Launcher, kernels), READONLY},
    {"pre_run_hooks", T_OBJECT_EX, offsetof(Launcher, pre_run_hooks)},
    {"_rehearsal", T_OBJECT, offsetof(Launcher, rehearsal)},
    {NULL},
};

PyTypeObject launcher_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.launcher.Launcher",
    .tp_basicsize = sizeof(Launcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)destroy,
    .tp_traverse = (traverseproc)traverse,
    .tp_clear = (inquiry)clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = with_grid},
    .tp_methods = methods,
    .tp_members = members,
};
