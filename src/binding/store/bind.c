#include "binding/store/client.h"
#include "store/protocol/messages.h"
#include "store/protocol/socket.h"

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    if (!PyArg_ParseTuple(arguments, "s", &text)) return NULL;
    uint64_t bytes = 0;
    ll_error error;
    return ll_store_parse_size(text, &bytes, &error) == LL_OK ? PyLong_FromUnsignedLong(bytes) : raise_error(&error);
}

static PyObject *choose_socket(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    StoreSocket chosen;
    ll_error error;
    return store_socket_choose(path, &chosen, &error) == LL_OK ? PyUnicode_DecodeFSDefault(chosen.path)
                                                               : raise_error(&error);
}

static PyObject *start_of(PyObject *Py_UNUSED(module), PyObject *view) {
    if (!PyMemoryView_Check(view) || !PyBuffer_IsContiguous(PyMemoryView_GET_BUFFER(view), 'C'))
        return PyErr_Format(PyExc_TypeError, "expected a contiguous memoryview");
    return PyLong_FromVoidPtr(PyMemoryView_GET_BUFFER(view)->buf);
}

static PyObject *plain_copy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *rows;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &rows, &bytes)) return NULL;
    for (uint64_t row[3]; bytes >= (Py_ssize_t)sizeof row; rows += sizeof row, bytes -= sizeof row) {
        memcpy(row, rows, sizeof row);
        memcpy((void *)(uintptr_t)row[0], (const void *)(uintptr_t)row[1], row[2]);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"plain_copy", plain_copy, METH_VARARGS,
     "The benchmark's peer: memcpy for each target, source and size, as uint64."},
    {"parse_size", parse_size, METH_VARARGS, "The bytes in a size such as '1.5 GiB'."},
    {"choose_socket", choose_socket, METH_VARARGS, "The absolute path that a client given this one, or none, uses."},
    {"start_of", start_of, METH_O, "The address of a memoryview's first byte."},
    {NULL},
};

int bind_store(PyObject *module) {
#define CONSTANT(prefix, name)                                                                                         \
    { #name, prefix##name }
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(LL_STORE_, DONE),         CONSTANT(LL_STORE_, MISSING),       CONSTANT(LL_STORE_, DUPLICATE),
        CONSTANT(LL_STORE_, UNFINISHED),   CONSTANT(LL_STORE_, WRONG_SIZE),    CONSTANT(LL_STORE_, FULL),
        CONSTANT(LL_STORE_, NOT_HELD),     CONSTANT(LL_STORE_, EXPIRED),       CONSTANT(LL_STORE_, DISK_FAILED),
        CONSTANT(LL_STORE_, MAX_BATCH),    CONSTANT(LL_STORE_, MAX_KEY_BYTES), CONSTANT(STORE_, EXIT_ALREADY_SERVED),
        CONSTANT(STORE_, EXIT_NO_METRICS), CONSTANT(LL_STORE_, USER),          CONSTANT(LL_STORE_, DONOR),
        CONSTANT(LL_STORE_, GUEST),
    };
    for (size_t index = 0; index < sizeof constants / sizeof *constants; index++)
        if (PyModule_AddIntConstant(module, constants[index].name, constants[index].value) < 0) return -1;
    return PyModule_AddType(module, &store_client_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
