/* One call of a kernel, on its way through the launcher. */
#pragma once

#include "binding/launcher/launcher.h"

enum { MAX_OPTIONS = 128 };

typedef struct {
    PyObject ob_base;
    PyObject *declared;  /* a tuple of (name, default, flags, dtype) */
    PyObject *positions; /* by name */
    PyObject *kernels;   /* by key */
    PyObject *identities, *pre_run_hooks;
    PyObject *last_key; /* its hash is known, and the next launch is usually like the last */
    /* Null, None, or the autotuner's: (kernel, arguments, the slots as bytes, place) gives the slots to run with. */
    PyObject *rehearsal;
    Parameter *parameters;
    Py_ssize_t count, positional_count;
} Launcher;

/* One call, with borrowed references. */
typedef struct {
    PyObject *const *arguments;
    Py_ssize_t positional_count;
    PyObject *keywords; /* their names, or null */
    PyObject *grid, *warmup;
    bool takes_grid; /* and `warmup`, as keywords */
    int option_count;
    PyObject *option_names[MAX_OPTIONS], *option_values[MAX_OPTIONS], *values[MAX_PARAMETERS];
} Call;

static inline Py_ssize_t keyword_count(PyObject *keywords) { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }

/* call.c */
int bind_call(Launcher *self, Call *call);
PyObject *dictionary_of(PyObject *const *keys, PyObject *const *values, Py_ssize_t count);
PyObject *tuple_of(PyObject *const *values, Py_ssize_t count);
PyObject *options_of(const Call *call);
int find_grid(const Launcher *self, const Call *call, int32_t grid[3]);

/* launch.c. Without a grid, it and `warmup` are among the keywords. */
PyObject *launcher_launch(Launcher *self, PyObject *grid, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords);
PyObject *launcher_run(Launcher *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords);

/* bound.c */
PyObject *with_grid(PyObject *self, PyObject *grid);
