/* The library wants every function of its table to exist. Those that driver.c does not define refuse. */
#include "base/cuda_driver.h"
#include "emulator.h"

enum { NOT_SUPPORTED = 801 };

#define REFUSE(member, symbol, parameters)                                                                             \
    EXPORTED __attribute__((weak)) int refuse_##member(void) __asm__(symbol);                                          \
    int refuse_##member(void) { return NOT_SUPPORTED; }
CUDA_FUNCTIONS(REFUSE)
