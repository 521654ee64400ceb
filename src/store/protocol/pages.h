/* Mapping the pool, for the daemon and its clients alike. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { POOL_STEP_BYTES = 2 << 20 };

/* `bytes` is a multiple of the step, and so is the address. Null, with errno set, on failure. */
char *store_pages_map(int fd, uint64_t bytes);
/* Before a write: maps the steps that it touches, unless their flags in `steps_mapped` say that this has been done. */
void store_pages_prefault(char *pool, atomic_bool *steps_mapped, uint64_t offset, uint64_t bytes);
