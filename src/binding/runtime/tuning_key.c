#include "binding/runtime/tuning_key.h"

#include <stdbool.h>

static PyObject *dtype_attribute, *dtype_names;

static bool append_dtype(PyObject *key, PyObject *value) {
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value) || value == Py_None ||
        PyFunction_Check(value) || PyTuple_CheckExact(value))
        return true;
    PyObject *dtype = PyObject_GetAttr(value, dtype_attribute);
    if (!dtype) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return false;
        PyErr_Clear();
        return true;
    }
    PyObject *name = Py_XNewRef(PyDict_GetItemWithError(dtype_names, dtype));
    if (!name && !PyErr_Occurred()) {
        name = PyObject_Str(dtype);
        if (name && PyDict_SetItem(dtype_names, dtype, name) < 0) Py_CLEAR(name);
    }
    bool appended = name && PyList_Append(key, name) == 0;
    Py_XDECREF(name);
    Py_DECREF(dtype);
    return appended;
}

static bool fill_key(PyObject *key, PyObject *places, PyObject *args, PyObject *kwargs) {
    PyObject *name = NULL, *value = NULL;
    for (Py_ssize_t cursor = 0; PyDict_Next(places, &cursor, &name, &value);) {
        size_t position = PyLong_AsSize_t(value);
        value =
            position < (size_t)PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, position) : PyDict_GetItem(kwargs, name);
        if (PyErr_Occurred() || (value && PyList_Append(key, value) < 0)) return false;
    }
    for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(args); position++)
        if (!append_dtype(key, PyTuple_GET_ITEM(args, position))) return false;
    for (Py_ssize_t cursor = 0; PyDict_Next(kwargs, &cursor, &name, &value);)
        if (!append_dtype(key, value)) return false;
    return true;
}

PyObject *tuning_key(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3 || !PyDict_Check(arguments[0]) || !PyTuple_Check(arguments[1]) || !PyDict_Check(arguments[2]))
        return PyErr_Format(PyExc_TypeError, "tuning_key takes a dict, a tuple and a dict");
    if (!dtype_attribute && !(dtype_attribute = PyUnicode_InternFromString("dtype"))) return NULL;
    if (!dtype_names && !(dtype_names = PyDict_New())) return NULL;
    PyObject *parts = PyList_New(0);
    PyObject *key = parts && fill_key(parts, arguments[0], arguments[1], arguments[2]) ? PyList_AsTuple(parts) : NULL;
    Py_XDECREF(parts);
    return key;
}
