#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "binding/collective/collective.h"

static const char destroyed[] = "the group has been destroyed";

/* These two need no lock of the interpreter's, which the shim's threads do not hold. */
void group_release(GroupObject *self) {
    if (--self->users == 0 && self->closed) ll_group_leave(atomic_exchange(&self->group, NULL));
}

static bool try_acquire(GroupObject *self) {
    self->users++;
    if (!self->closed) return true;
    group_release(self);
    return false;
}

bool group_acquire(GroupObject *self) {
    if (try_acquire(self)) return true;
    PyErr_SetString(self->error_type, destroyed);
    return false;
}

PyObject *group_outcome(const GroupObject *self, ll_status status, const ll_error *error) {
    if (status == LL_OK) Py_RETURN_NONE;
    return PyErr_Occurred() ? NULL : PyErr_Format(self->error_type, "%s", error->message);
}

static _Thread_local uint64_t presses_at_start;

PyThreadState *group_begin_call(void) {
    presses_at_start = ctrl_c_presses();
    return PyEval_SaveThread();
}

/* Leaves the exception of a signal handler, or of `watch`, for the interrupted call to raise. */
static bool interrupted(void *context) {
    GroupObject *self = context;
    bool runs_handlers = syscall(SYS_gettid) == getpid();
    if (!runs_handlers && ctrl_c_ends_call(presses_at_start)) return true;
    if (!runs_handlers && !self->watch) return false;
    PyGILState_STATE lock = PyGILState_Ensure();
    if (PyErr_CheckSignals() == 0 && self->watch) Py_XDECREF(PyObject_CallNoArgs(self->watch));
    bool raised = PyErr_Occurred();
    PyGILState_Release(lock);
    return raised;
}

static PyObject *group_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "rank", "labels", "join_timeout_ms", "timeout_ms", "error_type", "watch", NULL};
    int labels[LL_MAX_RANKS];
    ll_group_options options = {.labels = labels, .interrupted = interrupted};
    PyObject *label_list, *error_type, *watch;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "siO!KKOO", names, &options.name, &options.rank, &PyList_Type,
                                     &label_list, &options.join_timeout_ms, &options.timeout_ms, &error_type, &watch))
        return NULL;
    options.size = (int)PyList_GET_SIZE(label_list);
    for (int rank = 0; rank < options.size && rank < LL_MAX_RANKS; rank++)
        if (!PyArg_Parse(PyList_GET_ITEM(label_list, rank), "i", &labels[rank])) return NULL;
    if (ctrl_c_watch()) return NULL;
    GroupObject *self = options.context = type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->error_type = Py_NewRef(error_type);
    self->watch = watch;
    ll_error error;
    ll_group *joined = NULL;
    PyThreadState *thread = group_begin_call();
    ll_status status = ll_group_join(&options, &joined, &error);
    PyEval_RestoreThread(thread);
    self->group = joined;
    self->watch = NULL;
    if (status == LL_OK) return (PyObject *)self;
    group_outcome(self, status, &error);
    Py_DECREF(self);
    return NULL;
}

