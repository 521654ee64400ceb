#pragma once

#include "binding/binding.h"

/* tuning_key(places, args, kwargs): the autotuner's key for a launch. In C, because every tuned launch computes it. */
PyObject *tuning_key(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
