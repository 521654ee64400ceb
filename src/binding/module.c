#include "binding/binding.h"

static PyObject *exception_for(ll_status status) {
    switch (status) {
    case LL_INVALID: return PyExc_ValueError;
    case LL_UNSUPPORTED: return PyExc_NotImplementedError;
    case LL_NO_MEMORY: return PyExc_MemoryError;
    case LL_DENIED: return PyExc_PermissionError;
    case LL_TIMED_OUT: return PyExc_TimeoutError;
    default: return PyExc_RuntimeError;
    }
}

PyObject *raise_error(const ll_error *error) { return PyErr_Format(exception_for(error->status), "%s", error->message); }

static int add_part(PyObject *core, const char *name, const char *full_name, int (*bind)(PyObject *)) {
    PyObject *part = PyImport_AddModule(full_name); /* borrowed from sys.modules */
    if (!part || bind(part) < 0) return -1;
    return PyModule_AddObjectRef(core, name, part);
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "lowland._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *core = PyModule_Create(&definition);
    if (!core) return NULL;
#define ADD_FAILS(name) || add_part(core, #name, "lowland._core." #name, bind_##name) < 0
    if (PyModule_AddStringConstant(core, "version", ll_version()) < 0 BINDING_PARTS(ADD_FAILS)) Py_CLEAR(core);
    return core;
}
