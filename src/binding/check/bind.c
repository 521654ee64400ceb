/* lowland._core.check: instruments what a builder holds, and runs it under the checker. */
#include "binding/compiler/builder.h"
#include "compiler/frontend/builder.h"
#include "compiler/passes/check/check.h"
#include "runtime/check/check.h"

#define AS_NAME(id, name) name,
static const char *const finding_names[] = {CHECK_FINDINGS(AS_NAME)};
static const char *const access_names[] = {"load", "store", "atomic"};

typedef struct {
    PyObject ob_base;
    CheckPlan plan;
    int32_t *lengths; /* the probes' shapes; the builder's memory is freed once the kernel is loaded */
} PlanObject;

static PyTypeObject plan_type;

static ll_status instrument_guarded(Builder *builder, unsigned checks, CheckPlan *plan, ll_error *error) {
    IR_GUARD(&builder->context, error)
    builder->function = instrument(builder->function, checks, plan);
    return LL_OK;
}

static PyObject *instrument_builder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    BuilderObject *builder;
    unsigned checks;
    if (!PyArg_ParseTuple(arguments, "O!I", &builder_type, &builder, &checks)) return NULL;
    CheckPlan plan = {0};
    ll_error error;
    if (instrument_guarded(builder->builder, checks, &plan, &error) != LL_OK) return raise_kernel_error(&error);
    PlanObject *self = PyObject_New(PlanObject, &plan_type);
    if (!self) return NULL;
    self->plan = plan;
    self->plan.probes = PyMem_Calloc(plan.probe_count + 1, sizeof(Probe));
    self->lengths = PyMem_Calloc(plan.probe_count + 1, sizeof(int32_t[IR_MAX_RANK]));
    if (!self->plan.probes || !self->lengths) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    for (size_t index = 0; index < plan.probe_count; index++) {
        Probe *probe = &self->plan.probes[index];
        *probe = plan.probes[index];
        probe->shape = memcpy(self->lengths + index * IR_MAX_RANK, probe->shape, sizeof(int32_t[IR_MAX_RANK]));
    }
    return (PyObject *)self;
}

static void destroy_plan(PlanObject *self) {
    PyMem_Free(self->plan.probes);
    PyMem_Free(self->lengths);
    PyObject_Free(self);
}

static PyObject *shape_tuple(int rank, const int32_t *lengths) {
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++)
        if (PyTuple_SetItem(shape, axis, PyLong_FromLong(lengths[axis])) < 0 || PyErr_Occurred()) Py_CLEAR(shape);
    return shape;
}

/* Takes over the reference to `item`. Clears the list on failure. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static int read_reach(PyObject *given, Reach *reach) {
    PyObject *axes;
    if (given == Py_None) return 0;
    if (!PyArg_ParseTuple(given, "(KK)(KK)O!K", &reach->storage.low, &reach->storage.size, &reach->view.low,
                          &reach->view.size, &PyTuple_Type, &axes, &reach->row_bytes))
        return -1;
    reach->axis_count = PyTuple_GET_SIZE(axes) <= MAX_VIEW_AXES ? (int)PyTuple_GET_SIZE(axes) : 0;
    for (int axis = 0; axis < reach->axis_count; axis++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(axes, axis), "KK", &reach->axes[axis].stride_bytes,
                              &reach->axes[axis].length))
            return -1;
        if (!reach->axes[axis].stride_bytes) return PyErr_SetString(PyExc_ValueError, "a view's stride is 0"), -1;
    }
    return 0;
}

/* `context` is a callable from an address to None, or to the spans of all known allocations, packed in bytes. */
static bool search_allocations(void *context, CheckRun *run, uint64_t address) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *spans = PyObject_CallFunction(context, "K", (unsigned long long)address);
    bool has_more = spans && PyBytes_Check(spans);
    if (has_more)
        check_set_allocations(run, (const Span *)PyBytes_AS_STRING(spans),
                              (size_t)PyBytes_GET_SIZE(spans) / sizeof(Span));
    if (!spans && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        PyErr_Clear(), PyErr_SetInterrupt(); /* for the launch to raise */
    else if (!spans)
        PyErr_WriteUnraisable(context);
    Py_XDECREF(spans);
    PyGILState_Release(state);
    return has_more;
}

