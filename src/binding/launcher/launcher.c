/* The base of lowland.jit.JITFunction. */
#include "binding/launcher/launcher.h"

#include <structmember.h>

enum { MAX_OPTIONS = 128 };

typedef struct {
    PyObject ob_base;
    PyObject *declared;  /* a tuple of (name, default, flags, dtype) */
    PyObject *positions; /* by name */
    PyObject *kernels;   /* by key */
    PyObject *identities, *pre_run_hooks;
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

static PyObject *declared(const Launcher *self, Py_ssize_t index, int field) {
    return PyTuple_GET_ITEM(PyTuple_GET_ITEM(self->declared, index), field);
}

static Py_ssize_t keyword_count(PyObject *keywords) { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }
static bool same_name(PyObject *left, PyObject *right) { return left == right || PyUnicode_Compare(left, right) == 0; }

static int bind_keyword(Launcher *self, Call *call, PyObject *name, PyObject *value) {
    if (call->takes_grid && !call->grid && same_name(name, names.grid)) return call->grid = value, 0;
    if (call->takes_grid && !call->warmup && same_name(name, names.warmup)) return call->warmup = value, 0;
    PyObject *position = PyDict_GetItemWithError(self->positions, name);
    if (position) {
        PyObject **bound = &call->values[PyLong_AsSsize_t(position)];
        if (!*bound) return *bound = value, 0;
        PyErr_Format(PyExc_TypeError, "%R got multiple values for argument %R", self, name);
    } else if (call->option_count < MAX_OPTIONS) {
        call->option_names[call->option_count] = name;
        call->option_values[call->option_count++] = value;
    } else {
        PyErr_Format(PyExc_TypeError, "%R got more than %d launch options", self, MAX_OPTIONS);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int bind(Launcher *self, Call *call) {
    if (call->positional_count > self->positional_count) {
        PyErr_Format(PyExc_TypeError, "%R takes %zd positional arguments but %zd were given", self,
                     self->positional_count, call->positional_count);
        return -1;
    }
    call->option_count = 0;
    for (Py_ssize_t index = 0; index < self->count; index++)
        call->values[index] = index < call->positional_count ? call->arguments[index] : NULL;
    for (Py_ssize_t index = 0; index < keyword_count(call->keywords); index++)
        if (bind_keyword(self, call, PyTuple_GET_ITEM(call->keywords, index),
                         call->arguments[call->positional_count + index]) < 0)
            return -1;
    for (Py_ssize_t index = call->positional_count; index < self->count; index++) {
        if (!call->values[index]) call->values[index] = declared(self, index, 1);
        if (call->values[index] != absent) continue;
        PyErr_Format(PyExc_TypeError, "%R is missing its required argument %R: pass it in the launch", self,
                     declared(self, index, 0));
        return -1;
    }
    return 0;
}

static PyObject *dictionary_of(PyObject *const *keys, PyObject *const *values, Py_ssize_t count) {
    PyObject *dictionary = PyDict_New();
    for (Py_ssize_t index = 0; dictionary && index < count; index++)
        if (PyDict_SetItem(dictionary, keys[index], values[index]) < 0) Py_CLEAR(dictionary);
    return dictionary;
}

static PyObject *tuple_of(PyObject *const *values, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t index = 0; tuple && index < count; index++)
        PyTuple_SET_ITEM(tuple, index, Py_NewRef(values[index]));
    return tuple;
}

static PyObject *options_of(const Call *call) {
    return dictionary_of(call->option_names, call->option_values, call->option_count);
}

static PyObject *place_of(const Launcher *self, const Call *call, const Encoding *encoding) {
    PyObject *place = encoding->place ? encoding->place : encoding->empty_place;
    if (place && !encoding->has_several_places) return Py_NewRef(place);
    return PyObject_CallFunction(hooks.place_of, "(N)", tuple_of(call->values, self->count));
}

/* Gives the key, and sets `place`. `descriptions` is null, or an empty tuple with an item for each parameter. */
static PyObject *encode_call(Launcher *self, const Call *call, Encoding *encoding, PyObject **place,
                             PyObject *descriptions) {
    for (Py_ssize_t index = 0; index < self->count; index++)
        if (encode(encoding, call->values[index], self->parameters[index],
                   descriptions ? &PySequence_Fast_ITEMS(descriptions)[index] : NULL) < 0)
            return NULL;
    for (int index = 0; index < call->option_count; index++) {
        PyObject *number = look_up(hooks.options, call->option_names[index]);
        if (!number) return NULL;
        if (number == Py_None) continue; /* it changes nothing here */
        if (encode_word(encoding, PyLong_AsLong(number)) < 0 ||
            encode(encoding, call->option_values[index], (Parameter){IS_CONSTEXPR}, NULL) < 0)
            return NULL;
    }
    Py_XSETREF(*place, place_of(self, call, encoding));
    if (!*place) return NULL;
    bool is_ascend = PyTuple_GET_ITEM(*place, 0) == Py_True, is_cuda = PyTuple_GET_ITEM(*place, 1) == Py_True;
    for (int word = 0; is_cuda && 64 * word < encoding->slot_count; word++)
        if (encode_word(encoding, encoding->aligned[word]) < 0) return NULL;
    uint64_t where = PyLong_AsLong(PyTuple_GET_ITEM(*place, 2)) << 2 | is_cuda << 1 | is_ascend;
    if (encode_word(encoding, checker_number << 32 | where) < 0) return NULL;
    return PyBytes_FromStringAndSize((const char *)encoding->key,
                                     encoding->key_count * (Py_ssize_t)sizeof *encoding->key);
}

/* Takes over the reference to what Python gave, which may be null. */
static PyObject *only_kernel(PyObject *given) {
    if (!given || PyObject_TypeCheck(given, &kernel_type)) return given;
    Py_DECREF(given);
    return PyErr_Format(PyExc_TypeError, "expected a compiled kernel");
}

/* Encodes the call again, now with descriptions, and has Python compile for them. */
static PyObject *specialise(Launcher *self, const Call *call, Encoding *encoding, PyObject **place) {
    Py_CLEAR(encoding->kept);
    encoding_start(encoding, self->identities);
    PyObject *descriptions = PyTuple_New(self->count);
    PyObject *key = descriptions ? encode_call(self, call, encoding, place, descriptions) : NULL;
    PyObject *kernel = only_kernel(
        key ? PyObject_CallMethod((PyObject *)self, "_specialise", "ONO", descriptions, options_of(call), *place)
            : NULL);
    if (kernel && PyDict_SetItem(self->kernels, key, kernel) < 0) Py_CLEAR(kernel);
    Py_XDECREF(key);
    Py_XDECREF(descriptions);
    return kernel;
}

static PyObject *find_kernel(Launcher *self, const Call *call, Encoding *encoding, PyObject **place) {
    PyObject *key = encode_call(self, call, encoding, place, NULL);
    if (!key) return NULL;
    PyObject *kernel = Py_XNewRef(PyDict_GetItemWithError(self->kernels, key));
    Py_DECREF(key);
    int is_current = kernel && PyObject_TypeCheck(kernel, &kernel_type) ? kernel_is_current((KernelObject *)kernel) : 0;
    if (is_current > 0) return kernel;
    Py_XDECREF(kernel);
    return is_current < 0 ? NULL : specialise(self, call, encoding, place);
}

/* Takes over the reference to `kernel`. */
static PyObject *kernel_or_twin(const Launcher *self, const Call *call, PyObject *kernel) {
    if (!kernel || !((KernelObject *)kernel)->has_twin) return kernel;
    Py_SETREF(kernel, PyObject_CallMethod(kernel, "_for_arguments", "(N)", tuple_of(call->values, self->count)));
    return only_kernel(kernel);
}

static int read_grid(PyObject *given, int32_t grid[3]) {
    PyObject *sizes = PySequence_Check(given) ? PySequence_Tuple(given) : NULL;
    PyObject *problem = !sizes ? PyExc_TypeError : NULL;
    if (sizes && (PyTuple_GET_SIZE(sizes) < 1 || PyTuple_GET_SIZE(sizes) > 3)) problem = PyExc_ValueError;
    for (Py_ssize_t axis = 0; !problem && axis < PyTuple_GET_SIZE(sizes); axis++) {
        Py_ssize_t size = PyNumber_AsSsize_t(PyTuple_GET_ITEM(sizes, axis), NULL);
        if (size < 0 || size > INT32_MAX) problem = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;
        grid[axis] = (int32_t)size;
    }
    Py_XDECREF(sizes);
    if (!problem) return 0;
    PyErr_Clear();
    PyErr_Format(problem,
                 "the grid is %R; expected a tuple of one to three integers from 0 to %d, as in kernel[(n,)](...), "
                 "or a function that returns one",
                 given, INT32_MAX);
    return -1;
}

static int find_grid(const Launcher *self, const Call *call, int32_t grid[3]) {
    if (!call->grid || !PyCallable_Check(call->grid)) return read_grid(call->grid ? call->grid : Py_None, grid);
    PyObject *by_name = options_of(call);
    for (Py_ssize_t index = 0; by_name && index < self->count; index++)
        if (PyDict_SetItem(by_name, declared(self, index, 0), call->values[index]) < 0) Py_CLEAR(by_name);
    PyObject *given = by_name ? PyObject_CallOneArg(call->grid, by_name) : NULL;
    int status = given ? read_grid(given, grid) : -1;
    Py_XDECREF(given);
    Py_XDECREF(by_name);
    return status;
}

static int run_hooks(Launcher *self, const Call *call) {
    if (self->pre_run_hooks && PyList_CheckExact(self->pre_run_hooks) && !PyList_GET_SIZE(self->pre_run_hooks))
        return 0;
    PyObject *keywords = call->keywords
                             ? dictionary_of(PySequence_Fast_ITEMS(call->keywords),
                                             call->arguments + call->positional_count, keyword_count(call->keywords))
                             : PyDict_New();
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_run_hooks", "NN",
                                   tuple_of(call->arguments, call->positional_count), keywords));
    return PyErr_Occurred() ? -1 : 0;
}

