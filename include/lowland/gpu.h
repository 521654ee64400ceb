/* The NVIDIA GPUs of this machine. These calls start the driver, which a forked child cannot use afterwards. */
#pragma once

#include <stddef.h>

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

#ifdef __cplusplus
}
#endif
