#include "binding/store/items.h"

/* A copy, since another thread could change a list, and so could an object's __index__. */
static PyObject *as_tuple(PyObject *sequence, const char *what) {
    if (!PyUnicode_Check(sequence) && !PyBytes_Check(sequence)) return PySequence_Tuple(sequence);
    return PyErr_Format(PyExc_TypeError, "expected a list of %s, not one %s", what, Py_TYPE(sequence)->tp_name);
}

static PyObject *as_tuple_of(PyObject *sequence, const char *what, size_t count) {
    PyObject *tuple = as_tuple(sequence, what);
    if (!tuple || (size_t)PyTuple_GET_SIZE(tuple) == count) return tuple;
    PyErr_Format(PyExc_ValueError, "there are %zd %s; expected %zu", PyTuple_GET_SIZE(tuple), what, count);
    Py_DECREF(tuple);
    return NULL;
}

static bool as_number(PyObject *object, uint64_t *number) {
    PyObject *integer = PyLong_CheckExact(object) ? Py_NewRef(object) : PyNumber_Index(object);
    if (!integer) return false;
    *number = PyLong_AsUnsignedLong(integer);
    Py_DECREF(integer);
    if (*number != UINT64_MAX || !PyErr_Occurred()) return true;
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%R is no address or size", object);
    return false;
}

static bool allocate(Items *items, PyObject *sequence, const char *what) {
    if (!(items->keys = as_tuple(sequence, what))) return false;
    items->count = (size_t)PyTuple_GET_SIZE(items->keys);
    items->items = PyMem_Calloc(items->count, sizeof *items->items);
    return items->items || PyErr_NoMemory();
}

bool items_from_keys(Items *items, PyObject *keys) {
    if (!allocate(items, keys, "keys")) return false;
    for (size_t index = 0; index < items->count; index++) {
        PyObject *key = PyTuple_GET_ITEM(items->keys, index);
        Py_ssize_t bytes = 0;
        if (PyUnicode_Check(key)) {
            if (!(items->items[index].key = PyUnicode_AsUTF8AndSize(key, &bytes))) return false;
        } else if (PyBytes_Check(key)) {
            items->items[index].key = PyBytes_AS_STRING(key);
            bytes = PyBytes_GET_SIZE(key);
        } else {
            return PyErr_Format(PyExc_TypeError, "a key is a str or bytes, not %s", Py_TYPE(key)->tp_name);
        }
        items->items[index].key_bytes = (size_t)bytes;
    }
    return true;
}

bool items_from_addresses(Items *items, PyObject *addresses) {
    bool sound = allocate(items, addresses, "addresses");
    for (size_t index = 0; sound && index < items->count; index++)
        sound = as_number(PyTuple_GET_ITEM(items->keys, index), &items->items[index].address);
    return sound;
}

bool items_add_sizes(Items *items, PyObject *sizes) {
    PyObject *tuple = as_tuple_of(sizes, "sizes", items->count);
    bool sound = tuple;
    for (size_t index = 0; sound && index < items->count; index++)
        sound = as_number(PyTuple_GET_ITEM(tuple, index), &items->items[index].value_bytes);
    Py_XDECREF(tuple);
    return sound;
}

static bool add_piece(Items *items, PyObject *start, PyObject *size) {
    uint64_t address = 0, bytes = 0;
    if (!as_number(start, &address) || !as_number(size, &bytes)) return false;
    store_buffer_append(&items->pieces, &(ll_store_piece){(void *)(uintptr_t)address, bytes}, sizeof(ll_store_piece));
    return !items->pieces.failed || PyErr_NoMemory();
}

static bool add_layers(Items *items, PyObject *starts, PyObject *sizes, Py_ssize_t most_pieces) {
    starts = as_tuple(starts, "pointers");
    Py_ssize_t count = starts ? PyTuple_GET_SIZE(starts) : 0;
    sizes = starts ? as_tuple_of(sizes, "sizes", (size_t)count) : NULL;
    bool sound =
        sizes && ((count >= 1 && count <= most_pieces) ||
                  PyErr_Format(PyExc_ValueError, "a value of %zd pieces; expected 1 to %zd", count, most_pieces));
    for (Py_ssize_t index = 0; sound && index < count; index++)
        sound = add_piece(items, PyTuple_GET_ITEM(starts, index), PyTuple_GET_ITEM(sizes, index));
    Py_XDECREF(starts);
    Py_XDECREF(sizes);
    return sound;
}

bool items_add_pieces(Items *items, PyObject *starts, PyObject *sizes, Py_ssize_t most_pieces) {
    starts = as_tuple_of(starts, "pointers", items->count);
    sizes = starts ? as_tuple_of(sizes, "sizes", items->count) : NULL;
    bool sound = sizes;
    for (size_t index = 0; sound && index < items->count; index++) {
        PyObject *start = PyTuple_GET_ITEM(starts, index), *size = PyTuple_GET_ITEM(sizes, index);
        size_t before = items->pieces.bytes;
        sound = most_pieces ? add_layers(items, start, size, most_pieces) : add_piece(items, start, size);
        items->items[index].piece_count = (items->pieces.bytes - before) / sizeof(ll_store_piece);
    }
    Py_XDECREF(starts);
    Py_XDECREF(sizes);
    const ll_store_piece *pieces =
        (const ll_store_piece *)items->pieces.data; /* only now, since the buffer may have moved */
    for (size_t index = 0; sound && index < items->count; pieces += items->items[index++].piece_count)
        items->items[index].pieces = pieces;
    return sound;
}

void items_free(Items *items) {
    Py_XDECREF(items->keys);
    PyMem_Free(items->items);
    store_buffer_free(&items->pieces);
}
