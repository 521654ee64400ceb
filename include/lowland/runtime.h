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

typedef struct {
    int32_t grid[3];
    const uint64_t *arguments; /* one slot each, the value in the low bytes */
    int device;                /* CUDA: the GPU's ordinal */
    void *stream;              /* CUDA: a CUstream */
} ll_launch;

/* On the CPU this returns when every program has run; on a GPU, when the launch is queued. An empty grid does nothing.
 * A failed assertion gives LL_BAD_KERNEL, with its site in `error`. Any number of threads may launch at once. */
ll_status ll_kernel_launch(ll_kernel *kernel, const ll_launch *launch, ll_error *error);

#ifdef __cplusplus
}
#endif
