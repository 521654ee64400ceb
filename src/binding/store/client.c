#include "binding/store/client.h"

#include <sys/syscall.h>

#include "binding/ctrl_c.h"
#include "binding/store/items.h"

typedef struct {
    PyObject_HEAD ll_store *store;
    Py_ssize_t calls; /* running without the GIL; the last to end does what close() could not */
    bool closed;
} Client;

static PyObject *raise_store_error(const ll_error *error) {
    if (PyErr_Occurred()) return NULL; /* from a callback */
    if (error->status == LL_INTERRUPTED) return PyErr_Format(PyExc_KeyboardInterrupt, "%s", error->message);
    return error->status == LL_PEER_LOST ? PyErr_Format(PyExc_ConnectionError, "%s", error->message)
                                         : raise_error(error);
}

static void close_if_unused(Client *client) {
    if (!client->closed || client->calls) return;
    ll_store *store = client->store;
    client->store = NULL;
    ll_store_close(store);
}

typedef struct {
    Client *client;
    PyThreadState *thread;
    ll_error error;
} Call;

static _Thread_local uint64_t presses_at_start;

static PyThreadState *release_interpreter(void) {
    presses_at_start = ctrl_c_presses();
    return PyEval_SaveThread();
}

static bool begin_call(Call *call, PyObject *self) {
    call->client = (Client *)self;
    if (call->client->closed) return PyErr_Format(PyExc_ValueError, "the store has been closed");
    call->client->calls++;
    call->thread = release_interpreter();
    return true;
}

static bool end_call(Call *call, ll_status status) {
    PyEval_RestoreThread(call->thread);
    call->client->calls--;
    close_if_unused(call->client);
    return status == LL_OK || raise_store_error(&call->error);
}

/* Evaluates `function(store, ..., error)` without the GIL. False with an exception set. */
#define CALL(call, self, function, ...)                                                                                \
    (begin_call(call, self) && end_call(call, function((call)->client->store, __VA_ARGS__)))

typedef ll_status BatchFunction(ll_store *, ll_store_item *, size_t, ll_error *);
typedef PyObject *Result(const Items *);

static PyObject *outcomes(const Items *items) {
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)items->count);
    for (size_t index = 0; result && index < items->count; index++)
        PyBytes_AS_STRING(result)[index] = (char)items->items[index].outcome;
    return result;
}

static PyObject *ranks_of(const ll_store_holders *holders) {
    PyObject *ranks = PyList_New(holders->count);
    for (uint32_t index = 0; ranks && index < holders->count; index++) {
        PyObject *rank = PyLong_FromUnsignedLong(holders->ranks[index]);
        if (rank)
            PyList_SET_ITEM(ranks, index, rank);
        else
            Py_CLEAR(ranks);
    }
    return ranks;
}

/* With `holders`, each row ends in a list of ranks. */
static PyObject *describe_items(const Items *items, const ll_store_holders *holders) {
    PyObject *result = PyList_New((Py_ssize_t)items->count);
    for (size_t index = 0; result && index < items->count; index++) {
        const ll_store_item *item = &items->items[index];
        PyObject *row = Py_BuildValue(holders ? "ikkON" : "ikkO", item->outcome, item->value_bytes, item->address,
                                      item->on_disk ? Py_True : Py_False, holders ? ranks_of(&holders[index]) : NULL);
        if (row)
            PyList_SET_ITEM(result, index, row);
        else
            Py_CLEAR(result);
    }
    return result;
}

static PyObject *descriptions(const Items *items) { return describe_items(items, NULL); }

static PyObject *finish(Items *items, bool sound, Result *result) {
    PyObject *value = sound ? result(items) : NULL;
    items_free(items);
    return value;
}

static PyObject *call_with_keys(PyObject *self, PyObject *keys, BatchFunction *function, Result *result) {
    Items items = {0};
    Call call;
    return finish(&items,
                  items_from_keys(&items, keys) && CALL(&call, self, function, items.items, items.count, &call.error),
                  result);
}

static PyObject *call_with_pieces(PyObject *self, PyObject *arguments, BatchFunction *function,
                                  bool (*name_items)(Items *, PyObject *)) {
    PyObject *names, *starts, *sizes;
    Py_ssize_t most_pieces;
    if (!PyArg_ParseTuple(arguments, "OOOn", &names, &starts, &sizes, &most_pieces)) return NULL;
    Items items = {0};
    Call call;
    return finish(&items,
                  name_items(&items, names) && items_add_pieces(&items, starts, sizes, most_pieces) &&
                      CALL(&call, self, function, items.items, items.count, &call.error),
                  outcomes);
}

#define WITH_KEYS(name, result)                                                                                        \
    static PyObject *client_##name(PyObject *self, PyObject *keys) {                                                   \
        return call_with_keys(self, keys, ll_store_##name, result);                                                    \
    }
