#include "store/engine/cache/cache.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "store/engine/cache/eviction.h"
#include "store/engine/system/process.h"

/* Addresses count up from a random start, so none is given twice, not even by the daemon's next run. They stay below
 * 2^63 because callers keep them in signed arrays. */
#define FIRST_ADDRESS (UINT64_C(1) << 48)
#define LAST_ADDRESS (DONATED_ADDRESS_BIT - 2 * LL_STORE_MAX_VALUE_BYTES)

static Entry *new_entry(Cache *cache, Key key, uint64_t value_bytes, EntryState state) {
    Entry *entry = slab_allocate(&cache->entries, sizeof *entry + key.bytes);
    if (!entry) return NULL;
    if (cache->next_address > LAST_ADDRESS) cache->next_address = FIRST_ADDRESS;
    *entry = (Entry){.value_bytes = value_bytes,
                     .address = cache->next_address,
                     .hash = key.hash,
                     .key_bytes = (uint16_t)key.bytes,
                     .state = state};
    memcpy(entry->key, key.text, key.bytes);
    cache->next_address += (value_bytes / 4096 + 2) * 4096;
    if (table_add(state == ENTRY_STORED ? &cache->stored : &cache->reserved, entry)) return entry;
    slab_free(&cache->entries, entry, sizeof *entry + entry->key_bytes);
    return NULL;
}

void cache_free_memory(Cache *cache, Entry *entry) {
    heap_free(&cache->heap, entry->first_run);
    entry->first_run = HEAP_NONE;
}

void cache_pin(Cache *cache, Entry *entry) {
    if (entry_evictable(entry)) {
        policy_remove(&cache->policy, entry);
        cache->evictable_bytes -= heap_footprint(entry->value_bytes);
    }
    entry->pins++;
}

void cache_unpin(Cache *cache, Entry *entry) {
    assert(entry->pins);
    entry->pins--;
    if (entry_evictable(entry)) {
        policy_add(&cache->policy, entry);
        cache->evictable_bytes += heap_footprint(entry->value_bytes);
    } else if (!entry->pins && entry->state != ENTRY_STORED) {
        if (entry->state == ENTRY_RESERVED) table_remove(&cache->reserved, entry);
        cache_free_memory(cache, entry);
        slab_free(&cache->entries, entry, sizeof *entry + entry->key_bytes);
    }
}

void cache_touch(Cache *cache, Entry *entry, bool reused) {
    cache_pin(cache, entry);
    entry->reused |= reused;
    if (entry->record) {
        list_remove(&entry->record->link);
        list_append(&cache->disk->records, &entry->record->link);
    }
    cache_unpin(cache, entry);
}

static void hide(Cache *cache, Entry *entry) {
    if (cache->withdraw && entry->state == ENTRY_STORED) cache->withdraw(cache->observer, entry);
    if (entry->state != ENTRY_GONE)
        table_remove(entry->state == ENTRY_STORED ? &cache->stored : &cache->reserved, entry);
    entry->state = ENTRY_GONE;
}

bool cache_remove(Cache *cache, Entry *entry) {
    cache_pin(cache, entry);
    hide(cache, entry);
    bool retired = !entry->record || disk_retire(cache->disk, entry);
    cache_unpin(cache, entry);
    return retired;
}

static bool remove_all(Cache *cache, const Table *table) {
    bool retired = true;
    for (size_t index = 0; table->count; index = (index + 1) & table->mask)
        while (table->slots[index].entry) retired &= cache_remove(cache, table->slots[index].entry);
    return retired;
}

bool cache_clear(Cache *cache) {
    if (cache->disk) disk_retire_all(cache->disk);
    remove_all(cache, &cache->reserved);
    return remove_all(cache, &cache->stored);
}

void cache_drop_donated(Cache *cache) {
    const Table *tables[] = {&cache->reserved, &cache->stored};
    for (size_t table = 0; table < 2; table++)
        for (size_t index = 0; index <= tables[table]->mask; index++)
            for (Entry *entry; (entry = tables[table]->slots[index].entry) && entry->address & DONATED_ADDRESS_BIT;)
                cache_remove(cache, entry);
}

size_t cache_runs(const Cache *cache, const Entry *entry, struct iovec *runs) {
    size_t count = 0;
    uint64_t left = entry->value_bytes;
    for (const HeapRun *run = &cache->heap.runs[entry->first_run]; left; run = &cache->heap.runs[run->next], count++) {
        uint64_t bytes = run->bytes < left ? run->bytes : left;
        if (runs) runs[count] = (struct iovec){cache->pool + run->offset, bytes};
        left -= bytes;
    }
    return count;
}

Room cache_reserve(Cache *cache, Key key, uint64_t value_bytes, uint64_t awaited_bytes, Entry **reserved) {
    uint32_t first_run = HEAP_NONE;
    Room room = room_in_memory(cache, value_bytes, awaited_bytes, &first_run);
    if (room != ROOM_FOUND) return room;
    Entry *entry = *reserved = new_entry(cache, key, value_bytes, ENTRY_RESERVED);
    if (!entry) {
        heap_free(&cache->heap, first_run);
        return ROOM_NONE;
    }
    entry->first_run = first_run;
    entry->pins = 1;
    entry->reused = policy_recall(&cache->policy, key.hash);
    return ROOM_FOUND;
}

