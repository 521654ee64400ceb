#include "store/cluster/directory/removals.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/cluster/directory/updates.h"
#include "store/cluster/migration.h"
#include "store/cluster/peers/peers.h"

enum { MAX_RECENT_BYTES = 4 << 20, BOOKMARK_BYTES = 512 };

/* Kept for a while, to judge what a peer says that has not heard of it yet. */
typedef struct {
    Link link;
    uint64_t ordinal;
    size_t count; /* 0 for every key */
    Fingerprint fingerprints[];
} Removal;

static int compare_fingerprints(const void *left, const void *right) {
    return memcmp(left, right, sizeof(Fingerprint));
}

bool removals_known_since(const Cluster *cluster, uint64_t removals) {
    const Link *recent = &cluster->recent_removals;
    return removals >=
           (list_empty(recent) ? cluster->position.removals : LIST_MEMBER(recent->next, Removal, link)->ordinal - 1);
}

bool removed_since(const Cluster *cluster, uint64_t removals, Fingerprint fingerprint) {
    for (const Link *link = cluster->recent_removals.previous; link != &cluster->recent_removals;
         link = link->previous) {
        const Removal *removal = LIST_MEMBER(link, Removal, link);
        if (removal->ordinal <= removals) break;
        if (!removal->count ||
            bsearch(&fingerprint, removal->fingerprints, removal->count, sizeof fingerprint, compare_fingerprints))
            return true;
    }
    return false;
}

static void trim_recent(Cluster *cluster, size_t most_bytes) {
    LIST_EACH(link, &cluster->recent_removals) {
        if (cluster->recent_bytes <= most_bytes) break;
        Removal *oldest = LIST_MEMBER(link, Removal, link);
        cluster->recent_bytes -= sizeof *oldest + oldest->count * sizeof(Fingerprint);
        list_remove(link);
        free(oldest);
    }
}

static void remember(Cluster *cluster, const char *fingerprints, size_t count) {
    size_t bytes = sizeof(Removal) + count * sizeof(Fingerprint);
    Removal *removal = malloc(bytes);
    trim_recent(cluster, removal ? MAX_RECENT_BYTES : 0);
    if (!removal) return;
    *removal = (Removal){.ordinal = cluster->position.removals, .count = count};
    memcpy(removal->fingerprints, fingerprints, count * sizeof(Fingerprint));
    qsort(removal->fingerprints, count, sizeof(Fingerprint), compare_fingerprints);
    list_append(&cluster->recent_removals, &removal->link);
    cluster->recent_bytes += bytes;
}

/* Each owner applies the removal too, so none needs to be told. */
static void apply(Cluster *cluster, const char *fingerprints, size_t count) {
    Cache *cache = cluster->cache;
    cluster->updates_muted = true;
    if (!count) {
        cluster->bookmark_stuck |= !cache_clear(cache);
        directory_clear(&cluster->directory);
    }
    for (Fingerprint fingerprint; count--; fingerprints += sizeof fingerprint) {
        memcpy(&fingerprint, fingerprints, sizeof fingerprint);
        for (Entry *entry; (entry = find_by_fingerprint(&cache->stored, fingerprint)) ||
                           (entry = find_by_fingerprint(&cache->reserved, fingerprint));)
            cluster->bookmark_stuck |= !cache_remove(cache, entry);
        directory_remove(&cluster->directory, fingerprint);
    }
    cluster->updates_muted = false;
}

static void await_bookmark(Cluster *cluster) {
    for (removals_save_bookmark(cluster); cluster->bookmark_saving; removals_save_bookmark(cluster))
        workers_await(&cluster->cache->disk->workers);
}

static void report_discard(Cluster *cluster, const char *reason) {
    fprintf(stderr, "lowland store: dropping %zu values, since %s\n", cluster->cache->stored.count, reason);
    cluster->stats[HOST_DISCARDS]++;
}

void removals_handle_event(Cluster *cluster, const Event *event) {
    EACH_PEER(peer, cluster) { /* they are true only of the position that their frame will carry */
        if (peer->control) updates_flush(peer->control);
    }
    size_t count = 0;
    const char *fingerprints = NULL;
    StoreBuffer migrated = {0};
    bool is_old = migrate_removal(&cluster->cache->stored, event->data, event->bytes, &migrated) && !migrated.failed;
    bool readable = removal_read(CLUSTER_VERSION, is_old ? migrated.data : event->data,
                                 is_old ? migrated.bytes : event->bytes, &fingerprints, &count);
    if (event->kind == EVENT_GAP) {
        report_discard(cluster, "etcd no longer has the removals that this host missed");
        EACH_PEER(peer, cluster) peer_reset(cluster, peer);
    } else if (event->kind == EVENT_REMOVAL && !readable && cluster->cache->stored.count) {
        report_discard(cluster, "a removal in etcd cannot be read");
    }
    if (event->kind != EVENT_START) apply(cluster, fingerprints, count);
    cluster->position = event->position;
    cluster->bookmark_stale = true;
    if (event->kind == EVENT_REMOVAL) {
        remember(cluster, fingerprints, count);
    } else {
        trim_recent(cluster, 0);
        await_bookmark(cluster);
    }
    store_buffer_free(&migrated);
}