#define WITH_PIECES(name, name_items)                                                                                  \
    static PyObject *client_##name(PyObject *self, PyObject *arguments) {                                              \
        return call_with_pieces(self, arguments, ll_store_##name, name_items);                                         \
    }

WITH_KEYS(exists, outcomes)
WITH_KEYS(describe, descriptions)
WITH_KEYS(remove, outcomes)
WITH_KEYS(prefetch, outcomes)
WITH_KEYS(spill, outcomes)
WITH_KEYS(publish, outcomes)
WITH_KEYS(discard, outcomes)
WITH_KEYS(release, outcomes)
WITH_PIECES(get, items_from_keys)
WITH_PIECES(write, items_from_addresses)
WITH_PIECES(read, items_from_addresses)
WITH_PIECES(read_leased, items_from_addresses)

static int as_uint32(PyObject *object, void *result) {
    int overflow = 0;
    long number = PyLong_AsLongAndOverflow(object, &overflow);
    if (number == -1 && PyErr_Occurred()) return 0;
    if (number < 0 && overflow <= 0) return !!PyErr_Format(PyExc_ValueError, "%R is negative", object);
    if (overflow || number > UINT32_MAX)
        return !!PyErr_Format(PyExc_ValueError, "%R is too large; expected at most %u", object, UINT32_MAX);
    *(uint32_t *)result = (uint32_t)number;
    return 1;
}

static int as_hosts(PyObject *ranks, void *result) {
    ll_store_placement *placement = result;
    if (!PyTuple_Check(ranks) || PyTuple_GET_SIZE(ranks) > LL_STORE_MAX_REPLICAS)
        return !!PyErr_Format(PyExc_ValueError, "expected at most %d hosts", LL_STORE_MAX_REPLICAS);
    for (; placement->host_count < PyTuple_GET_SIZE(ranks); placement->host_count++)
        if (!as_uint32(PyTuple_GET_ITEM(ranks, placement->host_count), &placement->hosts[placement->host_count]))
            return 0;
    return 1;
}

static PyObject *client_put(PyObject *self, PyObject *arguments) {
    PyObject *keys, *starts, *sizes;
    Py_ssize_t most_pieces;
    ll_store_placement placement = {0};
    int binding = 0;
    if (!PyArg_ParseTuple(arguments, "OOOn|O&O&p", &keys, &starts, &sizes, &most_pieces, as_uint32, &placement.replicas,
                          as_hosts, &placement, &binding))
        return NULL;
    placement.binding = binding;
    Items items = {0};
    Call call;
    return finish(&items,
                  items_from_keys(&items, keys) && items_add_pieces(&items, starts, sizes, most_pieces) &&
                      CALL(&call, self, ll_store_put_placed, items.items, items.count, &placement, &call.error),
                  outcomes);
}

static PyObject *client_find_holders(PyObject *self, PyObject *keys) {
    Items items = {0};
    Call call;
    ll_store_holders *holders = NULL;
    bool sound = items_from_keys(&items, keys) &&
                 ((holders = PyMem_Calloc(items.count, sizeof *holders)) || PyErr_NoMemory()) &&
                 CALL(&call, self, ll_store_find_holders, items.items, items.count, holders, &call.error);
    PyObject *result = sound ? describe_items(&items, holders) : NULL;
    PyMem_Free(holders);
    items_free(&items);
    return result;
}

static PyObject *client_reserve(PyObject *self, PyObject *arguments) {
    PyObject *keys, *sizes;
    uint32_t lifetime_ms;
    if (!PyArg_ParseTuple(arguments, "OOO&", &keys, &sizes, as_uint32, &lifetime_ms)) return NULL;
    Items items = {0};
    Call call;
    return finish(&items,
                  items_from_keys(&items, keys) && items_add_sizes(&items, sizes) &&
                      CALL(&call, self, ll_store_reserve, items.items, items.count, lifetime_ms, &call.error),
                  descriptions);
}

static PyObject *client_lease(PyObject *self, PyObject *arguments) {
    PyObject *keys;
    uint32_t lifetime_ms;
    if (!PyArg_ParseTuple(arguments, "OO&", &keys, as_uint32, &lifetime_ms)) return NULL;
    Items items = {0};
    Call call;
    return finish(&items,
                  items_from_keys(&items, keys) &&
                      CALL(&call, self, ll_store_lease, items.items, items.count, lifetime_ms, &call.error),
                  outcomes);
}

static PyObject *client_prefix(PyObject *self, PyObject *keys) {
    Items items = {0};
    Call call;
    size_t length = 0;
    bool sound = items_from_keys(&items, keys) &&
                 CALL(&call, self, ll_store_prefix, items.items, items.count, &length, &call.error);
    items_free(&items);
    return sound ? PyLong_FromSize_t(length) : NULL;
}

typedef struct {
    Call call;
    PyObject *values;
} Getting;