static int carry_out(const Launcher *self, const Call *call, PyObject *kernel, const int32_t sizes[3],
                     const Encoding *encoding, PyObject *place) {
    if (!checker) return kernel_launch((KernelObject *)kernel, sizes, encoding, place);
    PyObject *held = Py_NewRef(checker);
    Py_XDECREF(PyObject_CallFunction(held, "O(iii)NNy#O", kernel, sizes[0], sizes[1], sizes[2],
                                     tuple_of(call->values, self->count), options_of(call), encoding->slots,
                                     encoding->slot_count * (Py_ssize_t)sizeof *encoding->slots, place));
    Py_DECREF(held);
    return PyErr_Occurred() ? -1 : 0;
}

static int launch_observed(Launcher *self, const Call *call, PyObject *kernel, const int32_t sizes[3],
                           Encoding *encoding, PyObject *place) {
    PyObject *held = Py_NewRef(observer);
    PyObject *finish = PyObject_CallFunction(held, "O(iii)N", kernel, sizes[0], sizes[1], sizes[2],
                                             tuple_of(call->values, self->count));
    Py_DECREF(held);
    if (!finish) return -1;
    int status = carry_out(self, call, kernel, sizes, encoding, place);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *result = PyObject_CallNoArgs(finish);
    if (status < 0) PyErr_Restore(type, error, traceback);
    Py_DECREF(finish);
    Py_XDECREF(result);
    return result ? status : -1;
}

