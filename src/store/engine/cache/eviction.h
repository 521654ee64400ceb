/* Where a value's bytes are: eviction, and the moves to and from the disk. These are what eviction.c and cache.c need
 * of each other; the rest of the daemon uses cache.h. */
#pragma once

#include "store/engine/cache/cache.h"

/* Evicts until `bytes` can be allocated. */
Room room_in_memory(Cache *cache, uint64_t bytes, uint64_t awaited_bytes, uint32_t *first_run);
/* Drops the least recently used records until `bytes` more fit. */
bool room_on_disk(Cache *cache, uint64_t bytes);

void cache_free_memory(Cache *cache, Entry *entry);
/* After a load that is worth trying again. Those who have pinned the entry keep its memory, which holds rubbish, and
 * its key and file pass to a new one. False without memory. */
bool cache_return_to_disk(Cache *cache, Entry *entry);