static void *allocate_bytes(void *context, size_t index, size_t bytes) {
    Getting *getting = context;
    PyEval_RestoreThread(getting->call.thread);
    PyObject *value = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (value) PyList_SetItem(getting->values, (Py_ssize_t)index, value);
    getting->call.thread = PyEval_SaveThread();
    return value ? PyBytes_AS_STRING(value) : NULL;
}

static PyObject *client_get_bytes(PyObject *self, PyObject *keys) {
    Items items = {0};
    Getting getting = {.values = items_from_keys(&items, keys) ? PyList_New((Py_ssize_t)items.count) : NULL};
    for (size_t index = 0; getting.values && index < items.count; index++)
        PyList_SET_ITEM(getting.values, index, Py_NewRef(Py_None));
    PyObject *codes = finish(&items,
                             getting.values && CALL(&getting.call, self, ll_store_get_new, items.items, items.count,
                                                    allocate_bytes, &getting, &getting.call.error),
                             outcomes);
    PyObject *result = codes ? Py_BuildValue("NO", codes, getting.values) : NULL;
    Py_XDECREF(getting.values);
    return result;
}

static PyObject *client_clear(PyObject *self, PyObject *Py_UNUSED(none)) {
    Call call;
    return CALL(&call, self, ll_store_clear, &call.error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *client_stop(PyObject *self, PyObject *Py_UNUSED(none)) {
    Call call;
    return CALL(&call, self, ll_store_stop, &call.error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *client_drain(PyObject *self, PyObject *Py_UNUSED(none)) {
    Call call;
    return CALL(&call, self, ll_store_drain, &call.error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *client_status(PyObject *self, PyObject *Py_UNUSED(none)) {
    Call call;
    char *json = NULL;
    PyObject *result = CALL(&call, self, ll_store_status, &json, &call.error) ? PyUnicode_FromString(json) : NULL;
    free(json);
    return result;
}

static PyObject *client_close(PyObject *self, PyObject *Py_UNUSED(none)) {
    ((Client *)self)->closed = true;
    close_if_unused((Client *)self);
    Py_RETURN_NONE;
}

static void announce(const char *line) { fprintf(stderr, "%s\n", line); }

/* Leaves a signal handler's exception for the interrupted call to raise. */
static bool interrupted(void *Py_UNUSED(context)) {
    if (syscall(SYS_gettid) != getpid()) return ctrl_c_ends_call(presses_at_start); /* it runs no handlers */
    PyGILState_STATE lock = PyGILState_Ensure();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(lock);
    return raised;
}

static PyObject *client_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    ll_store_options options = {.announce = announce, .interrupted = interrupted};
    int role = 0;
    if (!PyArg_ParseTuple(arguments, "yykO&O&i", &options.socket, &options.program, &options.donated_bytes, as_uint32,
                          &options.timeout_ms, as_uint32, &options.copy_threads, &role))
        return NULL;
    if (ctrl_c_watch()) return NULL;
    options.role = (ll_store_role)role;
    options.never_start = !*options.program;
    Client *client = (Client *)type->tp_alloc(type, 0);
    if (!client) return NULL;
    ll_error error;
    PyThreadState *thread = release_interpreter();
    ll_status status = ll_store_open(&options, &client->store, &error);
    PyEval_RestoreThread(thread);
    if (status == LL_OK) return (PyObject *)client;
    Py_DECREF(client);
    return raise_store_error(&error);
}

static void client_dealloc(PyObject *self) {
    ll_store_close(((Client *)self)->store);
    Py_TYPE(self)->tp_free(self);
}

#define METHOD(name, form)                                                                                             \
    { #name, client_##name, form }
static PyMethodDef methods[] = {
    METHOD(put, METH_VARARGS),
    METHOD(get, METH_VARARGS),
    METHOD(get_bytes, METH_O),
    METHOD(exists, METH_O),
    METHOD(prefix, METH_O),
    METHOD(describe, METH_O),
    METHOD(remove, METH_O),
    METHOD(clear, METH_NOARGS),
    METHOD(prefetch, METH_O),
    METHOD(spill, METH_O),
    METHOD(reserve, METH_VARARGS),
    METHOD(write, METH_VARARGS),
    METHOD(publish, METH_O),
    METHOD(discard, METH_O),
    METHOD(lease, METH_VARARGS),
    METHOD(read, METH_VARARGS),
    METHOD(read_leased, METH_VARARGS),
    METHOD(release, METH_O),
    METHOD(status, METH_NOARGS),
    METHOD(stop, METH_NOARGS),
    METHOD(close, METH_NOARGS),
    METHOD(drain, METH_NOARGS),
    METHOD(find_holders, METH_O),
    {NULL},
};

PyTypeObject store_client_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lowland._core.store.Client",
    .tp_basicsize = sizeof(Client),
    .tp_dealloc = client_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_doc = "A handle of lowland/store.h.",
    .tp_methods = methods,
    .tp_new = client_new,
};
