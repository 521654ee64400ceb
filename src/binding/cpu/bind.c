#include "binding/binding.h"
#include "lowland/cpu.h"

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyUnicode_FromString(ll_isa_name(ll_cpu_isa()));
}

static PyObject *products(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    ll_products level = ll_cpu_products();
    return PyUnicode_FromString(level == LL_PRODUCTS_BASIC ? "" : ll_products_name(level));
}

static PyObject *count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(ll_cpu_count());
}

static PyMethodDef functions[] = {
    {"isa", isa, METH_NOARGS, "The vector instruction set that kernels are compiled for."},
    {"products", products, METH_NOARGS, "The further instructions that matrix products may use, or an empty string."},
    {"count", count, METH_NOARGS, "The cores that this process may use."},
    {NULL},
};

int bind_cpu(PyObject *module) { return PyModule_AddFunctions(module, functions); }
