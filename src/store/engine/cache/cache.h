/* The values: which exist, where their bytes are, and which make way. Only one thread calls it. A pinned entry keeps
 * its memory, whatever happens to its key. */
#pragma once

#include "store/engine/disk/disk.h"
#include "store/engine/index/heap.h"
#include "store/engine/index/policy.h"
#include "store/engine/index/slab.h"
#include "store/engine/index/table.h"
#include "store/protocol/pages.h"

typedef struct {
    uint64_t memory_bytes, max_memory_bytes;
    const char *disk_path; /* or null */
    uint64_t disk_bytes;
    bool commit;             /* the first `memory_bytes`, now */
    uint64_t seed;           /* of the keys' hashes; 0 for a random one */
    bool takes_cluster_disk; /* a folder whose values have been in a cluster */
} CacheOptions;

typedef struct {
    int pool_fd;
    char *pool;
    uint64_t mapped_bytes;
    atomic_bool *steps_mapped;
    Heap heap;
    Slab entries;
    Table stored, reserved;
    Policy policy;
    Disk *disk; /* or null */
    uint64_t seed, instance, generation, next_address;
    uint64_t evictable_bytes, spilling_bytes;
    uint64_t evictions, spills, loads;
    /* A cluster's hooks, or null. `withdraw` hears of each stored entry that goes. `lend` may take over an eviction,
     * and then calls cache_end_loan later. */
    void *observer;
    void (*withdraw)(void *observer, const Entry *entry);
    bool (*lend)(void *observer, Entry *victim);
} Cache;

typedef enum {
    ROOM_FOUND,
    ROOM_COMING, /* ask again when a disk job has ended */
    ROOM_NONE,
} Room;

/* Call cache_close even if this fails. */
ll_status cache_open(Cache *cache, const CacheOptions *options, ll_error *error);
void cache_close(Cache *cache);

/* `awaited_bytes` is what the caller has already been told is coming. A reserved entry comes with one pin. */
Room cache_reserve(Cache *cache, Key key, uint64_t value_bytes, uint64_t awaited_bytes, Entry **reserved);
/* Starts to read an entry that is only on disk. Its `loading` ends with its bytes in place, or with `unreadable`. */
Room cache_load(Cache *cache, Entry *entry, uint64_t awaited_bytes);
/* The first of a key's writers to commit wins. */
ll_store_outcome cache_commit(Cache *cache, Entry *entry);

void cache_pin(Cache *cache, Entry *entry);
void cache_unpin(Cache *cache, Entry *entry);
/* Counts as a use. */
void cache_touch(Cache *cache, Entry *entry, bool reused);

/* Gives up the memory of an entry that has no pins, now or once it is on disk. False if the disk's queue is full. */
bool cache_evict(Cache *cache, Entry *entry);
/* The entry has been removed if another host took it. If not, it is evicted as usual. */
void cache_end_loan(Cache *cache, Entry *entry);
/* These give false if a file stays behind. */
bool cache_remove(Cache *cache, Entry *entry);
bool cache_clear(Cache *cache);
/* Removes the values whose address has DONATED_ADDRESS_BIT. */
void cache_drop_donated(Cache *cache);

/* Gives the number of runs that hold the entry's bytes, and fills `runs` unless it is null. */
size_t cache_runs(const Cache *cache, const Entry *entry, struct iovec *runs);

static inline uint64_t cache_used_bytes(const Cache *cache) {
    return cache->heap.capacity_bytes - cache->heap.free_bytes;
}
