/* A client's mapping of one daemon's pool. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "store/protocol/messages.h"
#include "store/protocol/pages.h"

enum { POOL_CHUNK_BYTES = 32 << 20 };

typedef struct {
    char *base;
    uint64_t bytes, instance;
    size_t users;
    atomic_bool *steps_mapped;
    atomic_schar *chunk_pins; /* gpu.c's record of each chunk */
} StorePool;

/* The mapping is not inherited by a child of fork. */
ll_status store_pool_map(int fd, const StoreWelcome *welcome, StorePool **pool, ll_error *error);
void store_pool_unmap(StorePool *pool);
