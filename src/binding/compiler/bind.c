#include "binding/compiler/builder.h"
#include "compiler/frontend/dialect.h"
#include "runtime/interruptible.h"

enum { MAX_OPERANDS = 256 }; /* of one operation, with the items of its lists */

PyObject *raise_kernel_error(ll_error *error) {
    if (error->status == LL_BAD_KERNEL) error->status = LL_INVALID;
    raise_error(error);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *site = PyLong_FromUnsignedLong(error->site);
    if (site) PyObject_SetAttrString(value, "site", site);
    Py_XDECREF(site);
    PyErr_Restore(type, value, traceback);
    return NULL;
}

typedef struct {
    ll_operand items[MAX_OPERANDS];
    Py_ssize_t used;
} Operands;

static int read_integer(PyObject *object, ll_operand *operand) {
    int overflow;
    *operand = (ll_operand){LL_OPERAND_INT, .as.integer = PyLong_AsLongLongAndOverflow(object, &overflow)};
    if (!overflow) return 0;
    *operand = (ll_operand){LL_OPERAND_LARGE_INT, .as.integer = (int64_t)PyLong_AsUnsignedLongLong(object)};
    if (!PyErr_Occurred()) return 0;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "the integer %S does not fit in 64 bits", object);
    return -1;
}

/* A value has the attribute `handle`, and a dtype has `ir_element`. */
static int read_object(PyObject *object, ll_operand *operand) {
    PyObject *found = PyObject_GetAttrString(object, "handle");
    if (found) {
        *operand = (ll_operand){LL_OPERAND_VALUE, .as.value = (ll_value)PyLong_AsUnsignedLong(found)};
    } else {
        PyErr_Clear();
        found = PyObject_GetAttrString(object, "ir_element");
        int dtype = 0, depth = 0;
        if (found) PyArg_ParseTuple(found, "ii", &dtype, &depth);
        *operand = (ll_operand){LL_OPERAND_ELEMENT, .as.element = {(ll_dtype)dtype, depth}};
    }
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear();
        PyErr_Format(PyExc_TypeError, "cannot compute with %R, of type %s", object, Py_TYPE(object)->tp_name);
    }
    Py_XDECREF(found);
    return PyErr_Occurred() ? -1 : 0;
}

static const ll_operand *read_operands(Operands *pool, PyObject *const *objects, Py_ssize_t count);

static int read_operand(Operands *pool, PyObject *object, ll_operand *operand) {
    if (object == Py_None) {
        *operand = (ll_operand){LL_OPERAND_NONE};
    } else if (PyBool_Check(object)) {
        *operand = (ll_operand){LL_OPERAND_BOOL, .as.integer = object == Py_True};
    } else if (PyLong_Check(object)) {
        return read_integer(object, operand);
    } else if (PyFloat_Check(object)) {
        *operand = (ll_operand){LL_OPERAND_FLOAT, .as.real = PyFloat_AS_DOUBLE(object)};
    } else if (PyUnicode_Check(object)) {
        *operand = (ll_operand){LL_OPERAND_STRING, .as.string = PyUnicode_AsUTF8(object)};
        if (!operand->as.string) return -1;
    } else if (PyTuple_Check(object)) {
        Py_ssize_t count = PyTuple_GET_SIZE(object);
        *operand = (ll_operand){LL_OPERAND_LIST, (uint32_t)count,
                                .as.items = read_operands(pool, PySequence_Fast_ITEMS(object), count)};
        if (!operand->as.items) return -1;
    } else {
        return read_object(object, operand);
    }
    return 0;
}

static const ll_operand *read_operands(Operands *pool, PyObject *const *objects, Py_ssize_t count) {
    if (count > MAX_OPERANDS - pool->used) {
        PyErr_Format(PyExc_ValueError, "an operation can have at most %d operands", MAX_OPERANDS);
        return NULL;
    }
    ll_operand *operands = &pool->items[pool->used];
    pool->used += count;
    for (Py_ssize_t index = 0; index < count; index++)
        if (read_operand(pool, objects[index], &operands[index]) < 0) return NULL;
    return operands;
}

static PyObject *build(BuilderObject *self, PyObject *arguments) {
    unsigned site;
    const char *operation;
    PyObject *objects;
    if (!PyArg_ParseTuple(arguments, "IsO!", &site, &operation, &PyTuple_Type, &objects)) return NULL;
    Operands pool;
    pool.used = 0;
    const ll_operand *operands = read_operands(&pool, PySequence_Fast_ITEMS(objects), PyTuple_GET_SIZE(objects));
    if (!operands) return NULL;
    ll_value result;
    ll_error error;
    if (ll_build(self->builder, site, operation, operands, PyTuple_GET_SIZE(objects), &result, &error) != LL_OK)
        return raise_kernel_error(&error);
    return PyLong_FromUnsignedLong(result);
}

