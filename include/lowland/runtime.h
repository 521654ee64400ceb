/* Turns generated source into a kernel, through the kernel cache, and launches it. */
#pragma once

#include "lowland/error.h"
#include "lowland/source.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ll_kernel ll_kernel;

/* Compiles `source`, or finds it in the cache under TRITON_CACHE_DIR. The kernel does not refer to `source` later. */
ll_status ll_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error);
void ll_kernel_free(ll_kernel *kernel);

typedef enum { LL_ACCESS_UNKNOWN, LL_ACCESS_READ, LL_ACCESS_WRITE } ll_access;

/* A CPU kernel's access to an address that has no memory, or none that allows it. */
typedef struct {
    bool has_address; /* processors do not tell one that lies outside the address space */
    uint64_t address;
    ll_access access;
    bool is_in_kernel;   /* rather than in a function of the C library */
    int64_t code_offset; /* of the instruction, from the entry point */
    bool is_unsafe;      /* the kernel has probably written over other memory on its way */
} ll_fault;

typedef struct {
    int32_t grid[3];
    const uint64_t *arguments; /* one slot each, the value in the low bytes */
    int device;                /* CUDA: the GPU's ordinal */
    void *stream;              /* CUDA: a CUstream */
    ll_fault *fault;           /* optional: gets the fault, if there is one */
    const void *label;         /* the caller's own, for `last_words` and ll_gpu_find_suspects */
} ll_launch;

/* On the CPU this returns when every program has run; on a GPU, when the launch is queued. An empty grid does nothing.
 * A failed assertion gives LL_BAD_KERNEL, with its site in `error`; a fault that is caught gives it with site 0. Any
 * number of threads may launch at once. */
ll_status ll_kernel_launch(ll_kernel *kernel, const ll_launch *launch, ll_error *error);

/* Either may be null. */
typedef struct {
    /* A thread that has been loading or launching for a while asks it about ten times a second, and true gives
     * LL_INTERRUPTED. The call may come in a handler of SIGVTALRM, but only one that interrupted a kernel's own code,
     * so it may do anything. */
    bool (*interrupted)(void);
    /* With this, the library handles SIGSEGV and SIGBUS in kernels, and may delay SIGABRT beside one. After an unsafe
     * fault it calls this in the handler, and then lets the signal end the process. */
    void (*last_words)(const ll_launch *launch, const ll_fault *fault);
} ll_supervisor;

/* Call it once, before the first kernel is loaded. Without it the library handles no signal. */
void ll_runtime_supervise(ll_supervisor supervisor);

#ifdef __cplusplus
}
#endif
