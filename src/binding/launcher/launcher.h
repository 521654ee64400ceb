/* kernel[grid](...): binds the arguments, finds their specialisation and launches it. Python is asked only about what
 * has not been seen before. */
#pragma once

#include <stdbool.h>

#include "binding/binding.h"
#include "lowland/dtype.h"
#include "lowland/runtime.h"
#include "torch/core.h"

enum { MAX_PARAMETERS = 512, MAX_SLOTS = 1024, MAX_KEY_WORDS = 4096 };

/* Given by lowland.jit.arguments. The dictionaries fill themselves through __missing__. */
typedef struct {
    PyObject *kinds;    /* type: Kind */
    PyObject *dtypes;   /* a tensor's dtype: a number that stands for the pointer's type */
    PyObject *places;   /* a tensor's device: a Place, (npu, cuda, ordinal, stream getter or None, is out of reach) */
    PyObject *options;  /* a launch option's name: a number for it */
    PyObject *adapt;    /* (foreign object, whether it must be a constant): something that is not foreign */
    PyObject *place_of; /* (arguments): their Place, where the tensors name none, several or one out of reach */
} Hooks;
extern Hooks hooks;

/* NULL, or a profiler: (kernel, grid, arguments) before each launch, giving what to call after it. */
extern PyObject *observer;

/* NULL, or what carries out every launch: (kernel, grid, arguments, options, the slots as bytes, place). Kernels are
 * filed under `checker_number`, which is 0 without one, so a checker never meets a kernel that was made for another. */
extern PyObject *checker;
extern uint64_t checker_number;
/* Whether a PyTorch tensor reaches past its storage. Null until the shim is loaded: asking Python is too slow. */
extern bool (*outgrows_storage)(PyObject *tensor);
/* Null until the shim is loaded, which captures graphs. */
extern const LaunchRecorder *recorder;

/* Null until PyTorch is in use. A tracer may be at work if `is_tracing()`, or unless `globals[flag]` is False. */
typedef struct {
    PyObject *is_tracing, *globals, *flag;
} Tracers;
extern Tracers tracers;

typedef struct {
    PyObject *data_ptr, *device, *dtype, *grid, *numel, *run, *storage_offset, *value, *warmup;
} Names;
extern Names names;

/* No default; or for a guard, no such global. */
extern PyObject *absent;

typedef enum { KIND_CONSTANT, KIND_TENSOR, KIND_FOREIGN, KIND_WRAPPED, KIND_SCALAR, KIND_TUPLE } Kind;
enum { IS_CONSTEXPR = 1, ANY_VALUE = 2, ANY_ALIGNMENT = 4 };

typedef struct {
    int flags;
    int dtype; /* that an annotation gives to numbers, or -1 */
} Parameter;

/* What one launch's arguments come to. */
typedef struct {
    PyObject *identities;          /* numbers for the objects in the key */
    PyObject *kept;                /* null, or a list of adapted arguments that must outlive the launch */
    PyObject *place, *empty_place; /* borrowed from hooks.places; the second is of a tensor with no memory */
    bool has_several_places;
    bool may_lack_memory; /* a tensor may have elements but no memory */
    int slot_count, key_count, depth;
    uint64_t aligned[MAX_SLOTS / 64]; /* which slots are multiples of 16 */
    uint64_t slots[MAX_SLOTS], key[MAX_KEY_WORDS];
} Encoding;

void encoding_start(Encoding *encoding, PyObject *identities);
int encode_word(Encoding *encoding, uint64_t word);
/* `description` may be null. It gets (CONSTANT, value), (TUPLE, type, descriptions), (TENSOR, dtype's number, aligned)
 * or (SCALAR, ll_dtype, aligned, whether it is 1); each of the last two stands for one slot. */
int encode(Encoding *encoding, PyObject *object, Parameter parameter, PyObject **description);
/* A borrowed reference to what one of the hooks' dictionaries says. */
PyObject *look_up(PyObject *memo, PyObject *key);

typedef struct {
    PyObject ob_base;
    ll_kernel *kernel;
    uint32_t argument_count;
    char has_twin;     /* each launch asks its `_for_arguments` which of the two to run */
    char has_barrier;  /* each launch goes through its `_launch_with_counter` */
    const char *label; /* or null */
    PyObject *guards;  /* of (dictionary or object, name, what it held at compile time) */
} KernelObject;

extern PyTypeObject kernel_type, launcher_type, bound_type;

/* Whether everything that the kernel's source named is as it was: 1, 0, or -1 with an exception set. */
int kernel_is_current(const KernelObject *kernel);
int kernel_launch(KernelObject *kernel, const int32_t grid[3], const Encoding *encoding, PyObject *place);
/* The `run` of a CoreLaunch whose owner is (kernel, place). */
int kernel_launch_again(PyObject *owner, const int32_t grid[3], const uint64_t *slots);

/* gpu_supervisor.c. The first two are for a kernel that has been loaded; -1 comes with an exception. */
int supervise_gpu_faults(void);
int supervise_gpu_loops(void);
/* Adds to the exception that is set, if a GPU has faulted. */
void note_gpu_suspects(void);

/* supervisor.c */
void supervise_runtime(void);
ll_status supervised_load(const ll_source *source, ll_kernel **kernel, ll_error *error);
const char *label_create(const char *texts, size_t size);
void label_free(const char *label);
/* A new line with the kernel's name and either the lines of its loads and stores or where it is defined. */
PyObject *label_title(const char *label, bool with_accesses);
void raise_fault(KernelObject *kernel, const ll_launch *launch);
