/* A GPU on the host, for tests: it stands in for libcuda.so.1 and for NVRTC. Generated CUDA C is compiled as C++, and
 * the threads of a block are fibres that run in a shuffled order and only meet where the code says so. So a missing
 * barrier gives a wrong answer, and one that some threads skip is an error. */
#pragma once

#define EXPORTED __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    unsigned x, y, z;
} Triple;

enum { EXCHANGE_WORDS = 8 };
typedef unsigned Exchanged[EXCHANGE_WORDS];

/* What stands in a CUtensorMap. Strides are in bytes. */
typedef struct {
    unsigned long long address, shape[4], strides[4];
    unsigned box[4];
} EmulatedMap;

/* For kernels */
extern EXPORTED Triple threadIdx, blockIdx, gridDim;
extern EXPORTED unsigned char (*emulated_shared)[];
/* Waits for the block. Tells whether any thread passed a nonzero `vote`. */
EXPORTED int emulated_barrier(int vote);
/* Waits for the warp. Gives what each of its lanes passed. */
EXPORTED const Exchanged *emulated_exchange(const void *mine, unsigned long bytes);
EXPORTED unsigned long long emulated_nanoseconds(void);
EXPORTED __attribute__((noreturn)) void emulated_fault(const char *what);

/* For the driver. Null, or what went wrong. */
typedef void Entry(void *const *parameters);
const char *run_grid(Entry *entry, void *const *parameters, Triple grid, unsigned threads, unsigned shared_bytes);

#ifdef __cplusplus
}
#endif