/* Without a grid, it and `warmup` are among the keywords. */
static PyObject *launch(Launcher *self, PyObject *grid, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keywords) {
    if (!self->declared || !hooks.kinds) return PyErr_Format(PyExc_RuntimeError, "the kernel's __init__ has not run");
    Call call;
    call.arguments = arguments;
    call.positional_count = count;
    call.keywords = keywords;
    call.grid = grid;
    call.warmup = NULL;
    call.takes_grid = !grid;
    if (run_hooks(self, &call) < 0 || bind(self, &call) < 0) return NULL;
    int only_compiles = call.warmup ? PyObject_IsTrue(call.warmup) : 0;
    int32_t sizes[3] = {1, 1, 1};
    if (only_compiles < 0 || (!only_compiles && find_grid(self, &call, sizes) < 0)) return NULL;
    Encoding encoding;
    encoding_start(&encoding, self->identities);
    PyObject *place = NULL, *kernel = find_kernel(self, &call, &encoding, &place);
    if (!only_compiles) kernel = kernel_or_twin(self, &call, kernel);
    if (kernel && !only_compiles) {
        int status = observer ? launch_observed(self, &call, kernel, sizes, &encoding, place)
                              : carry_out(self, &call, kernel, sizes, &encoding, place);
        if (status < 0) Py_CLEAR(kernel);
    }
    Py_XDECREF(place);
    Py_XDECREF(encoding.kept);
    return kernel;
}

static PyObject *run(Launcher *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    return launch(self, NULL, arguments, count, keywords);
}

/* What kernel[grid] gives. */
typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *launcher, *grid;
} Bound;

static PyObject *call_override(PyObject *override, PyObject *grid, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    PyObject *named = dictionary_of((PyObject *[]){names.grid, names.warmup}, (PyObject *[]){grid, Py_False}, 2);
    for (Py_ssize_t index = 0; named && index < keyword_count(keywords); index++)
        if (PyDict_SetItem(named, PyTuple_GET_ITEM(keywords, index), arguments[count + index]) < 0) Py_CLEAR(named);
    PyObject *result = named ? PyObject_VectorcallDict(override, arguments, count, named) : NULL;
    Py_XDECREF(named);
    return result;
}

