#include "store/daemon/cache/cache.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"

/* Addresses count up from a random start, so none is given twice, not even by the daemon's next run. They stay below
 * 2^63 because callers keep them in signed arrays. */
#define FIRST_ADDRESS (UINT64_C(1) << 48)
#define LAST_ADDRESS ((UINT64_C(1) << 63) - 2 * LL_STORE_MAX_VALUE_BYTES)

enum {
    MAX_DISK_JOBS = 1024,
    /* A value is normally cut into few, long runs, which copy at full speed. It is cut finer only when that would
     * leave more than a sixteenth of the pool unused, or when nothing else can be done. */
    COARSE_RUNS = 64,
    COARSE_RUN_BYTES = 4096,
    FINE_RUNS = 16384,
    STRANDED_SHARE = 16,
};

static Key key_of(const Entry *entry) { return (Key){entry->key, entry->key_bytes, entry->hash}; }

static Stamp stamp_of(const Entry *entry) { return (Stamp){entry->record->epoch, entry->generation}; }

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

static void free_memory(Cache *cache, Entry *entry) {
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
        free_memory(cache, entry);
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

static bool attach_record(Disk *disk, Entry *entry, uint64_t epoch) {
    if (!(entry->record = slab_allocate(&disk->record_memory, sizeof *entry->record))) return false;
    *entry->record = (Record){.entry = entry, .epoch = epoch};
    list_append(&disk->records, &entry->record->link);
    disk->record_count++;
    disk->used_bytes += disk_footprint(entry);
    return true;
}

static void detach_record(Disk *disk, Entry *entry) {
    list_remove(&entry->record->link);
    disk->record_count--;
    disk->used_bytes -= disk_footprint(entry);
    slab_free(&disk->record_memory, entry->record, sizeof *entry->record);
    entry->record = NULL;
}

static bool drop_record(Disk *disk, Entry *entry) {
    if (!disk || !entry->record) return true;
    bool retired = disk_retire(disk, stamp_of(entry));
    if (!retired) fprintf(stderr, "lowland store: cannot remove a file in %s: %s\n", disk->path, strerror(errno));
    detach_record(disk, entry);
    return retired;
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
    bool retired = drop_record(cache->disk, entry);
    cache_unpin(cache, entry);
    return retired;
}

static bool remove_all(Cache *cache, const Table *table) {
    bool retired = true;
    for (size_t index = 0; table->count; index = (index + 1) & table->mask)
        while (table->slots[index].entry) retired &= cache_remove(cache, table->slots[index].entry);
    return retired;
}

static void detach_all_records(Disk *disk) {
    LIST_EACH(link, &disk->records) detach_record(disk, LIST_MEMBER(link, Record, link)->entry);
}

bool cache_clear(Cache *cache) {
    /* One rename for all the files, where the file system can; otherwise one each. */
    if (cache->disk && cache->disk->record_count && disk_retire_all(cache->disk)) detach_all_records(cache->disk);
    remove_all(cache, &cache->reserved);
    return remove_all(cache, &cache->stored);
}

/* Drops the least recently used records until `bytes` more fit. */
static bool make_disk_room(Cache *cache, uint64_t bytes) {
    Disk *disk = cache->disk;
    LIST_EACH(link, &disk->records) {
        if (disk->used_bytes + bytes <= disk->capacity_bytes) break;
        Entry *entry = LIST_MEMBER(link, Record, link)->entry;
        if (!entry_in_memory(entry))
            cache_remove(cache, entry);
        else if (!entry->loading)
            drop_record(disk, entry);
    }
    return disk->used_bytes + bytes <= disk->capacity_bytes;
}

/* One value on its way to or from the disk. It pins the entry, and carries a copy of all that the worker needs. */
typedef struct {
    Job job;
    Cache *cache;
    Entry *entry;
    int folder, failure;
    RecordHead head;
    size_t run_count;
    struct iovec runs[];
} Move;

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

static bool start_move(Cache *cache, Entry *entry, Job job, int folder, Stamp stamp) {
    Move *move = malloc(sizeof *move + cache_runs(cache, entry, NULL) * sizeof *move->runs);
    if (!move) return false;
    *move = (Move){job, cache, entry, folder,
                   .head.header = {.stamp = stamp, .value_bytes = entry->value_bytes, .key_bytes = entry->key_bytes}};
    memcpy(move->head.key, entry->key, entry->key_bytes);
    move->run_count = cache_runs(cache, entry, move->runs);
    workers_submit(&cache->disk->workers, &move->job);
    return true;
}

/* Ends an eviction, which holds one pin. A value that someone has asked for meanwhile stays. */
static void leave_memory(Cache *cache, Entry *entry) {
    if (entry->pins == 1 && entry->state == ENTRY_STORED) {
        free_memory(cache, entry);
        if (!entry->record) hide(cache, entry);
        cache->evictions++;
    }
    cache_unpin(cache, entry);
}

static void run_spill(Job *job) {
    Move *move = (Move *)job;
    move->failure = record_write(move->folder, &move->head, move->runs, move->run_count);
}

/* Gives the entry a record of the file that has been written, or else discards that. Gives 0 or an errno. */
static int adopt_file(Disk *disk, Entry *entry, Stamp stamp, int failure) {
    if (failure == EEXIST) return failure; /* the file of that name is another value's */
    if (!failure && entry->state == ENTRY_STORED && attach_record(disk, entry, stamp.epoch) &&
        (failure = disk_admit(disk, stamp)))
        detach_record(disk, entry);
    if (!entry->record) disk_abandon(disk, stamp);
    return failure;
}

static void finish_spill(Job *job) {
    Move *move = (Move *)job;
    Entry *entry = move->entry;
    Cache *cache = move->cache;
    Disk *disk = cache->disk;
    Stamp stamp = move->head.header.stamp;
    entry->spilling = false;
    cache->spilling_bytes -= heap_footprint(entry->value_bytes);
    disk->used_bytes -= disk_footprint(entry);
    int failure = adopt_file(disk, entry, stamp, move->failure);
    if (failure == EEXIST) { /* a cluster may give two keys one generation, so this one waits for the next epoch */
        disk->epoch += disk->epoch == stamp.epoch;
        cache_unpin(cache, entry);
        return;
    }
    cache->spills += entry->record != NULL;
    if (failure && !disk->failed_writes++)
        fprintf(stderr, "lowland store: cannot write in %s, so evicted values are being dropped: %s\n", disk->path,
                strerror(failure));
    leave_memory(cache, entry);
}

bool cache_evict(Cache *cache, Entry *entry) {
    assert(entry_evictable(entry));
    Disk *disk = cache->disk;
    bool spills = disk && !entry->record && disk_footprint(entry) <= disk->capacity_bytes;
    if (spills && (disk->workers.in_flight >= MAX_DISK_JOBS || !make_disk_room(cache, disk_footprint(entry)))) {
        if (disk->workers.in_flight) return false;
        spills = false;
    }
    policy_note_eviction(&cache->policy, entry);
    cache_pin(cache, entry);
    if (spills && start_move(cache, entry, (Job){.run = run_spill, .finish = finish_spill}, disk->scratch,
                             (Stamp){disk->epoch, entry->generation})) {
        entry->spilling = true;
        cache->spilling_bytes += heap_footprint(entry->value_bytes);
        disk->used_bytes += disk_footprint(entry);
    } else {
        leave_memory(cache, entry);
    }
    return true;
}

/* To those who wait for its room, a loan is a spill. */
static bool start_loan(Cache *cache, Entry *victim) {
    if (!cache->lend || victim->record || !cache->lend(cache->observer, victim)) return false;
    cache_pin(cache, victim);
    victim->spilling = true;
    cache->spilling_bytes += heap_footprint(victim->value_bytes);
    return true;
}

void cache_end_loan(Cache *cache, Entry *entry) {
    entry->spilling = false;
    cache->spilling_bytes -= heap_footprint(entry->value_bytes);
    bool stays = entry->state == ENTRY_STORED;
    cache->evictions += !stays;
    cache_unpin(cache, entry);
    if (stays && entry_evictable(entry)) cache_evict(cache, entry);
}

static Room find_room(Cache *cache, uint64_t bytes, uint64_t awaited_bytes, uint32_t *first_run) {
    Heap *heap = &cache->heap;
    bytes = heap_footprint(bytes);
    if (heap->free_bytes + cache->evictable_bytes + cache->spilling_bytes < bytes) return ROOM_NONE;
    for (;;) {
        Entry *victim = policy_victim(&cache->policy);
        bool fine =
            heap->free_bytes >= bytes + heap->capacity_bytes / STRANDED_SHARE || (!victim && !cache->spilling_bytes);
        *first_run = heap_allocate(heap, bytes, fine ? bytes / FINE_RUNS : bytes / COARSE_RUNS + COARSE_RUN_BYTES / 2);
        if (*first_run != HEAP_NONE) return ROOM_FOUND;
        if (cache->spilling_bytes && (!victim || heap->free_bytes + cache->spilling_bytes >= awaited_bytes + bytes))
            return ROOM_COMING;
        if (!victim) return ROOM_NONE;
        if (!start_loan(cache, victim) && !cache_evict(cache, victim)) return ROOM_COMING;
    }
}

Room cache_reserve(Cache *cache, Key key, uint64_t value_bytes, uint64_t awaited_bytes, Entry **reserved) {
    uint32_t first_run = HEAP_NONE;
    Room room = find_room(cache, value_bytes, awaited_bytes, &first_run);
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
    if (table_find(&cache->stored, key_of(entry))) return LL_STORE_DUPLICATE;
    if (!table_add(&cache->stored, entry)) return LL_STORE_FULL;
    entry->state = ENTRY_STORED;
    entry->generation = ++cache->generation;
    return LL_STORE_DONE;
}

static void run_load(Job *job) {
    Move *move = (Move *)job;
    move->failure = record_read(move->folder, &move->head, move->runs, move->run_count);
}

/* Those who have pinned the entry keep its memory, which holds rubbish, and its key and file pass to a new one. */
static bool return_to_disk(Cache *cache, Entry *entry) {
    Entry *successor = new_entry(cache, key_of(entry), entry->value_bytes, ENTRY_STORED);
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

static void finish_load(Job *job) {
    Move *move = (Move *)job;
    Entry *entry = move->entry;
    Cache *cache = move->cache;
    int failure = move->failure;
    entry->loading = false;
    entry->unreadable = failure;
    cache->loads += !failure;
    bool file_is_sound = failure == EMFILE || failure == ENFILE || failure == ENOMEM;
    if (failure && entry->state == ENTRY_STORED && !(file_is_sound && return_to_disk(cache, entry))) {
        if (!cache->disk->damaged_count++)
            fprintf(stderr, "lowland store: dropping a value in %s: %s\n", cache->disk->path,
                    failure == EBADMSG ? "its file is damaged" : strerror(failure));
        cache_remove(cache, entry);
    }
    cache_unpin(cache, entry);
}

Room cache_load(Cache *cache, Entry *entry, uint64_t awaited_bytes) {
    assert(entry->record && !entry_in_memory(entry));
    /* Making room may spill, which drops old records: this one must not be among them. */
    cache_pin(cache, entry);
    list_remove(&entry->record->link);
    Room room = find_room(cache, entry->value_bytes, awaited_bytes, &entry->first_run);
    list_append(&cache->disk->records, &entry->record->link);
    entry->loading = room == ROOM_FOUND && start_move(cache, entry, (Job){.run = run_load, .finish = finish_load},
                                                      cache->disk->values, stamp_of(entry));
    if (entry->loading) {
        policy_recall(&cache->policy, entry->hash);
        return ROOM_FOUND;
    }
    free_memory(cache, entry);
    cache_unpin(cache, entry);
    return room == ROOM_FOUND ? ROOM_NONE : room;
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
    return attach_record(cache->disk, entry, head->header.stamp.epoch);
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

ll_status cache_open(Cache *cache, const CacheOptions *options, ll_error *error) {
    *cache = (Cache){.pool_fd = -1};
    policy_init(&cache->policy);
    uint64_t noise[3];
    if (getrandom(noise, sizeof noise, 0) < 0) return ll_fail_errno(error, errno, "cannot get random numbers");
    cache->seed = options->seed ? options->seed : noise[0];
    cache->instance = noise[1];
    cache->next_address = FIRST_ADDRESS + (noise[2] >> 14 << 12);
    LL_TRY(make_pool(cache, options->max_memory_bytes, error));
    if (options->commit) {
        store_pages_prefault(cache->pool, cache->steps_mapped, 0, options->memory_bytes);
        memset(cache->pool, 0, options->memory_bytes);
    }
    if (!table_init(&cache->stored) || !table_init(&cache->reserved) ||
        !heap_grow(&cache->heap, options->memory_bytes) ||
        (options->disk_path && !(cache->disk = malloc(sizeof *cache->disk))))
        return ll_fail(error, LL_NO_MEMORY, "out of memory");
    if (!cache->disk) return LL_OK;
    LL_TRY(disk_open(cache->disk, options->disk_path, options->disk_bytes, restore, cache, error));
    make_disk_room(cache, 0);
    return LL_OK;
}

void cache_close(Cache *cache) {
    if (cache->disk) {
        disk_close(cache->disk);
        detach_all_records(cache->disk);
        slab_destroy(&cache->disk->record_memory);
    }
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
