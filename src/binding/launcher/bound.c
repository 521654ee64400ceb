/* What kernel[grid] gives. */
#include "binding/launcher/call.h"

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *launcher, *grid;
} Bound;

static PyObject *call_override(PyObject *override, PyObject *grid, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    PyObject *named = dictionary_of((PyObject *[]){names.grid, names.warmup}, (PyObject *[]){grid, Py_False}, 2);
    for (Py_ssize_t index = 0; named && index < keyword_count(keywords); index++)
        if (PyDict_SetItem(named, PyTuple_GET_ITEM(keywords, index), arguments[count + index]) < 0) Py_CLEAR(named);
    PyObject *result = named ? PyObject_VectorcallDict(override, arguments, count, named) : NULL;
    Py_XDECREF(named);
    return result;
}

static PyObject *call_bound(PyObject *object, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    Bound *self = (Bound *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *method = PyObject_GetAttr(self->launcher, names.run);
    if (!method) return NULL;
    bool is_ours = PyCFunction_Check(method) &&
                   PyCFunction_GET_FUNCTION(method) == (PyCFunction)(void (*)(void))launcher_run &&
                   PyCFunction_GET_SELF(method) == self->launcher;
    PyObject *result = is_ours ? launcher_launch((Launcher *)self->launcher, self->grid, arguments, count, keywords)
                               : call_override(method, self->grid, arguments, count, keywords);
    Py_DECREF(method);
    return result;
}

PyObject *with_grid(PyObject *self, PyObject *grid) {
    Bound *bound = PyObject_GC_New(Bound, &bound_type);
    if (!bound) return NULL;
    bound->vectorcall = call_bound;
    bound->launcher = Py_NewRef(self);
    bound->grid = Py_NewRef(grid);
    PyObject_GC_Track(bound);
    return (PyObject *)bound;
}

static int traverse_bound(Bound *self, visitproc visit, void *arg) {
    Py_VISIT(self->launcher);
    Py_VISIT(self->grid);
    return 0;
}

static void destroy_bound(Bound *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->launcher);
    Py_DECREF(self->grid);
    PyObject_GC_Del(self);
}

PyTypeObject bound_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.launcher.Bound",
    .tp_basicsize = sizeof(Bound),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Bound, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_dealloc = (destructor)destroy_bound,
    .tp_traverse = (traverseproc)traverse_bound,
};