static PyObject *call_bound(PyObject *object, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    Bound *self = (Bound *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *method = PyObject_GetAttr(self->launcher, names.run);
    if (!method) return NULL;
    bool is_ours = PyCFunction_Check(method) && PyCFunction_GET_FUNCTION(method) == (PyCFunction)(void (*)(void))run &&
                   PyCFunction_GET_SELF(method) == self->launcher;
    PyObject *result = is_ours ? launch((Launcher *)self->launcher, self->grid, arguments, count, keywords)
                               : call_override(method, self->grid, arguments, count, keywords);
    Py_DECREF(method);
    return result;
}

static PyObject *with_grid(PyObject *self, PyObject *grid) {
    Bound *bound = PyObject_GC_New(Bound, &bound_type);
    if (!bound) return NULL;
    bound->vectorcall = call_bound;
    bound->launcher = Py_NewRef(self);
    bound->grid = Py_NewRef(grid);
    PyObject_GC_Track(bound);
    return (PyObject *)bound;
}

static int traverse_bound(Bound *self, visitproc visit, void *arg) {
    Py_VISIT(self->launcher);
    Py_VISIT(self->grid);
    return 0;
}

static void destroy_bound(Bound *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->launcher);
    Py_DECREF(self->grid);
    PyObject_GC_Del(self);
}

PyTypeObject bound_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.launcher.Bound",
    .tp_basicsize = sizeof(Bound),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Bound, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_dealloc = (destructor)destroy_bound,
    .tp_traverse = (traverseproc)traverse_bound,
};

static int read_parameter(Launcher *self, PyObject *row, Py_ssize_t index) {
    PyObject *name, *fallback;
    Parameter *parameter = &self->parameters[index];
    if (!PyArg_ParseTuple(row, "UOii", &name, &fallback, &parameter->flags, &parameter->dtype)) return -1;
    if (parameter->dtype >= LL_DTYPE_COUNT) parameter->dtype = -1;
    PyObject *position = PyLong_FromSsize_t(index);
    int status = position ? PyDict_SetItem(self->positions, name, position) : -1;
    Py_XDECREF(position);
    return status;
}

static PyObject *declare(Launcher *self, PyObject *arguments) {
    PyObject *rows;
    Py_ssize_t positional_count;
    if (!PyArg_ParseTuple(arguments, "O!n", &PyTuple_Type, &rows, &positional_count)) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(rows);
    if (self->parameters) return PyErr_Format(PyExc_RuntimeError, "the kernel's __init__ has run already");
    if (count > MAX_PARAMETERS || positional_count > count)
        return PyErr_Format(PyExc_ValueError, "a kernel can have at most %d parameters", MAX_PARAMETERS);
    if (!(self->parameters = PyMem_Calloc(count + 1, sizeof(Parameter)))) return PyErr_NoMemory();
    if (!(self->positions = PyDict_New()) || !(self->kernels = PyDict_New()) || !(self->identities = PyDict_New()))
        return NULL;
    for (Py_ssize_t index = 0; index < count; index++)
        if (read_parameter(self, PyTuple_GET_ITEM(rows, index), index) < 0) return NULL;
    self->count = count;
    self->positional_count = positional_count;
    self->declared = Py_NewRef(rows);
    Py_RETURN_NONE;
}

static int traverse(Launcher *self, visitproc visit, void *arg) {
    PyObject *held[] = {self->declared, self->positions, self->kernels, self->identities, self->pre_run_hooks};
    for (size_t index = 0; index < sizeof held / sizeof *held; index++) Py_VISIT(held[index]);
    return 0;
}

static int clear(Launcher *self) {
    PyObject **held[] = {&self->declared, &self->positions, &self->kernels, &self->identities, &self->pre_run_hooks};
    for (size_t index = 0; index < sizeof held / sizeof *held; index++) Py_CLEAR(*held[index]);
    return 0;
}

static void destroy(Launcher *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    PyMem_Free(self->parameters);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_declare", (PyCFunction)declare, METH_VARARGS, "Give the parameters, as (name, default, flags, dtype)."},
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL | METH_KEYWORDS,
     "run($self, /, *args, grid, warmup, **kwargs)\n--\n\nCompile if need be, launch unless `warmup`, and give the "
     "compiled kernel."},
    {NULL},
};

static PyMemberDef members[] = {
    {"_kernels", T_OBJECT_EX, offsetof(Launcher, kernels), READONLY},
    {"pre_run_hooks", T_OBJECT_EX, offsetof(Launcher, pre_run_hooks)},
    {NULL},
};

PyTypeObject launcher_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.launcher.Launcher",
    .tp_basicsize = sizeof(Launcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)destroy,
    .tp_traverse = (traverseproc)traverse,
    .tp_clear = (inquiry)clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = with_grid},
    .tp_methods = methods,
    .tp_members = members,
};