static PyObject *finding_tuple(const Finding *found) {
    const Probe *probe = found->probe;
    return Py_BuildValue(
        "sIIsiNLiiiK(KK)LNILs", finding_names[found->kind], found->site, probe->site, access_names[probe->access],
        probe->element_bytes, shape_tuple(probe->rank, probe->shape), (long long)found->program, found->lane,
        found->lane_count, found->slot, (unsigned long long)found->address, (unsigned long long)found->storage.low,
        (unsigned long long)found->storage.size, (long long)found->drift, PyBool_FromLong(found->is_nan),
        found->other_site, (long long)found->other_program, access_names[found->other_access]);
}

static void launch_and_collect(CheckRun *run, PyObject *launch, PyObject *findings) {
    Py_XDECREF(PyObject_CallFunction(launch, "K", (unsigned long long)check_header(run)));
    PyObject *type, *value, *traceback, *list = Py_NewRef(findings);
    PyErr_Fetch(&type, &value, &traceback);
    const Finding *found;
    size_t count;
    ll_error error;
    ll_status status = check_findings(run, &found, &count, &error);
    for (size_t index = 0; list && index < count; index++) append(&list, finding_tuple(&found[index]));
    Py_XDECREF(list);
    if (status != LL_OK) raise_error(&error);
    if (type) PyErr_Restore(type, value, traceback);
}

static PyObject *run_plan(PlanObject *self, PyObject *arguments) {
    PyObject *given, *search, *launch, *findings;
    long long program_count;
    if (!PyArg_ParseTuple(arguments, "O!LOOO!", &PyTuple_Type, &given, &program_count, &search, &launch, &PyList_Type,
                          &findings))
        return NULL;
    uint32_t count = self->plan.slot_count;
    if (PyTuple_GET_SIZE(given) != count) return PyErr_Format(PyExc_ValueError, "the kernel has %u slots", count);
    Reach *reaches = PyMem_Calloc(count + 1, sizeof *reaches);
    if (!reaches) return PyErr_NoMemory();
    for (uint32_t slot = 0; slot < count && read_reach(PyTuple_GET_ITEM(given, slot), &reaches[slot]) == 0;) slot++;
    CheckRun *run = NULL;
    ll_error error;
    if (!PyErr_Occurred() &&
        check_begin(&self->plan, reaches, program_count, search_allocations, search, &run, &error) != LL_OK)
        raise_error(&error);
    PyMem_Free(reaches);
    if (!run) return NULL;
    launch_and_collect(run, launch, findings);
    check_end(run);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static ll_status estimate_guarded(Builder *builder, BufferRules rules, BufferPeak *peak, ll_error *error) {
    IR_GUARD(&builder->context, error)
    *peak = estimate_buffer(builder->function, rules);
    return LL_OK;
}

static PyObject *estimate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    BuilderObject *builder;
    int multibuffers, holds_unrolled;
    if (!PyArg_ParseTuple(arguments, "O!pp", &builder_type, &builder, &multibuffers, &holds_unrolled)) return NULL;
    BufferPeak peak = {0};
    ll_error error;
    if (estimate_guarded(builder->builder, (BufferRules){multibuffers, holds_unrolled}, &peak, &error) != LL_OK)
        return raise_kernel_error(&error);
    PyObject *tiles = PyList_New(0);
    for (const HeldTile *tile = peak.tiles; tiles && tile < peak.tiles + peak.tile_count; tile++)
        append(&tiles,
               Py_BuildValue("IiNLi", tile->site, tile->type->dtype, shape_tuple(tile->type->rank, tile->type->shape),
                             (long long)tile->bytes, tile->copies));
    return Py_BuildValue("LIN", (long long)peak.bytes, peak.site, tiles);
}

static PyTypeObject plan_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lowland._core.check.Plan",
    .tp_basicsize = sizeof(PlanObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)destroy_plan,
    .tp_methods = (PyMethodDef[]){{"run", (PyCFunction)run_plan, METH_VARARGS, "Check one launch."}, {NULL}},
};

static PyMethodDef functions[] = {
    {"instrument", instrument_builder, METH_VARARGS, "Replace the builder's kernel by one that checks itself."},
    {"estimate_buffer", estimate, METH_VARARGS, "The peak of the tiles in an Ascend core's unified buffer."},
    {NULL},
};

int bind_check(PyObject *module) {
    if (PyModule_AddIntConstant(module, "RACES", CHECK_RACES) < 0 ||
        PyModule_AddIntConstant(module, "NON_FINITE", CHECK_NON_FINITE) < 0 ||
        PyModule_AddIntConstant(module, "WIDE_REMAINDERS", CHECK_WIDE_REMAINDERS) < 0 ||
        PyModule_AddType(module, &plan_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
