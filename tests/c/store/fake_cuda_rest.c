/* The loader wants every function of its table. Those that fake_cuda.c lacks succeed and do nothing. */
#include "base/cuda_driver.h"

#define DO_NOTHING(member, symbol, parameters)                                                                         \
    __attribute__((weak)) int fake_##member(void) __asm__(symbol);                                                     \
    int fake_##member(void) { return CUDA_OK; }
CUDA_FUNCTIONS(DO_NOTHING)
