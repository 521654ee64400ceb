/* Buffers cross as addresses, and parts as (address, count) pairs. The Python caller keeps them alive. */
#pragma once

#include "binding/ctrl_c.h"
#include "lowland/collective.h"
#include "torch/core.h"

typedef struct {
    PyObject_HEAD ll_group *_Atomic group;
    PyObject *error_type;
    PyObject *watch;   /* borrowed, and only while joining */
    _Atomic int users; /* running calls and live requests: a closed group is freed by the last of them */
    _Atomic bool closed;
} GroupObject;

extern PyTypeObject group_type, request_type;

/* False, with an exception set, if the group is closed. */
bool group_acquire(GroupObject *self);
void group_release(GroupObject *self);
/* None, or null with the exception that `status` calls for. */
PyObject *group_outcome(const GroupObject *self, ll_status status, const ll_error *error);

PyObject *group_start_message(GroupObject *self, PyObject *arguments);

/* Releases the interpreter's lock for a call that Ctrl-C may end. */
PyThreadState *group_begin_call(void);

CoreRunCollective group_run_for_shim;

/* Converters for PyArg_ParseTuple's "O&". */
int to_address(PyObject *object, void *address);
int to_span(PyObject *object, void *span);
int to_quantised(PyObject *object, void *quantised);
int to_quant_format(PyObject *object, void *format);
