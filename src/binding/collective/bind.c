#include "binding/collective/collective.h"

#include "base/huge_pages.h"

int to_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

int to_span(PyObject *object, void *converted) {
    ll_span *span = converted;
    return PyArg_Parse(object, "(O&n)", to_address, &span->data, &span->count);
}

int to_quantised(PyObject *object, void *converted) {
    ll_quantised *quantised = converted;
    return PyArg_Parse(object, "(O&O&)", to_address, &quantised->values, to_address, &quantised->scales);
}

int to_quant_format(PyObject *object, void *converted) {
    ll_quant_format *format = converted;
    return PyArg_Parse(object, "(iii)", &format->values, &format->scales, &format->output);
}

static int to_double(PyObject *object, void *number) { return PyArg_Parse(object, "d", number); }

/* The items of `list`, converted, in memory from PyMem_Calloc. */
static void *convert_list(PyObject *list, int (*convert)(PyObject *, void *), size_t item_bytes) {
    char *items = PyMem_Calloc((size_t)PyList_GET_SIZE(list) + 1, item_bytes);
    if (!items) return PyErr_NoMemory();
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(list); index++) {
        if (convert(PyList_GET_ITEM(list, index), items + (size_t)index * item_bytes)) continue;
        PyMem_Free(items);
        return NULL;
    }
    return items;
}

static PyObject *reduce_buffers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ll_span output;
    PyObject *input_list, *factor_list;
    int dtype, op;
    if (!PyArg_ParseTuple(arguments, "O&O!iiO!", to_span, &output, &PyList_Type, &input_list, &dtype, &op, &PyList_Type,
                          &factor_list))
        return NULL;
    int count = (int)PyList_GET_SIZE(input_list);
    if (PyList_GET_SIZE(factor_list) != count) return PyErr_Format(PyExc_ValueError, "expected %d factors", count);
    const void **inputs = convert_list(input_list, to_address, sizeof *inputs);
    double *factors = inputs ? convert_list(factor_list, to_double, sizeof *factors) : NULL;
    PyObject *result = NULL;
    if (factors) {
        ll_error error;
        PyThreadState *thread = PyEval_SaveThread();
        ll_status status = ll_reduce_buffers(output.data, inputs, count, output.count, dtype, op, factors, &error);
        PyEval_RestoreThread(thread);
        result = status == LL_OK ? Py_NewRef(Py_None) : raise_error(&error);
    }
    PyMem_Free(inputs);
    PyMem_Free(factors);
    return result;
}

static PyObject *quant_sum_buffers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ll_span output;
    PyObject *input_list;
    ll_quant_format format;
    if (!PyArg_ParseTuple(arguments, "O&O!O&", to_span, &output, &PyList_Type, &input_list, to_quant_format, &format))
        return NULL;
    int count = (int)PyList_GET_SIZE(input_list);
    ll_quantised *inputs = convert_list(input_list, to_quantised, sizeof *inputs);
    if (!inputs) return NULL;
    ll_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ll_status status = ll_quant_sum_buffers(output.data, inputs, count, output.count, format, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(inputs);
    return status == LL_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *advise_huge_pages(PyObject *Py_UNUSED(module), PyObject *bytes) {
    ll_span span;
    if (!to_span(bytes, &span)) return NULL;
    prefer_huge_pages(span.data, span.count);
    Py_RETURN_NONE;
}

static PyObject *presses(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromUnsignedLongLong(ctrl_c_presses());
}

static PyObject *ends_call(PyObject *Py_UNUSED(module), PyObject *count) {
    unsigned long long presses_at_start = PyLong_AsUnsignedLongLong(count);
    bool ends = !PyErr_Occurred() && ctrl_c_ends_call(presses_at_start);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ends);
}

static PyMethodDef functions[] = {
    {"reduce_buffers", reduce_buffers, METH_VARARGS}, {"quant_sum_buffers", quant_sum_buffers, METH_VARARGS},
    {"advise_huge_pages", advise_huge_pages, METH_O}, {"ctrl_c_presses", presses, METH_NOARGS},
    {"ctrl_c_ends_call", ends_call, METH_O},          {0}};

#define DTYPE_CONSTANT(id, name, bytes, is_float, is_signed) {#id, LL_##id},
#define CONSTANT(id)                                                                                                   \
    { #id, LL_##id }
static const struct {
    const char *name;
    int value;
} constants[] = {LL_DTYPES(DTYPE_CONSTANT) CONSTANT(REDUCE_SUM),
                 CONSTANT(REDUCE_PRODUCT),
                 CONSTANT(REDUCE_MIN),
                 CONSTANT(REDUCE_MAX),
                 CONSTANT(REDUCE_AVG),
                 CONSTANT(REDUCE_PREMUL_SUM),
                 CONSTANT(REDUCE_AND),
                 CONSTANT(REDUCE_OR),
                 CONSTANT(REDUCE_XOR),
                 CONSTANT(QUANT_INT8),
                 CONSTANT(QUANT_E4M3),
                 CONSTANT(QUANT_E5M2),
                 CONSTANT(QUANT_HIFLOAT8),
                 CONSTANT(SCALES_F32_PER_128),
                 CONSTANT(SCALES_E8M0_PER_32)};

int bind_collective(PyObject *module) {
    for (size_t index = 0; index < sizeof constants / sizeof *constants; index++)
        if (PyModule_AddIntConstant(module, constants[index].name, constants[index].value) < 0) return -1;
    if (PyModule_AddType(module, &group_type) < 0 || PyModule_AddType(module, &request_type) < 0) return -1;
    PyObject *run = PyCapsule_New((void *)group_run_for_shim, "run_for_shim", NULL);
    int status = PyModule_AddObjectRef(module, "run_for_shim", run);
    Py_XDECREF(run);
    return status < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
