/* Stands in for NVIDIA's driver, as far as the store uses it. The host cannot touch its "GPU memory", and its "GPU"
 * cannot touch host memory that is not pinned. It does by hand what the store's kernel is meant to do. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool started, refuses_pinning, fails_launches;
    size_t launches, copies, pinned_bytes, unaligned_bytes;
} FakeCuda;

extern FakeCuda fake_cuda;

/* The one allocation. `*view` is where the test may read and write it. */
char *fake_cuda_allocate(size_t bytes, char **view);
