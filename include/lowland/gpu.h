/* The NVIDIA GPUs of this machine. These calls start the driver, which a forked child cannot use afterwards. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowland/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    char name[128];
    int arch; /* the compute capability times ten, as ll_target takes it */
    int processors;
    size_t memory_bytes;
} ll_gpu;

/* LL_UNSUPPORTED, with the reason, without a driver or a GPU. */
ll_status ll_gpu_count(int *count, ll_error *error);
ll_status ll_gpu_describe(int ordinal, ll_gpu *gpu, ll_error *error);

/* The rest do not start it. */

/* How many launches there have been. A signal handler may ask. */
uint64_t ll_gpu_launches(void);
/* Stops the programs of the first so many launches, once they have spent about half a second in their loops. That ends
 * the GPU's context, so nothing can take their work for finished. 0 withdraws the request. */
void ll_gpu_stop(uint64_t up_to_launch);

enum { LL_GPU_MAX_SUSPECTS = 8 };

/* The kernel that was stopped; or after a fault, those that were launched last, latest first; or none. */
typedef struct {
    bool was_stopped;
    int count;
    const void *labels[LL_GPU_MAX_SUSPECTS]; /* of their launches */
} ll_gpu_suspects;

void ll_gpu_find_suspects(ll_gpu_suspects *suspects);

#ifdef __cplusplus
}
#endif