static PyObject *number_object(const ll_operand *number) {
    switch (number->kind) {
    case LL_OPERAND_BOOL: return PyBool_FromLong((long)number->as.integer);
    case LL_OPERAND_INT: return PyLong_FromLongLong(number->as.integer);
    case LL_OPERAND_LARGE_INT: return PyLong_FromUnsignedLongLong((uint64_t)number->as.integer);
    case LL_OPERAND_FLOAT: return PyFloat_FromDouble(number->as.real);
    default: Py_RETURN_NONE;
    }
}

static PyObject *describe(BuilderObject *self, PyObject *arguments) {
    unsigned value;
    if (!PyArg_ParseTuple(arguments, "I", &value)) return NULL;
    ll_value_info info;
    if (!ll_builder_describe(self->builder, value, &info))
        return PyErr_Format(PyExc_ValueError, "there is no value %u", value);
    PyObject *shape = PyTuple_New(info.rank);
    for (int axis = 0; shape && axis < info.rank; axis++) {
        PyObject *length = PyLong_FromLong(info.shape[axis]);
        if (length)
            PyTuple_SET_ITEM(shape, axis, length);
        else
            Py_CLEAR(shape);
    }
    if (!shape) return NULL;
    return Py_BuildValue("iiNN", info.element.dtype, info.element.pointer_depth, shape, number_object(&info.constant));
}

static PyObject *mark(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    return PyLong_FromUnsignedLong(ll_builder_mark(self->builder));
}

static PyObject *rewind_to(BuilderObject *self, PyObject *arguments) {
    unsigned position;
    if (!PyArg_ParseTuple(arguments, "I", &position)) return NULL;
    ll_builder_rewind(self->builder, position);
    Py_RETURN_NONE;
}

static PyObject *text(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    const char *printed;
    ll_error error;
    if (ll_builder_print(self->builder, &printed, &error) != LL_OK) return raise_kernel_error(&error);
    return PyUnicode_FromString(printed);
}

/* From a tuple of (file, line), which must outlive them. */
static ll_place *read_places(PyObject *given) {
    ll_place *places = calloc(PyTuple_GET_SIZE(given) + 1, sizeof *places);
    if (!places) return PyErr_NoMemory(), NULL;
    for (Py_ssize_t site = 0; site < PyTuple_GET_SIZE(given); site++) {
        if (PyArg_Parse(PyTuple_GET_ITEM(given, site), "(yi)", &places[site].file, &places[site].line)) continue;
        free(places);
        return NULL;
    }
    return places;
}

typedef struct {
    ll_builder *builder;
    ll_compile_options options;
    ll_compiled compiled;
    ll_error error;
} Compilation;

static void compile_now(void *context) {
    Compilation *job = context;
    job->error.status = ll_builder_compile(job->builder, &job->options, &job->compiled, &job->error);
}

static void discard(void *context) {
    Compilation *job = context;
    ll_builder_free(job->builder);
    free((void *)job->options.places);
    free(job);
}

/* Takes over the places. After Ctrl-C the compilation keeps the builder, and `self` is left with an empty one. */
static int compile_interruptibly(BuilderObject *self, ll_compile_options options, PyObject *sites) {
    Compilation *job = calloc(1, sizeof *job);
    ll_builder *built = self->builder;
    if (!job || ll_builder_new("empty", LL_DIALECT_UPSTREAM, &self->builder, NULL) != LL_OK) {
        free((void *)options.places);
        free(job);
        return PyErr_NoMemory(), -1;
    }
    *job = (Compilation){built, options};
    self->compiled = (ll_compiled){0};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = run_interruptibly(compile_now, discard, job);
    PyEval_RestoreThread(thread);
    if (!is_done) return Py_XINCREF(sites), -1; /* for good: the places point into it */
    job->builder = self->builder;
    self->builder = built;
    bool has_failed = job->error.status != LL_OK;
    if (has_failed)
        raise_kernel_error(&job->error);
    else
        self->compiled = job->compiled;
    discard(job);
    return has_failed ? -1 : 0;
}

static PyObject *compile(BuilderObject *self, PyObject *arguments) {
    int cuda_arch, plain, num_warps, shares_memory = false, keeps_stages = false;
    const char *products = "";
    PyObject *sites = NULL;
    if (!PyArg_ParseTuple(arguments, "ipi|sO!pp", &cuda_arch, &plain, &num_warps, &products, &PyTuple_Type, &sites,
                          &shares_memory, &keeps_stages))
        return NULL;
    ll_target target =
        cuda_arch ? (ll_target){LL_BACKEND_CUDA, .cuda_arch = cuda_arch} : (ll_target){LL_BACKEND_CPU, ll_cpu_isa()};
    for (ll_products level = LL_PRODUCTS_BASIC; level <= LL_PRODUCTS_AMX; level++)
        if (!strcmp(products, ll_products_name(level))) target.products = level;
    target.has_neon = !strcmp(products, "neon");
    ll_place *places = sites ? read_places(sites) : NULL;
    if (sites && !places) return NULL;
    ll_compile_options options = {
        target, plain, num_warps, places, sites ? (uint32_t)PyTuple_GET_SIZE(sites) : 0, shares_memory, keeps_stages};
    if (compile_interruptibly(self, options, sites) < 0) return NULL;
    const ll_compiled *made = &self->compiled;
    return Py_BuildValue("sssnn", made->source.text, made->optimised_ir, made->lowered_ir,
                         (Py_ssize_t)made->source.scratch_bytes, (Py_ssize_t)made->source.shared_bytes);
}