ll_store_outcome cache_commit(Cache *cache, Entry *entry) {
    if (entry->state == ENTRY_GONE) return LL_STORE_DONE; /* as if the remove had come just after */
    hide(cache, entry);
    if (table_find(&cache->stored, entry_key(entry))) return LL_STORE_DUPLICATE;
    if (!table_add(&cache->stored, entry)) return LL_STORE_FULL;
    entry->state = ENTRY_STORED;
    entry->generation = ++cache->generation;
    return LL_STORE_DONE;
}

bool cache_return_to_disk(Cache *cache, Entry *entry) {
    Entry *successor = new_entry(cache, entry_key(entry), entry->value_bytes, ENTRY_STORED);
    if (!successor) return false;
    successor->generation = entry->generation;
    successor->address = entry->address;
    successor->record = entry->record;
    successor->record->entry = successor;
    table_remove(&cache->stored, entry);
    entry->record = NULL;
    entry->state = ENTRY_GONE;
    return true;
}

static bool restore(void *context, const RecordHead *head) {
    Cache *cache = context;
    Key key = table_key(cache->seed, head->key, head->header.key_bytes);
    Entry *older = table_find(&cache->stored, key);
    if (older) cache_remove(cache, older);
    Entry *entry = new_entry(cache, key, head->header.value_bytes, ENTRY_STORED);
    if (!entry) return false;
    entry->generation = head->header.stamp.generation;
    if (entry->generation > cache->generation) cache->generation = entry->generation;
    return disk_attach(cache->disk, entry, head->header.stamp.epoch);
}

/* Pages are committed when first written. The seals stop a client from cutting the file short under the others. */
static ll_status make_pool(Cache *cache, uint64_t bytes, ll_error *error) {
    bytes = (bytes + POOL_STEP_BYTES - 1) / POOL_STEP_BYTES * POOL_STEP_BYTES;
    if ((cache->pool_fd = memfd_create("lowland-store", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
        ftruncate(cache->pool_fd, (off_t)bytes) < 0 ||
        fcntl(cache->pool_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
        !(cache->pool = store_pages_map(cache->pool_fd, bytes)))
        return ll_fail_errno(error, errno, "cannot make a pool of %.0f MiB", (double)bytes / (1 << 20));
    cache->mapped_bytes = bytes;
    cache->steps_mapped = calloc(bytes / POOL_STEP_BYTES + 1, sizeof *cache->steps_mapped);
    return cache->steps_mapped ? LL_OK : ll_fail(error, LL_NO_MEMORY, "out of memory");
}

static ll_status commit_pool(Cache *cache, uint64_t bytes, ll_error *error) {
    for (uint64_t offset = 0; offset < bytes; offset += POOL_STEP_BYTES) {
        LL_TRY(process_check_stop(error));
        store_pages_prefault(cache->pool, cache->steps_mapped, offset, POOL_STEP_BYTES);
        memset(cache->pool + offset, 0, POOL_STEP_BYTES);
    }
    return LL_OK;
}

/* Only the cluster knows which of its keys have been removed since this host left. */
static ll_status refuse_cluster_values(const Cache *cache, ll_error *error) {
    const Disk *disk = cache->disk;
    if (!disk->record_count)
        return unlinkat(disk->folder, DISK_BOOKMARK, 0) < 0 && errno != ENOENT
                   ? ll_fail_errno(error, errno, "cannot remove %s/%s", disk->path, DISK_BOOKMARK)
                   : LL_OK;
    if (cache->generation < FIRST_CLUSTER_GENERATION && faccessat(disk->folder, DISK_BOOKMARK, F_OK, 0) < 0 &&
        errno == ENOENT)
        return LL_OK;
    return ll_fail(error, LL_INVALID,
                   "%s holds a cluster's values, some of which it may have removed since; join it with --etcd, or "
                   "serve them all the same with --stale-disk",
                   disk->path);
}

ll_status cache_open(Cache *cache, const CacheOptions *options, ll_error *error) {
    *cache = (Cache){.pool_fd = -1};
    policy_init(&cache->policy);
    uint64_t noise[3];
    if (getrandom(noise, sizeof noise, 0) < 0) return ll_fail_errno(error, errno, "cannot get random numbers");
    cache->seed = options->seed ? options->seed : noise[0];
    cache->instance = noise[1];
    cache->next_address = FIRST_ADDRESS + (noise[2] >> 15 << 12);
    LL_TRY(make_pool(cache, options->max_memory_bytes, error));
    if (options->commit) LL_TRY(commit_pool(cache, options->memory_bytes, error));
    if (!table_init(&cache->stored) || !table_init(&cache->reserved) ||
        !heap_grow(&cache->heap, options->memory_bytes) ||
        (options->disk_path && !(cache->disk = malloc(sizeof *cache->disk))))
        return ll_fail(error, LL_NO_MEMORY, "out of memory");
    if (!cache->disk) return LL_OK;
    LL_TRY(disk_open(cache->disk, options->disk_path, options->disk_bytes, restore, cache, error));
    if (!options->takes_cluster_disk) LL_TRY(refuse_cluster_values(cache, error));
    room_on_disk(cache, 0);
    return LL_OK;
}

void cache_close(Cache *cache) {
    if (cache->disk) disk_close(cache->disk);
    remove_all(cache, &cache->stored);
    free(cache->disk);
    table_destroy(&cache->stored);
    table_destroy(&cache->reserved);
    policy_destroy(&cache->policy);
    slab_destroy(&cache->entries);
    heap_destroy(&cache->heap);
    free(cache->steps_mapped);
    if (cache->pool) munmap(cache->pool, cache->mapped_bytes);
    if (cache->pool_fd >= 0) close(cache->pool_fd);
}
