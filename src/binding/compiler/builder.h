/* lowland._core.compiler.Builder, which the launcher loads kernels from. */
#pragma once

#include "binding/binding.h"
#include "lowland/compiler.h"

typedef struct {
    PyObject ob_base;
    ll_builder *builder;
    ll_compiled compiled; /* zero until compile() */
} BuilderObject;

extern PyTypeObject builder_type;

/* As raise_error, with the error's site as the exception's attribute `site`. A mistake in a kernel is a ValueError. */
PyObject *raise_kernel_error(ll_error *error);
