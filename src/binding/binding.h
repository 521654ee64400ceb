/* Shared by the parts of the extension. A folder NAME defines `int bind_NAME(PyObject *module)` in its bind.c, which
 * fills the submodule lowland._core.NAME and returns 0, or -1 with an exception set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "lowland/error.h"
#include "parts.h"

#define DECLARE_BIND(name) int bind_##name(PyObject *module);
BINDING_PARTS(DECLARE_BIND)

/* Raises the built-in exception that fits the status, with the error's message. Returns null. */
PyObject *raise_error(const ll_error *error);
