#include "binding/binding.h"

#include "base/cgroup.h"
#include "binding/runtime/tuning_key.h"
#include "runtime/cache.h"
#include "runtime/cpu/c_compiler.h"
#include "runtime/cpu/grid.h"

static PyObject *c_compiler(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    CCompiler compiler;
    ll_error error;
    if (c_compiler_find(&compiler, &error) != LL_OK) return raise_error(&error);
    return Py_BuildValue("NN", PyUnicode_DecodeFSDefault(compiler.program),
                         PyUnicode_DecodeFSDefault(compiler.options));
}

static PyObject *cache_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    char path[PATH_MAX];
    ll_error error;
    return cache_locate(path, &error) == LL_OK ? PyUnicode_DecodeFSDefault(path) : raise_error(&error);
}

static PyObject *recall(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name = NULL;
    Py_ssize_t length = 0;
    if (!PyArg_ParseTuple(arguments, "s#", &name, &length)) return NULL;
    CacheKey key = cache_key_of_note(name, (size_t)length);
    Bytes note;
    if (!cache_get(&key, &note)) Py_RETURN_NONE;
    PyObject *bytes = PyBytes_FromStringAndSize((char *)note.data, (Py_ssize_t)note.size);
    free(note.data);
    return bytes;
}

static PyObject *remember(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name = NULL, *note = NULL;
    Py_ssize_t length = 0, size = 0;
    if (!PyArg_ParseTuple(arguments, "s#y#", &name, &length, &note, &size)) return NULL;
    CacheKey key = cache_key_of_note(name, (size_t)length);
    return PyBool_FromLong(cache_put(&key, note, (size_t)size));
}

static PyObject *thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(grid_thread_count());
}

static PyObject *memory_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}

static PyMethodDef functions[] = {
    {"c_compiler", c_compiler, METH_NOARGS, "The C compiler's path, and the options given with it."},
    {"cache_folder", cache_folder, METH_NOARGS, "Where cache entries go. Raises, with the reason, if none can."},
    {"recall", recall, METH_VARARGS, "The bytes that the cache holds under a name, or None."},
    {"remember", remember, METH_VARARGS, "Put bytes in the cache under a name. False if it cannot be written."},
    {"memory_limit", memory_limit, METH_NOARGS, "The bytes that this process's cgroups allow it."},
    {"thread_count", thread_count, METH_NOARGS, "How many threads a large grid runs on."},
    {"tuning_key", (PyCFunction)(void (*)(void))tuning_key, METH_FASTCALL,
     "The values of the arguments that a dict places by name and position, then the name of each argument's dtype."},
    {NULL},
};

int bind_runtime(PyObject *module) { return PyModule_AddFunctions(module, functions); }
