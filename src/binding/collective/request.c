#include "binding/collective/collective.h"

typedef struct {
    PyObject_HEAD GroupObject *owner;
    ll_request *request; /* null once it has ended, so that it no longer holds the group open */
    int callers;
    ll_error outcome;
} RequestObject;

static void end(RequestObject *self) {
    if (!self->request || self->callers) return;
    ll_request_free(self->request);
    self->request = NULL;
    group_release(self->owner);
}

/* True once the request is complete. */
static PyObject *advance(RequestObject *self, bool wait) {
    bool complete = true;
    if (self->request) {
        ll_error error;
        self->callers++;
        PyThreadState *thread = group_begin_call();
        ll_status status =
            wait ? ll_request_wait(self->request, &error) : ll_request_test(self->request, &complete, &error);
        PyEval_RestoreThread(thread);
        self->callers--;
        if (status != LL_OK) self->outcome = error;
        if (status != LL_OK || complete) end(self);
    }
    if (self->outcome.status != LL_OK) return group_outcome(self->owner, self->outcome.status, &self->outcome);
    return PyBool_FromLong(complete);
}

static PyObject *request_wait(RequestObject *self, PyObject *Py_UNUSED(ignored)) { return advance(self, true); }
static PyObject *request_test(RequestObject *self, PyObject *Py_UNUSED(ignored)) { return advance(self, false); }

static void request_dealloc(RequestObject *self) {
    end(self);
    Py_DECREF(self->owner);
    Py_TYPE(self)->tp_free(self);
}

PyObject *group_start_message(GroupObject *self, PyObject *arguments) {
    ll_span values;
    int is_send, dtype, peer, tag;
    if (!PyArg_ParseTuple(arguments, "pO&iii", &is_send, to_span, &values, &dtype, &peer, &tag)) return NULL;
    RequestObject *started = (RequestObject *)request_type.tp_alloc(&request_type, 0);
    if (!started) return NULL;
    started->owner = (GroupObject *)Py_NewRef(self);
    if (group_acquire(self)) {
        ll_error error;
        PyThreadState *thread = PyEval_SaveThread();
        ll_status status = (is_send ? ll_send_start : ll_receive_start)(self->group, values, dtype, peer, tag,
                                                                        &started->request, &error);
        PyEval_RestoreThread(thread);
        if (status == LL_OK) return (PyObject *)started;
        group_release(self);
        group_outcome(self, status, &error);
    }
    Py_DECREF(started);
    return NULL;
}

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)request_wait, METH_NOARGS}, {"test", (PyCFunction)request_test, METH_NOARGS}, {0}};

PyTypeObject request_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lowland._core.collective.Request",
    .tp_basicsize = sizeof(RequestObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)request_dealloc,
    .tp_methods = methods,
};
