/* The disk tier's folder:
 *
 *     lowland-format     the format's version and the last epoch
 *     lowland-bookmark   in a cluster: the last removal that these values reflect
 *     lowland-values/    one file for each record
 *     lowland-scratch/   files being written or deleted
 *
 * Files enter and leave lowland-values by rename, on the thread that changes the index and before any client hears of
 * the change. So whenever the daemon is killed, the folder holds what the index held, and needs no tombstones. */
#pragma once

#include "store/engine/disk/record_file.h"
#include "store/engine/index/slab.h"
#include "store/engine/system/workers.h"

#define DISK_BOOKMARK "lowland-bookmark"

typedef struct {
    const char *path;
    int folder, values, scratch;
    uint64_t epoch;
    uint64_t capacity_bytes, used_bytes; /* the latter with the writes in flight */
    Link records;                        /* least recently used first */
    Slab record_memory;
    size_t record_count;
    uint64_t damaged_count, failed_writes;
    uint64_t removals, synced_removals, failed_syncs;
    int write_failure, sync_failure; /* the last errno of each */
    bool syncing;
    Workers workers;
} Disk;

static inline uint64_t disk_footprint(const Entry *entry) {
    return (sizeof(RecordHeader) + entry->key_bytes + entry->value_bytes + 4095) / 4096 * 4096;
}

/* Locks the folder and begins a new epoch. `found` is called for each sound record, oldest first. */
typedef bool DiskVisitor(void *context, const RecordHead *head);
ll_status disk_open(Disk *disk, const char *path, uint64_t capacity_bytes, DiskVisitor *found, void *context,
                    ll_error *error);
/* Finishes the jobs in flight, and leaves the entries without their records. */
void disk_close(Disk *disk);

/* Notes that the entry has a file of that epoch. False without memory. */
bool disk_attach(Disk *disk, Entry *entry, uint64_t epoch);
/* After a write to scratch, which gave `failure`: gives the entry its record, or else discards the file. Gives 0 or an
 * errno, which is EEXIST if the stamp is taken. */
int disk_end_write(Disk *disk, Entry *entry, Stamp stamp, int failure);
/* Takes away the entry's record, and its file. False if the file is still there. */
bool disk_retire(Disk *disk, Entry *entry);
/* The same for every record, with one rename. Does nothing where the file system cannot. */
void disk_retire_all(Disk *disk);
/* Sets about making the retirements so far survive a power cut, unless that is under way. It ends with a rise of
 * `synced_removals` or of `failed_syncs`. False without memory. */
bool disk_sync(Disk *disk);

/* These wait for the disk, and may be called from any thread. A note is a small text file in the folder, which is
 * replaced whole. All give 0 or an errno; a note that cannot be read is empty. */
int disk_sync_now(const Disk *disk);
int disk_read_note(const Disk *disk, const char *name, char *text, size_t room);
int disk_write_note(const Disk *disk, const char *name, const char *text);
