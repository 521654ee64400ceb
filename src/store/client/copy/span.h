#pragma once

#include <stdint.h>

/* Bytes that lie together both in the pool and in the caller's memory. */
typedef struct {
    uint64_t offset;
    char *memory;
    uint32_t bytes;
    int device; /* a GPU's number, or STORE_HOST */
} StoreSpan;
