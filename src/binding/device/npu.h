/* The npu device. An npu tensor is host or GPU memory, its "backing", under another label. An operator runs PyTorch's
 * own kernel on aliases of its arguments that carry the backing's label. */
#pragma once

#include "libtorch.h"

enum { MAX_DEVICES = 64 };

/* Dispatch keys are renumbered in most releases, so Python tells us their values. */
typedef struct {
    uint16_t number;
    uint64_t set;
} DispatchKey;

typedef struct {
    DispatchKey cpu, cuda, npu;
    uint64_t dense_keys, python_keys;
    int8_t device_count; /* MAX_DEVICES until first use: programs set ASCEND_RT_VISIBLE_DEVICES after importing */
    bool machine_has_gpu;
    PyObject *start; /* chooses the back end; called at first use */
} Settings;

typedef struct {
    atomic_bool started;
    int8_t type, gpu_count;
    bool counts_offsets;    /* for the CPU's generators */
    const Guard *gpu_guard; /* null on the CPU back end */
    const Hooks *gpu_hooks; /* likewise */
    Allocator *allocator;
    void (*resize)(Storage *, size_t bytes);
} Backing;

extern Settings settings;
extern Backing backing;

/* ---- hooks.c ---- */

void start_backing(void);
static inline void ensure_started(void) {
    if (!atomic_load_explicit(&backing.started, memory_order_acquire)) start_backing();
}
void install_hooks(void);

/* ---- accelerator.c ---- */

extern _Thread_local int backward_depth;
typedef enum { NO_TRIAL, TRIAL_ANSWERING_NO, TRIAL_ANSWERING_YES } PinningTrial;
extern _Thread_local PinningTrial pinning_trial;
/* Whether PyTorch should take npu for the machine's accelerator, on this thread and at this moment. */
bool npu_is_accelerator(void);
bool intercept_accelerator_queries(void);

/* ---- redirect.c ---- */

/* Sends the calls that `library` makes to `symbol` elsewhere. False, with a Python exception set, if it makes none. */
bool redirect_calls(void *library, const char *symbol, void (*replacement)(void));

/* ---- guard.c ---- */

extern const Guard *const npu_guard;
/* A negative index means the current device. Throws if there is no such device. */
Device npu_device(int8_t index);
Device backing_device(Device npu);
void install_guard(void);

/* ---- memory.c ---- */

typedef struct {
    _Atomic int64_t current, peak, allocated;
} Tally;

typedef struct {
    Tally bytes, blocks;
} MemoryUse;

extern MemoryUse memory_use[MAX_DEVICES];
void install_allocator(void);
/* Both return a new reference to the same memory under the other label. */
Storage *backing_storage(Storage *npu);
Storage *npu_storage(Storage *backed, Device npu);
/* Null for memory that our allocator did not provide. */
const DataPtr *backing_memory(const DataPtr *npu);
/* Catches up after the backing storage has been resized or moved. */
void follow_backing(Storage *npu);
void resize_npu_storage(Storage *npu, size_t bytes);
/* A tensor like `source`, without its autograd history, over `storage`, which it takes over. */
Tensor *new_alias(const Tensor *source, Storage *storage);
/* Moves a tensor that nobody else holds onto `storage`, which it takes over. */
void relabel(Tensor *tensor, Storage *storage);

/* ---- slack.c ---- */

/* The CPU back end's allocator. Null, with a Python exception set, if kernels cannot be made to use it. */
Allocator *install_slack_allocator(void);

/* ---- pinned.c ---- */

Allocator *pinned_allocator(void);
bool is_pinned(const void *data);

/* ---- generator.c ---- */

extern Generator *default_generators[MAX_DEVICES];
Generator *new_npu_generator(Device npu);
/* The backing's generator, borrowed, and ready for one kernel's draws. */
Generator *const *generator_for_draw(Generator *npu);
bool intercept_default_generator(void);

/* ---- operators.c ---- */

/* The npu device that the running kernel works for, whose generator and allocator it gets. Otherwise negative. */
extern _Thread_local int8_t result_device;
extern _Thread_local bool kernel_has_generator;

/* Runs `kernel` on aliases of the arguments that are on the stack. Bit i of `foreign_arguments` lets argument i be on
 * another device than the rest. */
void call_on_backing(const Kernel *kernel, const OperatorHandle *handle, uint64_t keys, Values *stack,
                     size_t argument_count, uint64_t foreign_arguments);

/* ---- dispatch.c; each returns false with a Python exception set ---- */

bool install_fallback(void);
bool select_backing_kernels(void);
/* Lets scaled_dot_product_attention choose the CPU's fused kernel for npu tensors. */
bool share_cpu_attention_choice(void);
bool route_to_backing(const char *name, const char *overload, uint64_t foreign_arguments);
/* The same, but a first argument of one of `dtypes` goes to `substitute`, an operator with the same schema. */
bool divert_dtypes(const char *name, const char *overload, const char *substitute, uint64_t dtypes);
/* For an operator that only rewrites sizes and strides, whose CPU kernel serves any device. */
bool share_cpu_kernel(const char *name, const char *overload);
