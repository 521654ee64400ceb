/* Finds the compiled kernel for a call, and runs it. */
#include "binding/launcher/call.h"

static PyObject *place_of(const Launcher *self, const Call *call, const Encoding *encoding) {
    PyObject *place = encoding->place ? encoding->place : encoding->empty_place;
    if (place && !encoding->has_several_places && PyTuple_GET_ITEM(place, 4) != Py_True) return Py_NewRef(place);
    return PyObject_CallFunction(hooks.place_of, "(N)", tuple_of(call->values, self->count));
}

static PyObject *key_of(Launcher *self, const Encoding *encoding) {
    Py_ssize_t size = encoding->key_count * (Py_ssize_t)sizeof *encoding->key;
    PyObject *last = self->last_key;
    if (!last || PyBytes_GET_SIZE(last) != size || memcmp(PyBytes_AS_STRING(last), encoding->key, size) != 0)
        Py_XSETREF(self->last_key, PyBytes_FromStringAndSize((const char *)encoding->key, size));
    return Py_XNewRef(self->last_key);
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
    bool is_npu = PyTuple_GET_ITEM(*place, 0) == Py_True, is_cuda = PyTuple_GET_ITEM(*place, 1) == Py_True;
    for (int word = 0; is_cuda && 64 * word < encoding->slot_count; word++)
        if (encode_word(encoding, encoding->aligned[word]) < 0) return NULL;
    uint64_t where = PyLong_AsLong(PyTuple_GET_ITEM(*place, 2)) << 2 | is_cuda << 1 | is_npu;
    if (encode_word(encoding, checker_number << 32 | where) < 0) return NULL;
    return key_of(self, encoding);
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
        key ? PyObject_CallMethod((PyObject *)self, "_do_compile", "ONO", descriptions, options_of(call), *place)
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

/* 1, 0, or -1 with an exception set. */
static int may_be_traced(void) {
    if (!tracers.is_tracing) return 0;
    if (PyDict_GetItemWithError(tracers.globals, tracers.flag) != Py_False) return PyErr_Occurred() ? -1 : 1;
    PyObject *answer = PyObject_CallNoArgs(tracers.is_tracing);
    Py_XDECREF(answer);
    return answer ? answer != Py_False : -1;
}

/* Shows the arguments to a method that raises or gives None. */
static int ask_python(const Launcher *self, const Call *call, PyObject *owner, const char *method) {
    Py_XDECREF(PyObject_CallMethod(owner, method, "(N)", tuple_of(call->values, self->count)));
    return PyErr_Occurred() ? -1 : 0;
}

static int rehearse(const Launcher *self, const Call *call, PyObject *kernel, Encoding *encoding, PyObject *place) {
    Py_ssize_t size = encoding->slot_count * (Py_ssize_t)sizeof *encoding->slots;
    PyObject *held = Py_NewRef(self->rehearsal);
    PyObject *slots =
        PyObject_CallFunction(held, "ONy#O", kernel, tuple_of(call->values, self->count), encoding->slots, size, place);
    Py_DECREF(held);
    if (!slots) return -1;
    if (PyBytes_Check(slots) && PyBytes_GET_SIZE(slots) == size)
        memcpy(encoding->slots, PyBytes_AS_STRING(slots), size);
    else
        PyErr_SetString(PyExc_TypeError, "a rehearsal must give as many slots as it gets");
    Py_DECREF(slots);
    return PyErr_Occurred() ? -1 : 0;
}

static bool needs_python(PyObject *kernel) { return checker || ((KernelObject *)kernel)->has_barrier; }

/* The function that carries out such a launch, and its arguments. */
static PyObject *python_launch(const Launcher *self, const Call *call, PyObject *kernel, const int32_t sizes[3],
                               const Encoding *encoding, PyObject *place) {
    Py_ssize_t size = encoding->slot_count * (Py_ssize_t)sizeof *encoding->slots;
    if (!checker)
        return Py_BuildValue("N((iii)y#O)", PyObject_GetAttrString(kernel, "_launch_with_counter"), sizes[0], sizes[1],
                             sizes[2], encoding->slots, size, place);
    return Py_BuildValue("O(O(iii)NNy#O)", checker, kernel, sizes[0], sizes[1], sizes[2],
                         tuple_of(call->values, self->count), options_of(call), encoding->slots, size, place);
}

static bool is_rehearsed(const Launcher *self) { return self->rehearsal && self->rehearsal != Py_None; }

/* 1 if a graph has taken the launch, 0 if it is to run, or -1 with an exception set. */
static int offer_to_graph(const Launcher *self, const Call *call, PyObject *kernel, const int32_t sizes[3],
                          const Encoding *encoding, PyObject *place) {
    if (!((KernelObject *)kernel)->kernel) return 0; /* which is an error */
    CoreLaunch launch = {
        .owner = needs_python(kernel) ? python_launch(self, call, kernel, sizes, encoding, place)
                                      : PyTuple_Pack(2, kernel, place),
        .grid = {sizes[0], sizes[1], sizes[2]},
        .slot_count = encoding->slot_count,
        .slots = encoding->slots,
        .is_npu = PyTuple_GET_ITEM(place, 0) == Py_True,
        .run = needs_python(kernel) ? NULL : kernel_launch_again,
    };
    PyObject *adapted = encoding->kept ? encoding->kept : Py_None;
    PyObject *arguments = launch.owner ? Py_BuildValue("NO", tuple_of(call->values, self->count), adapted) : NULL;
    int taken = arguments ? recorder->take(is_rehearsed(self) ? NULL : &launch, arguments) : -1;
    Py_XDECREF(arguments);
    Py_XDECREF(launch.owner);
    return taken;
}

static int carry_out(const Launcher *self, const Call *call, PyObject *kernel, const int32_t sizes[3],
                     Encoding *encoding, PyObject *place) {
    if (encoding->may_lack_memory && sizes[0] && sizes[1] && sizes[2] &&
        ask_python(self, call, kernel, "_refuse_missing_memory") < 0)
        return -1;
    int taken = recorder && recorder->is_watching() ? offer_to_graph(self, call, kernel, sizes, encoding, place) : 0;
    if (taken) return taken < 0 ? -1 : 0;
    if (is_rehearsed(self) && rehearse(self, call, kernel, encoding, place) < 0) return -1;
    if (!needs_python(kernel)) return kernel_launch((KernelObject *)kernel, sizes, encoding, place);
    PyObject *launch = python_launch(self, call, kernel, sizes, encoding, place);
    if (launch) Py_XDECREF(PyObject_CallObject(PyTuple_GET_ITEM(launch, 0), PyTuple_GET_ITEM(launch, 1)));
    Py_XDECREF(launch);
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

PyObject *launcher_launch(Launcher *self, PyObject *grid, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords) {
    if (!self->declared || !hooks.kinds) return PyErr_Format(PyExc_RuntimeError, "the kernel's __init__ has not run");
    Call call;
    call.arguments = arguments;
    call.positional_count = count;
    call.keywords = keywords;
    call.grid = grid;
    call.warmup = NULL;
    call.takes_grid = !grid;
    if (run_hooks(self, &call) < 0 || bind_call(self, &call) < 0) return NULL;
    int only_compiles = call.warmup ? PyObject_IsTrue(call.warmup) : 0;
    int32_t sizes[3] = {1, 1, 1};
    int is_traced = only_compiles ? 0 : may_be_traced();
    /* Before the arguments are read: a tracer hands out tensors for sizes, which would give a puzzling error. */
    if (is_traced < 0 || (is_traced && ask_python(self, &call, (PyObject *)self, "_refuse_tracing") < 0)) return NULL;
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

PyObject *launcher_run(Launcher *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    return launcher_launch(self, NULL, arguments, count, keywords);
}