typedef struct {
    Job job;
    Cluster *cluster;
    const Disk *disk;
    StoreBuffer text;
    int failure;
} Saving;

/* A bookmark that lags only makes the next run apply some removals again. One that led would bring values back. */
static void run_saving(Job *job) {
    Saving *saving = (Saving *)job;
    saving->failure = saving->text.failed ? ENOMEM : disk_sync_now(saving->disk);
    if (!saving->failure) saving->failure = disk_write_note(saving->disk, DISK_BOOKMARK, saving->text.data);
}

static void finish_saving(Job *job) {
    Saving *saving = (Saving *)job;
    Cluster *cluster = saving->cluster;
    if (saving->failure && !cluster->bookmark_failed)
        fprintf(stderr, "lowland store: cannot write %s/%s, so the next start may drop the values there: %s\n",
                saving->disk->path, DISK_BOOKMARK, strerror(saving->failure));
    cluster->bookmark_failed = saving->failure;
    cluster->bookmark_saving = false;
    store_buffer_free(&saving->text);
}

void removals_save_bookmark(Cluster *cluster) {
    Disk *disk = cluster->cache->disk;
    if (!disk || !cluster->bookmark_stale || cluster->bookmark_saving || cluster->bookmark_stuck) return;
    Saving *saving = malloc(sizeof *saving);
    if (!saving) return;
    *saving = (Saving){{.run = run_saving, .finish = finish_saving}, cluster, disk};
    Bookmark bookmark = {.rank = cluster->self.rank, .position = cluster->position};
    snprintf(bookmark.name, sizeof bookmark.name, "%s", cluster->options.name);
    bookmark_write(&saving->text, &bookmark);
    cluster->bookmark_stale = false;
    cluster->bookmark_saving = true;
    workers_submit(&disk->workers, &saving->job);
}

/* Those that were put outside any cluster stay, unless a bookmark shows that they have been in one since. */
static void drop_unaccounted(Cluster *cluster, bool all) {
    Cache *cache = cluster->cache;
    size_t before = cache->stored.count;
    LIST_EACH(link, &cache->disk->records) {
        Entry *entry = LIST_MEMBER(link, Record, link)->entry;
        if (all || is_value_id(entry->generation)) cluster->bookmark_stuck |= !cache_remove(cache, entry);
    }
    if (cache->stored.count == before) return;
    cluster->stats[HOST_DISCARDS]++;
    fprintf(stderr, "lowland store: dropping %zu values, since %s/%s is damaged or missing\n",
            before - cache->stored.count, cache->disk->path, DISK_BOOKMARK);
}

ll_status removals_open(Cluster *cluster, ll_error *error) {
    const Disk *disk = cluster->cache->disk;
    if (!disk) return LL_OK;
    char text[BOOKMARK_BYTES];
    int failure = disk_read_note(disk, DISK_BOOKMARK, text, sizeof text);
    if (failure && failure != ENOENT)
        return ll_fail_errno(error, failure, "cannot read %s/%s", disk->path, DISK_BOOKMARK);
    Bookmark bookmark;
    ll_status status = bookmark_read(text, &bookmark);
    if (status == LL_UNSUPPORTED)
        return ll_fail(error, status, "%s/%s is of a later version than this lowland reads", disk->path, DISK_BOOKMARK);
    if (status != LL_OK) {
        drop_unaccounted(cluster, !failure);
        return LL_OK;
    }
    if (strcmp(bookmark.name, cluster->options.name) != 0)
        return ll_fail(error, LL_INVALID, "%s holds values of the cluster '%s', and this is '%s'", disk->path,
                       bookmark.name, cluster->options.name);
    if (cluster->options.rank == ANY_RANK) cluster->self.rank = bookmark.rank;
    if (cluster->cache->stored.count) cluster->position = bookmark.position;
    return LL_OK;
}

void removals_close(Cluster *cluster) {
    await_bookmark(cluster);
    trim_recent(cluster, 0);
}
