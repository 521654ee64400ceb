/* Finds entries by key. Several may share one. */
#pragma once

#include "store/engine/index/entry.h"

typedef struct {
    Entry *entry;
    uint32_t hash;
} TableSlot;

typedef struct {
    TableSlot *slots;
    size_t mask, count;
} Table;

/* On one host the seed is secret, so that nobody can choose keys that collide. A cluster stores these hashes, so the
 * function must not change. */
uint64_t table_hash(uint64_t seed, const char *text, size_t bytes);
static inline Key table_key(uint64_t seed, const char *text, size_t bytes) {
    return (Key){text, (uint32_t)bytes, (uint32_t)table_hash(seed, text, bytes)};
}

bool table_init(Table *table);
void table_destroy(Table *table);
bool table_add(Table *table, Entry *entry);
void table_remove(Table *table, const Entry *entry);
/* The next entry with this key. `*probes` starts at 0. */
Entry *table_next(const Table *table, Key key, size_t *probes);
Entry *table_next_with_hash(const Table *table, uint32_t hash, size_t *probes);

static inline Entry *table_find(const Table *table, Key key) { return table_next(table, key, &(size_t){0}); }

/* A batch calls these some keys ahead of its lookups, in this order, so that its cache misses overlap. */
static inline void table_prefetch_slot(const Table *table, Key key) {
    __builtin_prefetch(&table->slots[key.hash & table->mask]);
}
void table_prefetch_entry(const Table *table, Key key);