static void group_dealloc(GroupObject *self) {
    ll_group_leave(self->group);
    Py_XDECREF(self->error_type);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *group_close(GroupObject *self, PyObject *reason) {
    const char *text = PyUnicode_AsUTF8(reason);
    if (!text) return NULL;
    if (!try_acquire(self)) Py_RETURN_NONE;
    self->closed = true;
    if (self->users > 1) ll_group_abort(self->group, LL_PEER_LOST, text);
    group_release(self);
    Py_RETURN_NONE;
}

static PyObject *group_abort(GroupObject *self, PyObject *reason) {
    const char *text = PyUnicode_AsUTF8(reason);
    if (!text) return NULL;
    if (!try_acquire(self)) Py_RETURN_NONE;
    ll_group_abort(self->group, LL_PEER_LOST, text);
    group_release(self);
    Py_RETURN_NONE;
}

static PyObject *group_set_timeout(GroupObject *self, PyObject *milliseconds) {
    unsigned long long timeout_ms = PyLong_AsUnsignedLongLong(milliseconds);
    if (PyErr_Occurred()) return NULL;
    if (!try_acquire(self)) Py_RETURN_NONE;
    ll_group_set_timeout(self->group, timeout_ms);
    group_release(self);
    Py_RETURN_NONE;
}

/* Runs `call`, which may use `group` and `error`, without the interpreter's lock, and returns from the method. */
#define RETURN_UNLOCKED(call)                                                                                          \
    do {                                                                                                               \
        if (!group_acquire(self)) return NULL;                                                                         \
        ll_group *group = self->group;                                                                                 \
        ll_error error;                                                                                                \
        PyThreadState *thread = group_begin_call();                                                                    \
        ll_status status = (call);                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
        group_release(self);                                                                                           \
        return group_outcome(self, status, &error);                                                                    \
    } while (0)

static PyObject *group_health(GroupObject *self, PyObject *Py_UNUSED(ignored)) {
    if (!group_acquire(self)) return NULL;
    uint64_t dead = 0;
    ll_error error;
    ll_status status = ll_group_health(self->group, &dead, &error);
    group_release(self);
    return status == LL_OK ? PyLong_FromUnsignedLongLong(dead) : group_outcome(self, status, &error);
}

/* A list with a part for each rank, or None where the call does not need it. */
typedef struct {
    const GroupObject *owner;
    const ll_span *spans;
    ll_span storage[LL_MAX_RANKS];
} Parts;

static int to_parts(PyObject *list, void *converted) {
    Parts *parts = converted;
    if (list == Py_None || parts->owner->closed) return 1;
    int size = ll_group_size(parts->owner->group);
    if (!PyList_Check(list) || PyList_GET_SIZE(list) != size) {
        PyErr_Format(PyExc_ValueError, "expected a list of %d parts", size);
        return 0;
    }
    for (int rank = 0; rank < size; rank++)
        if (!to_span(PyList_GET_ITEM(list, rank), &parts->storage[rank])) return 0;
    parts->spans = parts->storage;
    return 1;
}

static PyObject *group_barrier(GroupObject *self, PyObject *Py_UNUSED(ignored)) {
    RETURN_UNLOCKED(ll_barrier(group, &error));
}

static PyObject *group_all_reduce(GroupObject *self, PyObject *arguments) {
    ll_span values;
    ll_reduction how;
    if (!PyArg_ParseTuple(arguments, "O&niid", to_address, &values.data, &values.count, &how.dtype, &how.op,
                          &how.factor))
        return NULL;
    RETURN_UNLOCKED(ll_all_reduce(group, values.data, values.data, values.count, how, &error));
}

static PyObject *group_reduce(GroupObject *self, PyObject *arguments) {
    ll_span values;
    ll_reduction how;
    int root;
    if (!PyArg_ParseTuple(arguments, "O&iidi", to_span, &values, &how.dtype, &how.op, &how.factor, &root)) return NULL;
    RETURN_UNLOCKED(ll_reduce(group, values.data, values.data, values.count, how, root, &error));
}

static PyObject *group_reduce_scatter(GroupObject *self, PyObject *arguments) {
    void *output;
    Parts inputs = {self};
    ll_reduction how;
    if (!PyArg_ParseTuple(arguments, "O&O&iid", to_address, &output, to_parts, &inputs, &how.dtype, &how.op,
                          &how.factor))
        return NULL;
    RETURN_UNLOCKED(ll_reduce_scatter(group, output, inputs.spans, how, &error));
}

static PyObject *group_broadcast(GroupObject *self, PyObject *arguments) {
    ll_span values;
    int dtype, root;
    if (!PyArg_ParseTuple(arguments, "O&ii", to_span, &values, &dtype, &root)) return NULL;
    RETURN_UNLOCKED(ll_broadcast(group, values, dtype, root, &error));
}

static PyObject *group_all_gather(GroupObject *self, PyObject *arguments) {
    Parts outputs = {self};
    ll_span input;
    int dtype;
    if (!PyArg_ParseTuple(arguments, "O&O&i", to_parts, &outputs, to_span, &input, &dtype)) return NULL;
    RETURN_UNLOCKED(ll_all_gather(group, outputs.spans, input, dtype, &error));
}

static PyObject *group_all_to_all(GroupObject *self, PyObject *arguments) {
    Parts outputs = {self}, inputs = {self};
    int dtype;
    if (!PyArg_ParseTuple(arguments, "O&O&i", to_parts, &outputs, to_parts, &inputs, &dtype)) return NULL;
    RETURN_UNLOCKED(ll_all_to_all(group, outputs.spans, inputs.spans, dtype, &error));
}

static PyObject *group_gather(GroupObject *self, PyObject *arguments) {
    Parts outputs = {self};
    ll_span input;
    int dtype, root;
    if (!PyArg_ParseTuple(arguments, "O&O&ii", to_parts, &outputs, to_span, &input, &dtype, &root)) return NULL;
    RETURN_UNLOCKED(ll_gather(group, outputs.spans, input, dtype, root, &error));
}

static PyObject *group_scatter(GroupObject *self, PyObject *arguments) {
    ll_span output;
    Parts inputs = {self};
    int dtype, root;
    if (!PyArg_ParseTuple(arguments, "O&O&ii", to_span, &output, to_parts, &inputs, &dtype, &root)) return NULL;
    RETURN_UNLOCKED(ll_scatter(group, output, inputs.spans, dtype, root, &error));
}

static PyObject *group_quant_sum(GroupObject *self, PyObject *arguments) {
    void *output;
    ll_quantised input;
    size_t count;
    ll_quant_format format;
    int scatter;
    if (!PyArg_ParseTuple(arguments, "O&O&nO&p", to_address, &output, to_quantised, &input, &count, to_quant_format,
                          &format, &scatter))
        return NULL;
    RETURN_UNLOCKED(
        (scatter ? ll_quant_reduce_scatter : ll_quant_all_reduce)(group, output, input, count, format, &error));
}

static ll_span span_of(CoreSpan span) { return (ll_span){span.data, span.count}; }

static ll_status run_collective(ll_group *group, const CoreCollective *call, ll_error *error) {
    ll_span outputs[LL_MAX_RANKS], inputs[LL_MAX_RANKS];
    outputs[0] = inputs[0] = (ll_span){0};
    for (int index = 0; index < call->output_count; index++) outputs[index] = span_of(call->outputs[index]);
    for (int index = 0; index < call->input_count; index++) inputs[index] = span_of(call->inputs[index]);
    ll_span only = call->output_count ? outputs[0] : inputs[0];
    ll_reduction how = {call->dtype, call->op, call->factor};
    switch (call->kind) {
    case CORE_ALL_REDUCE: return ll_all_reduce(group, only.data, only.data, only.count, how, error);
    case CORE_REDUCE: return ll_reduce(group, only.data, only.data, only.count, how, call->root, error);
    case CORE_REDUCE_SCATTER: return ll_reduce_scatter(group, only.data, inputs, how, error);
    case CORE_BROADCAST: return ll_broadcast(group, only, how.dtype, call->root, error);
    case CORE_ALL_GATHER: return ll_all_gather(group, outputs, inputs[0], how.dtype, error);
    case CORE_ALL_TO_ALL: return ll_all_to_all(group, outputs, inputs, how.dtype, error);
    case CORE_GATHER: return ll_gather(group, outputs, inputs[0], how.dtype, call->root, error);
    case CORE_SCATTER: return ll_scatter(group, only, inputs, how.dtype, call->root, error);
    default: return ll_barrier(group, error);
    }
}

bool group_run_for_shim(PyObject *group, const CoreCollective *call, char message[CORE_MESSAGE_BYTES]) {
    GroupObject *self = (GroupObject *)group;
    if (!try_acquire(self)) return snprintf(message, CORE_MESSAGE_BYTES, "%s", destroyed), false;
    presses_at_start = ctrl_c_presses();
    ll_error error;
    ll_status status = run_collective(self->group, call, &error);
    group_release(self);
    if (status != LL_OK) snprintf(message, CORE_MESSAGE_BYTES, "%s", error.message);
    return status == LL_OK;
}

static PyMethodDef methods[] = {{"close", (PyCFunction)group_close, METH_O},
                                {"abort", (PyCFunction)group_abort, METH_O},
                                {"set_timeout", (PyCFunction)group_set_timeout, METH_O},
                                {"health", (PyCFunction)group_health, METH_NOARGS},
                                {"barrier", (PyCFunction)group_barrier, METH_NOARGS},
                                {"all_reduce", (PyCFunction)group_all_reduce, METH_VARARGS},
                                {"reduce", (PyCFunction)group_reduce, METH_VARARGS},
                                {"reduce_scatter", (PyCFunction)group_reduce_scatter, METH_VARARGS},
                                {"broadcast", (PyCFunction)group_broadcast, METH_VARARGS},
                                {"all_gather", (PyCFunction)group_all_gather, METH_VARARGS},
                                {"all_to_all", (PyCFunction)group_all_to_all, METH_VARARGS},
                                {"gather", (PyCFunction)group_gather, METH_VARARGS},
                                {"scatter", (PyCFunction)group_scatter, METH_VARARGS},
                                {"quant_sum", (PyCFunction)group_quant_sum, METH_VARARGS},
                                {"start_message", (PyCFunction)group_start_message, METH_VARARGS},
                                {0}};

PyTypeObject group_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lowland._core.collective.Group",
    .tp_basicsize = sizeof(GroupObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = group_new,
    .tp_dealloc = (destructor)group_dealloc,
    .tp_methods = methods,
};
