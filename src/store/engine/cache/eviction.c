#include "store/engine/cache/eviction.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/engine/system/process.h"

enum {
    MAX_DISK_JOBS = 1024,
    /* A value is normally cut into few, long runs, which copy at full speed. It is cut finer only when that would
     * leave more than a sixteenth of the pool unused, or when nothing else can be done. */
    COARSE_RUNS = 64,
    COARSE_RUN_BYTES = 4096,
    FINE_RUNS = 16384,
    STRANDED_SHARE = 16,
};

bool room_on_disk(Cache *cache, uint64_t bytes) {
    Disk *disk = cache->disk;
    LIST_EACH(link, &disk->records) {
        if (disk->used_bytes + bytes <= disk->capacity_bytes) break;
        Entry *entry = LIST_MEMBER(link, Record, link)->entry;
        if (!entry_in_memory(entry))
            cache_remove(cache, entry);
        else if (!entry->loading)
            disk_retire(disk, entry);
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
        cache_free_memory(cache, entry);
        if (!entry->record) cache_remove(cache, entry);
        cache->evictions++;
    }
    cache_unpin(cache, entry);
}

static void run_spill(Job *job) {
    Move *move = (Move *)job;
    move->failure = record_write(move->folder, &move->head, move->runs, move->run_count);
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
    int failure = disk_end_write(disk, entry, stamp, move->failure);
    if (failure == EEXIST) { /* a cluster may give two keys one generation, so this one waits for the next epoch */
        disk->epoch += disk->epoch == stamp.epoch;
        cache_unpin(cache, entry);
        return;
    }
    cache->spills += entry->record != NULL;
    if (failure) disk->write_failure = failure;
    process_lacks_descriptors(failure, NULL);
    if (failure && !disk->failed_writes++)
        fprintf(stderr, "lowland store: cannot write in %s, so evicted values are being dropped: %s\n", disk->path,
                strerror(failure));
    leave_memory(cache, entry);
}

bool cache_evict(Cache *cache, Entry *entry) {
    assert(entry_evictable(entry));
    Disk *disk = cache->disk;
    bool spills = disk && !entry->record && disk_footprint(entry) <= disk->capacity_bytes;
    if (spills && (disk->workers.in_flight >= MAX_DISK_JOBS || !room_on_disk(cache, disk_footprint(entry)))) {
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

Room room_in_memory(Cache *cache, uint64_t bytes, uint64_t awaited_bytes, uint32_t *first_run) {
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

static void run_load(Job *job) {
    Move *move = (Move *)job;
    move->failure = record_read(move->folder, &move->head, move->runs, move->run_count);
}

static void finish_load(Job *job) {
    Move *move = (Move *)job;
    Entry *entry = move->entry;
    Cache *cache = move->cache;
    int failure = move->failure;
    entry->loading = false;
    entry->unreadable = failure;
    cache->loads += !failure;
    bool file_is_sound = process_lacks_descriptors(failure, NULL) || failure == ENOMEM;
    if (failure && entry->state == ENTRY_STORED && !(file_is_sound && cache_return_to_disk(cache, entry))) {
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
    Room room = room_in_memory(cache, entry->value_bytes, awaited_bytes, &entry->first_run);
    list_append(&cache->disk->records, &entry->record->link);
    entry->loading = room == ROOM_FOUND && start_move(cache, entry, (Job){.run = run_load, .finish = finish_load},
                                                      cache->disk->values, entry_stamp(entry));
    if (entry->loading) {
        policy_recall(&cache->policy, entry->hash);
        return ROOM_FOUND;
    }
    cache_free_memory(cache, entry);
    cache_unpin(cache, entry);
    return room == ROOM_FOUND ? ROOM_NONE : room;
}