static PyObject *explanation(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    return PyUnicode_FromString(self->compiled.explanation ? self->compiled.explanation : "");
}

static PyObject *stages(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    PyObject *all = PyTuple_New(self->compiled.stage_count);
    for (uint32_t index = 0; all && index < self->compiled.stage_count; index++) {
        PyObject *stage = Py_BuildValue("ss", self->compiled.stages[index].pass, self->compiled.stages[index].ir);
        if (stage)
            PyTuple_SET_ITEM(all, index, stage);
        else
            Py_CLEAR(all);
    }
    return all;
}

static PyObject *private_slots(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    return PyLong_FromUnsignedLongLong(self->compiled.private_slots);
}

static PyObject *memory_uses(BuilderObject *self, PyObject *Py_UNUSED(none)) {
    ll_memory_uses uses = self->compiled.uses;
    if (!uses.slots) return PyErr_Format(PyExc_RuntimeError, "the kernel has not been compiled");
    return Py_BuildValue("Ni",
                         PyBytes_FromStringAndSize((const char *)uses.slots, self->compiled.source.argument_count),
                         uses.elsewhere);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "dialect", "text", NULL};
    const char *name, *ir = NULL;
    int dialect = LL_DIALECT_UPSTREAM;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|iz", names, &name, &dialect, &ir)) return NULL;
    BuilderObject *self = (BuilderObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    ll_error error;
    ll_status status =
        ir ? ll_builder_parse(name, ir, &self->builder, &error) : ll_builder_new(name, dialect, &self->builder, &error);
    if (status == LL_OK) return (PyObject *)self;
    Py_DECREF(self);
    return raise_kernel_error(&error);
}

static void destroy(BuilderObject *self) {
    ll_builder_free(self->builder);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"build", (PyCFunction)build, METH_VARARGS, "Add an operation; give its value, or 0."},
    {"describe", (PyCFunction)describe, METH_VARARGS, "A value's dtype, pointer depth, shape and constant."},
    {"explanation", (PyCFunction)explanation, METH_NOARGS, "Of the last compile, if it was given places."},
    {"mark", (PyCFunction)mark, METH_NOARGS, "The first value that is not built yet."},
    {"memory_uses", (PyCFunction)memory_uses, METH_NOARGS, "Of the last compile: see ll_memory_uses."},
    {"private_slots", (PyCFunction)private_slots, METH_NOARGS, "Of the last compile, a bit each."},
    {"rewind", (PyCFunction)rewind_to, METH_VARARGS, "Forget what was built from a mark on."},
    {"stages", (PyCFunction)stages, METH_NOARGS, "Of the last compile, if it kept them: each pass and its IR."},
    {"text", (PyCFunction)text, METH_NOARGS, "The kernel's IR."},
    {"compile", (PyCFunction)compile, METH_VARARGS, "Generate source for a GPU's arch, or with 0 for this CPU."},
    {NULL},
};

PyTypeObject builder_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.compiler.Builder",
    .tp_doc = "One kernel under construction: see lowland/compiler.h.",
    .tp_basicsize = sizeof(BuilderObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};

static PyObject *fields_of(const DialectRules *rules) {
#define AS_FORMAT(field, upstream, ascend) "si"
#define AS_ITEM(field, upstream, ascend) , #field, rules->field
    return Py_BuildValue("{" DIALECT_FIELDS(AS_FORMAT) "}" DIALECT_FIELDS(AS_ITEM));
}

static PyObject *dialects(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return Py_BuildValue("NN", fields_of(&dialect_rules[LL_DIALECT_UPSTREAM]),
                         fields_of(&dialect_rules[LL_DIALECT_ASCEND]));
}

static PyMethodDef functions[] = {
    {"dialects", dialects, METH_NOARGS, "The fields of each dialect by name, in the order of ll_dialect."},
    {NULL},
};

int bind_compiler(PyObject *module) {
    if (PyModule_AddFunctions(module, functions) < 0) return -1;
    if (PyModule_AddIntConstant(module, "USE_VALUE", LL_USE_VALUE) < 0 ||
        PyModule_AddIntConstant(module, "USE_READS", LL_USE_READS) < 0 ||
        PyModule_AddIntConstant(module, "USE_WRITES", LL_USE_WRITES) < 0)
        return -1;
    return PyModule_AddType(module, &builder_type);
}
