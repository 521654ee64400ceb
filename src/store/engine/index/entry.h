/* One value and its key. */
#pragma once

#include <stdint.h>

#include "store/engine/index/heap.h"
#include "store/protocol/list.h"

typedef enum {
    ENTRY_RESERVED, /* being written, and in the cache's `reserved` table */
    ENTRY_STORED,   /* in the cache's `stored` table */
    ENTRY_GONE,     /* in neither; lives on until its last pin goes */
} EntryState;

/* Orders the puts of one key: the epoch rises with each start of a daemon on its disk, the generation with each put.
 * No two files have one stamp. */
typedef struct {
    uint64_t epoch, generation;
} Stamp;

/* The puts of a cluster have generations from here on. Those of a host alone count from 1. */
#define FIRST_CLUSTER_GENERATION (UINT64_C(1) << 45)

/* Set in the address of a value that ends with the pool's donors, since an address goes with it to other hosts. */
#define DONATED_ADDRESS_BIT (UINT64_C(1) << 62)

typedef struct Entry Entry;

/* A value's copy on disk. */
typedef struct {
    Link link;
    Entry *entry;
    uint64_t epoch;
} Record;

struct Entry {
    uint64_t generation;
    Record *record;
    uint32_t first_run; /* HEAP_NONE if the value is only on disk */
    uint32_t pins;
    /* What a lookup needs comes last, to share cache lines with the key. */
    union {
        Link queue; /* stored, in memory and unpinned: its place in the order of eviction */
        struct {    /* reserved */
            const void *writer;
            uint32_t writer_hold;
        };
    };
    uint64_t used_at;
    uint64_t value_bytes, address;
    uint32_t hash;
    uint16_t key_bytes;
    uint8_t state;
    bool reused : 1, loading : 1, spilling : 1, unreadable : 1;
    char key[];
};

typedef struct {
    const char *text;
    uint32_t bytes, hash;
} Key;

static inline Key entry_key(const Entry *entry) { return (Key){entry->key, entry->key_bytes, entry->hash}; }
/* Of its file. */
static inline Stamp entry_stamp(const Entry *entry) { return (Stamp){entry->record->epoch, entry->generation}; }
static inline bool entry_in_memory(const Entry *entry) { return entry->first_run != HEAP_NONE; }
static inline bool entry_evictable(const Entry *entry) {
    return entry->state == ENTRY_STORED && entry_in_memory(entry) && !entry->pins;
}
