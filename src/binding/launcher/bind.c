#include "binding/launcher/launcher.h"

Hooks hooks;
Tracers tracers;
Names names;
PyObject *absent, *observer, *checker;
uint64_t checker_number;
bool (*outgrows_storage)(PyObject *tensor);
const LaunchRecorder *recorder;

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Hooks given;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!OO", &PyDict_Type, &given.kinds, &PyDict_Type, &given.dtypes,
                          &PyDict_Type, &given.places, &PyDict_Type, &given.options, &given.adapt, &given.place_of))
        return NULL;
    Py_INCREF(arguments); /* for good: launches in other threads borrow from it */
    hooks = given;
    Py_RETURN_NONE;
}

static PyObject *observe(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_XSETREF(observer, function == Py_None ? NULL : Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyObject *test_storages(PyObject *Py_UNUSED(module), PyObject *capsule) {
    void *test = PyCapsule_GetPointer(capsule, "outgrows_storage");
    if (!test) return NULL;
    outgrows_storage = (bool (*)(PyObject *))test;
    Py_RETURN_NONE;
}

static PyObject *set_recorder(PyObject *Py_UNUSED(module), PyObject *capsule) {
    recorder = PyCapsule_GetPointer(capsule, "launch_recorder");
    return recorder ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_checker(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    unsigned number;
    if (!PyArg_ParseTuple(arguments, "OI", &function, &number)) return NULL;
    checker_number = number;
    Py_XSETREF(checker, number ? Py_NewRef(function) : NULL);
    Py_RETURN_NONE;
}

static PyObject *watch_tracers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Tracers given;
    if (!PyArg_ParseTuple(arguments, "OO!U", &given.is_tracing, &PyDict_Type, &given.globals, &given.flag)) return NULL;
    Py_INCREF(arguments); /* for good, as in configure */
    tracers = given;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"watch_tracers", watch_tracers, METH_VARARGS, "Say how to notice a tracer: see Tracers in launcher.h."},
    {"set_checker", set_checker, METH_VARARGS, "Set `checker` and `checker_number` of launcher.h; 0 clears both."},
    {"test_storages", test_storages, METH_O, "Set `outgrows_storage` of launcher.h from a capsule."},
    {"set_recorder", set_recorder, METH_O, "Set `recorder` of launcher.h from a capsule."},
    {"observe", observe, METH_O, "Set or clear the profiler: see `observer` in launcher.h."},
    {"configure", configure, METH_VARARGS, "Say how to read arguments: see Hooks in launcher.h."},
    {NULL},
};

int bind_launcher(PyObject *module) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    if (!(INTERN(data_ptr) && INTERN(device) && INTERN(dtype) && INTERN(grid) && INTERN(numel) && INTERN(run) &&
          INTERN(storage_offset) && INTERN(value) && INTERN(warmup)))
        return -1;
    static const struct {
        const char *name;
        int value;
    } constants[] = {{"CONSTANT", KIND_CONSTANT},    {"TENSOR", KIND_TENSOR},  {"FOREIGN", KIND_FOREIGN},
                     {"WRAPPED", KIND_WRAPPED},      {"SCALAR", KIND_SCALAR},  {"TUPLE", KIND_TUPLE},
                     {"IS_CONSTEXPR", IS_CONSTEXPR}, {"ANY_VALUE", ANY_VALUE}, {"ANY_ALIGNMENT", ANY_ALIGNMENT}};
    for (size_t index = 0; index < sizeof constants / sizeof *constants; index++)
        if (PyModule_AddIntConstant(module, constants[index].name, constants[index].value) < 0) return -1;
    supervise_runtime();
    absent = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    if (PyModule_AddObjectRef(module, "ABSENT", absent) < 0 || PyType_Ready(&bound_type) < 0) return -1;
    if (PyModule_AddType(module, &kernel_type) < 0 || PyModule_AddType(module, &launcher_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
