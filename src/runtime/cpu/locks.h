/* The table of locks that makes all kernels' atomics atomic to each other. */
#pragma once

#include <stdint.h>

/* Points a loaded kernel at the table, if it has atomics. */
void locks_share(void *library);

/* The lock of an address, as a kernel takes it. Storing 0 releases it. */
_Atomic uint32_t *locks_take(uint64_t address, const void *scratch);

/* After a thread has left a kernel part-way. */
void locks_free_those_of(const void *scratch);
