#include "store/engine/disk/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "store/engine/system/process.h"
#include "store/protocol/buffer.h"

enum { NAMES_A_TURN = 32 };
static const char FORMAT[] = "lowland-format", VALUES[] = "lowland-values", SCRATCH[] = "lowland-scratch";
static const char VERSION_LABEL[] = "lowland store version ", EPOCH_LABEL[] = "\nepoch ";

static int open_folder(int parent, const char *name) {
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int make_folder(int parent, const char *name) {
    return mkdirat(parent, name, 0700) < 0 && errno != EEXIST ? -1 : open_folder(parent, name);
}

static DIR *list_folder(int parent, const char *name) {
    int fd = open_folder(parent, name);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && fd >= 0) close(fd);
    return listing;
}

/* Null at the end, with errno 0 unless that came early. */
static const char *next_name(DIR *listing) {
    for (const struct dirent *found; errno = 0, (found = readdir(listing));)
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0) return found->d_name;
    return NULL;
}

static void delete_tree(int parent, const char *name) {
    DIR *listing = unlinkat(parent, name, 0) < 0 ? list_folder(parent, name) : NULL;
    if (!listing) return;
    for (const char *child; (child = next_name(listing));) delete_tree(dirfd(listing), child);
    closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

int disk_read_note(const Disk *disk, const char *name, char *text, size_t room) {
    memset(text, 0, room);
    int fd = openat(disk->folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno;
    if (read(fd, text, room - 1) < 0) *text = '\0';
    close(fd);
    return 0;
}

int disk_write_note(const Disk *disk, const char *name, const char *text) {
    int fd = openat(disk->scratch, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 && dprintf(fd, "%s", text) > 0 && !fsync(fd) &&
                   !renameat(disk->scratch, name, disk->folder, name) && !fsync(disk->folder);
    int failure = errno;
    if (fd >= 0) close(fd);
    return written ? 0 : failure;
}

/* A damaged format file loses nothing, since each record repeats its version and epoch. */
static ll_status read_format(Disk *disk, ll_error *error) {
    char text[128], *cursor = text + strlen(VERSION_LABEL);
    int failure = disk_read_note(disk, FORMAT, text, sizeof text);
    if (failure && failure != ENOENT) return ll_fail_errno(error, failure, "cannot read %s/%s", disk->path, FORMAT);
    if (strncmp(text, VERSION_LABEL, strlen(VERSION_LABEL)) != 0) return LL_OK;
    unsigned long version = strtoul(cursor, &cursor, 10);
    if (version > RECORD_VERSION)
        return ll_fail(error, LL_UNSUPPORTED,
                       "%s is in version %lu of the disk format, and this lowland reads version %d", disk->path,
                       version, RECORD_VERSION);
    if (!strncmp(cursor, EPOCH_LABEL, strlen(EPOCH_LABEL)))
        disk->epoch = strtoull(cursor + strlen(EPOCH_LABEL), NULL, 10);
    return LL_OK;
}

static ll_status write_format(const Disk *disk, ll_error *error) {
    char text[128];
    snprintf(text, sizeof text, "%s%d%s%" PRIu64 "\n", VERSION_LABEL, RECORD_VERSION, EPOCH_LABEL, disk->epoch);
    int failure = disk_write_note(disk, FORMAT, text);
    return failure ? ll_fail_errno(error, failure, "cannot write %s/%s", disk->path, FORMAT) : LL_OK;
}

static int compare_names(const void *left, const void *right) { return strcmp(left, right); }

static ll_status scan(Disk *disk, DiskVisitor *found, void *context, ll_error *error) {
    DIR *listing = list_folder(disk->folder, VALUES);
    if (!listing) return ll_fail_errno(error, errno, "cannot list %s/%s", disk->path, VALUES);
    StoreBuffer names = {0};
    for (const char *name; (name = next_name(listing));) {
        char *copy = strlen(name) < RECORD_NAME_BYTES ? store_buffer_extend(&names, RECORD_NAME_BYTES) : NULL;
        if (copy) memcpy(copy, name, strlen(name) + 1);
    }
    int cut_short = errno;
    closedir(listing);
    if (cut_short) { /* a record that is left out of the index could not be removed, and might come back */
        store_buffer_free(&names);
        return ll_fail_errno(error, cut_short, "cannot list %s/%s", disk->path, VALUES);
    }
    if (!names.data) return names.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory") : LL_OK;
    qsort(names.data, names.bytes / RECORD_NAME_BYTES, RECORD_NAME_BYTES, compare_names);
    ll_status status = names.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory") : LL_OK;
    for (size_t offset = 0; status == LL_OK && offset < names.bytes; offset += RECORD_NAME_BYTES) {
        if (offset % (NAMES_A_TURN * RECORD_NAME_BYTES) == 0 && (status = process_check_stop(error)) != LL_OK) break;
        const char *name = names.data + offset;
        RecordHead head;
        int failure = record_read_head(disk->values, name, &head);
        if (failure == EBADMSG || failure == EIO) {
            disk->damaged_count++;
            unlinkat(disk->values, name, 0);
        } else if (failure) {
            status = ll_fail_errno(error, failure, "cannot read %s/%s/%s", disk->path, VALUES, name);
        } else {
            if (head.header.stamp.epoch > disk->epoch) disk->epoch = head.header.stamp.epoch;
            if (!found(context, &head)) status = ll_fail(error, LL_NO_MEMORY, "out of memory");
        }
    }
    store_buffer_free(&names);
    return status;
}

ll_status disk_open(Disk *disk, const char *path, uint64_t capacity_bytes, DiskVisitor *found, void *context,
                    ll_error *error) {
    *disk = (Disk){.path = path, .folder = -1, .values = -1, .scratch = -1, .capacity_bytes = capacity_bytes};
    list_init(&disk->records);
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) ||
        (disk->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return ll_fail_errno(error, errno, "cannot open the folder %s", path);
    if (flock(disk->folder, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? ll_fail(error, LL_DENIED, "another store is using the folder %s", path)
                                    : ll_fail_errno(error, errno, "cannot lock the folder %s", path);
    LL_TRY(read_format(disk, error));
    delete_tree(disk->folder, SCRATCH);
    if ((disk->values = make_folder(disk->folder, VALUES)) < 0 ||
        (disk->scratch = make_folder(disk->folder, SCRATCH)) < 0)
        return ll_fail_errno(error, errno, "cannot write in the folder %s", path);
    LL_TRY(workers_start(&disk->workers, error));
    LL_TRY(scan(disk, found, context, error));
    disk->epoch++;
    return write_format(disk, error);
}

typedef struct {
    Job job;
    int scratch;
    char name[RECORD_NAME_BYTES];
} Deletion;

static void run_deletion(Job *job) { delete_tree(((Deletion *)job)->scratch, ((Deletion *)job)->name); }

/* Freeing a large file's blocks takes milliseconds. Without memory for the job, the next start does it. */
static void delete_later(Disk *disk, const char name[RECORD_NAME_BYTES]) {
    Deletion *deletion = malloc(sizeof *deletion);
    if (!deletion) return;
    *deletion = (Deletion){.job.run = run_deletion, .scratch = disk->scratch};
    memcpy(deletion->name, name, RECORD_NAME_BYTES);
    workers_submit(&disk->workers, &deletion->job);
}

/* A name of its own each time, since the same value may be written again before this copy is deleted. */
static bool move_to_bin(Disk *disk, int folder, const char *name) {
    char binned[RECORD_NAME_BYTES] = "";
    snprintf(binned, sizeof binned, "bin-%" PRIu64, ++disk->removals);
    if (renameat(folder, name, disk->scratch, binned) < 0) /* as on a full disk */
        return !unlinkat(folder, name, 0) || errno == ENOENT;
    delete_later(disk, binned);
    return true;
}

static bool move_record_to_bin(Disk *disk, int folder, Stamp stamp) {
    char name[RECORD_NAME_BYTES];
    record_name(stamp, name);
    return move_to_bin(disk, folder, name);
}

bool disk_attach(Disk *disk, Entry *entry, uint64_t epoch) {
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

bool disk_retire(Disk *disk, Entry *entry) {
    bool retired = move_record_to_bin(disk, disk->values, entry_stamp(entry));
    if (!retired) fprintf(stderr, "lowland store: cannot remove a file in %s: %s\n", disk->path, strerror(errno));
    detach_record(disk, entry);
    return retired;
}

static void detach_all_records(Disk *disk) {
    LIST_EACH(link, &disk->records) detach_record(disk, LIST_MEMBER(link, Record, link)->entry);
}

static int move_to_values(Disk *disk, Stamp stamp) {
    char name[RECORD_NAME_BYTES];
    record_name(stamp, name);
    if (!faccessat(disk->values, name, F_OK, 0)) return EEXIST;
    return renameat(disk->scratch, name, disk->values, name) < 0 ? errno : 0;
}

int disk_end_write(Disk *disk, Entry *entry, Stamp stamp, int failure) {
    if (failure == EEXIST) return failure; /* the file of that name is another value's */
    if (!failure && entry->state == ENTRY_STORED && disk_attach(disk, entry, stamp.epoch) &&
        (failure = move_to_values(disk, stamp)))
        detach_record(disk, entry);
    if (!entry->record) move_record_to_bin(disk, disk->scratch, stamp);
    return failure;
}

void disk_retire_all(Disk *disk) {
    static const char fresh_name[] = "fresh";
    int fresh = disk->record_count ? make_folder(disk->scratch, fresh_name) : -1;
    if (fresh < 0) return;
    if (!renameat2(disk->scratch, fresh_name, disk->folder, VALUES, RENAME_EXCHANGE)) {
        dup3(fresh, disk->values, O_CLOEXEC); /* the number stays, for the workers that are using it */
        move_to_bin(disk, disk->scratch, fresh_name);
        detach_all_records(disk);
    }
    close(fresh);
}

typedef struct {
    Job job;
    Disk *disk;
    uint64_t removals;
    int failure;
} Sync;

int disk_sync_now(const Disk *disk) { return fsync(disk->values) < 0 || fsync(disk->folder) < 0 ? errno : 0; }

static void run_sync(Job *job) { ((Sync *)job)->failure = disk_sync_now(((Sync *)job)->disk); }

static void finish_sync(Job *job) {
    const Sync *sync = (Sync *)job;
    Disk *disk = sync->disk;
    disk->syncing = false;
    if (!sync->failure) {
        disk->synced_removals = sync->removals;
        return;
    }
    disk->sync_failure = sync->failure;
    disk->failed_syncs++;
}

bool disk_sync(Disk *disk) {
    if (disk->syncing) return true;
    Sync *sync = malloc(sizeof *sync);
    if (!sync) return false;
    *sync = (Sync){{.run = run_sync, .finish = finish_sync}, disk, disk->removals};
    disk->syncing = true;
    workers_submit(&disk->workers, &sync->job);
    return true;
}

void disk_close(Disk *disk) {
    workers_stop(&disk->workers);
    detach_all_records(disk);
    slab_destroy(&disk->record_memory);
    if (disk->values >= 0) close(disk->values);
    if (disk->scratch >= 0) close(disk->scratch);
    if (disk->folder >= 0) close(disk->folder);
}
