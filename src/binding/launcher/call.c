/* Matches a call's arguments to the kernel's parameters, and reads its grid. */
#include "binding/launcher/call.h"

static PyObject *declared(const Launcher *self, Py_ssize_t index, int field) {
    return PyTuple_GET_ITEM(PyTuple_GET_ITEM(self->declared, index), field);
}

static bool same_name(PyObject *left, PyObject *right) { return left == right || PyUnicode_Compare(left, right) == 0; }

static int bind_keyword(Launcher *self, Call *call, PyObject *name, PyObject *value) {
    if (call->takes_grid && !call->grid && same_name(name, names.grid)) return call->grid = value, 0;
    if (call->takes_grid && !call->warmup && same_name(name, names.warmup)) return call->warmup = value, 0;
    PyObject *position = PyDict_GetItemWithError(self->positions, name);
    if (position) {
        PyObject **bound = &call->values[PyLong_AsSsize_t(position)];
        if (!*bound) return *bound = value, 0;
        PyErr_Format(PyExc_TypeError, "%R got multiple values for argument %R", self, name);
    } else if (call->option_count < MAX_OPTIONS) {
        call->option_names[call->option_count] = name;
        call->option_values[call->option_count++] = value;
    } else {
        PyErr_Format(PyExc_TypeError, "%R got more than %d launch options", self, MAX_OPTIONS);
    }
    return PyErr_Occurred() ? -1 : 0;
}

int bind_call(Launcher *self, Call *call) {
    if (call->positional_count > self->positional_count) {
        PyErr_Format(PyExc_TypeError, "%R takes %zd positional arguments but %zd were given", self,
                     self->positional_count, call->positional_count);
        return -1;
    }
    call->option_count = 0;
    for (Py_ssize_t index = 0; index < self->count; index++)
        call->values[index] = index < call->positional_count ? call->arguments[index] : NULL;
    for (Py_ssize_t index = 0; index < keyword_count(call->keywords); index++)
        if (bind_keyword(self, call, PyTuple_GET_ITEM(call->keywords, index),
                         call->arguments[call->positional_count + index]) < 0)
            return -1;
    for (Py_ssize_t index = call->positional_count; index < self->count; index++) {
        if (!call->values[index]) call->values[index] = declared(self, index, 1);
        if (call->values[index] != absent) continue;
        PyErr_Format(PyExc_TypeError, "%R is missing its required argument %R: pass it in the launch", self,
                     declared(self, index, 0));
        return -1;
    }
    return 0;
}

PyObject *dictionary_of(PyObject *const *keys, PyObject *const *values, Py_ssize_t count) {
    PyObject *dictionary = PyDict_New();
    for (Py_ssize_t index = 0; dictionary && index < count; index++)
        if (PyDict_SetItem(dictionary, keys[index], values[index]) < 0) Py_CLEAR(dictionary);
    return dictionary;
}

PyObject *tuple_of(PyObject *const *values, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t index = 0; tuple && index < count; index++)
        PyTuple_SET_ITEM(tuple, index, Py_NewRef(values[index]));
    return tuple;
}

PyObject *options_of(const Call *call) {
    return dictionary_of(call->option_names, call->option_values, call->option_count);
}

static int read_grid(PyObject *given, int32_t grid[3]) {
    PyObject *sizes = PySequence_Check(given) ? PySequence_Tuple(given) : NULL;
    PyObject *problem = !sizes ? PyExc_TypeError : NULL;
    if (sizes && (PyTuple_GET_SIZE(sizes) < 1 || PyTuple_GET_SIZE(sizes) > 3)) problem = PyExc_ValueError;
    for (Py_ssize_t axis = 0; sizes && !problem && axis < PyTuple_GET_SIZE(sizes); axis++) {
        Py_ssize_t size = PyNumber_AsSsize_t(PyTuple_GET_ITEM(sizes, axis), NULL);
        if (size < 0 || size > INT32_MAX) problem = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
        grid[axis] = (int32_t)size;
    }
    Py_XDECREF(sizes);
    if (!problem) return 0;
    PyErr_Clear();
    PyErr_Format(problem,
                 "the grid is %R; expected a tuple of one to three integers from 0 to %d, as in kernel[(n,)](...), "
                 "or a function that returns one",
                 given, INT32_MAX);
    return -1;
}

int find_grid(const Launcher *self, const Call *call, int32_t grid[3]) {
    if (!call->grid || !PyCallable_Check(call->grid)) return read_grid(call->grid ? call->grid : Py_None, grid);
    PyObject *by_name = options_of(call);
    for (Py_ssize_t index = 0; by_name && index < self->count; index++)
        if (PyDict_SetItem(by_name, declared(self, index, 0), call->values[index]) < 0) Py_CLEAR(by_name);
    PyObject *given = by_name ? PyObject_CallOneArg(call->grid, by_name) : NULL;
    int status = given ? read_grid(given, grid) : -1;
    Py_XDECREF(given);
    Py_XDECREF(by_name);
    return status;
}
