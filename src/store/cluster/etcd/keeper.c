#include "store/cluster/etcd/keeper.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "store/cluster/etcd/keyspace.h"
#include "store/cluster/peers/wire.h"

enum { RETRY_MS = 100, MAX_REPLAYED_REMOVALS = 65536 };

struct Keeper {
    const ClusterOptions *options;
    int news_fd;
    pthread_t thread;
    bool started;
    pthread_mutex_t lock; /* for the two lists, whose members are all News */
    Link news, writes;
    atomic_bool stopping, drain_wanted;

    /* The rest is the thread's own, but for etcd_wake. */
    Keyspace keys;
    Member self; /* with no incarnation while it is not a member */
    uint64_t renewal_ns;
    bool introduced; /* the daemon has had NEWS_MEMBERS for this incarnation */
    Position position;
    ll_error full; /* has a message from when etcd refuses a write for lack of room, until it would take one */
    /* Of the cluster that it last joined. If etcd is wiped, it founds the like, which any older members can rejoin. */
    ClusterVersion version;
};

static News *make_news(News head, const void *data, size_t bytes) {
    News *news = calloc(1, sizeof *news + bytes + 1);
    if (!news) return NULL;
    *news = head;
    news->bytes = bytes;
    if (bytes) memcpy(news->data, data, bytes);
    return news;
}

static void enqueue(Keeper *keeper, Link *queue, News *news) {
    pthread_mutex_lock(&keeper->lock);
    list_append(queue, &news->link);
    pthread_mutex_unlock(&keeper->lock);
}

static News *dequeue(Keeper *keeper, Link *queue) {
    pthread_mutex_lock(&keeper->lock);
    Link *first = list_take(queue);
    pthread_mutex_unlock(&keeper->lock);
    return first ? LIST_MEMBER(first, News, link) : NULL;
}

/* No news may be lost, so without memory this waits, and the lease lapses. */
static void post(Keeper *keeper, News head, const void *data, size_t bytes) {
    News *news = NULL;
    while (!keeper->stopping && !(news = make_news(head, data, bytes))) usleep(RETRY_MS * 1000);
    if (news) enqueue(keeper, &keeper->news, news);
    eventfd_write(keeper->news_fd, 1);
}

static ll_status write_member(Keeper *keeper, bool *written, ll_error *error) {
    Member self = keeper->self;
    self.draining = keeper->drain_wanted;
    LL_TRY(keyspace_write_member(&keeper->keys, &self, written, error));
    if (*written) keeper->self = self;
    return LL_OK;
}

static ll_status check_members(Keeper *keeper, const Snapshot *snapshot, bool taken[MAX_HOSTS], ll_error *error) {
    EACH_MEMBER(member, snapshot) {
        taken[member->rank] = true;
        if (!protocols_meet(member->least_protocol, member->most_protocol))
            return ll_fail(error, LL_UNSUPPORTED,
                           "host %u at %s speaks versions %u to %u of the peer protocol, and this lowland %d to %d",
                           member->rank, member->address, member->least_protocol, member->most_protocol,
                           LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL);
        /* Most likely this host's last run. Its record is left to lapse, in case it is not. */
        bool same_address = !strcmp(member->address, keeper->self.address);
        if (same_address && keeper->self.rank == ANY_RANK) keeper->self.rank = member->rank;
        if (same_address || member->rank == keeper->options->rank)
            return ll_fail(error, LL_EXISTS, "a member already has rank %u and the address %s", member->rank,
                           member->address);
    }
    return LL_OK;
}

static ll_status join(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    bool taken[MAX_HOSTS] = {0}, written = false;
    keeper->introduced = false;
    etcd_end_watch(keeper->keys.etcd);
    LL_TRY(keyspace_snapshot(&keeper->keys, snapshot, error));
    if (!snapshot->position.identity) return keyspace_found_cluster(&keeper->keys, keeper->version, error);
    keeper->version = snapshot->version;
    LL_TRY(check_members(keeper, snapshot, taken, error));
    LL_TRY(keyspace_grant_lease(&keeper->keys, error));
    keeper->renewal_ns = 0;
    if (keeper->self.rank != ANY_RANK) LL_TRY(write_member(keeper, &written, error));
    for (unsigned rank = 0; !written && keeper->options->rank == ANY_RANK && rank < MAX_HOSTS; rank++) {
        keeper->self.rank = rank;
        if (!taken[rank]) LL_TRY(write_member(keeper, &written, error));
    }
    return written ? LL_OK : ll_fail(error, LL_EXISTS, "no rank is free");
}

static ll_status renew(Keeper *keeper, ll_error *error) {
    uint64_t asked_ns = lease_clock_ns(), lifetime_ns = keeper->options->host_timeout_s * 1000000000;
    Renewal renewal = RENEWAL_UNSURE;
    LL_TRY(keyspace_renew_lease(&keeper->keys, &keeper->self, &renewal, error));
    if (renewal == RENEWAL_TOO_LATE) keeper->self.incarnation = 0;
    if (renewal != RENEWAL_DONE) return LL_OK;
    keeper->renewal_ns = asked_ns + lifetime_ns / 4;
    if (keeper->introduced) /* a twentieth is left for clocks that run at different rates */
        post(keeper, (News){.kind = NEWS_LEASE, .number = asked_ns + lifetime_ns - lifetime_ns / 20},
             keeper->full.message, strlen(keeper->full.message));
    bool still_full = false;
    if (*keeper->full.message) LL_TRY(keyspace_check_alarms(&keeper->keys, &still_full, error));
    if (!still_full) *keeper->full.message = '\0';
    return LL_OK;
}

static void skip_to(Keeper *keeper, NewsKind kind, Position position) {
    keeper->position = position;
    post(keeper, (News){.kind = kind, .position = position}, NULL, 0);
}

/* The key's version counts the removals, so one that was missed always shows. */
static void on_removal(void *context, uint64_t removals, uint64_t revision, const StoreBuffer *record) {
    Keeper *keeper = context;
    Position position = {keeper->position.identity, removals, revision};
    if (removals == keeper->position.removals + 1) {
        keeper->position = position;
        post(keeper, (News){.kind = NEWS_REMOVAL, .position = position}, record->data, record->bytes);
    } else if (removals > keeper->position.removals) {
        skip_to(keeper, NEWS_GAP, position);
    }
}

static void on_member(void *keeper, const Member *member, uint64_t revision) {
    post(keeper, (News){.kind = NEWS_MEMBER, .self = *member, .revision = revision}, NULL, 0);
}

/* Gives the revision to watch from. etcd's history of the one key is the record of what this host has missed. */
static uint64_t catch_up(Keeper *keeper, const Snapshot *snapshot) {
    Position own = keeper->position, latest = snapshot->position;
    uint64_t compacted = keeper->keys.compacted_revision;
    if (!own.identity) {
        skip_to(keeper, NEWS_START, latest);
    } else if (own.identity != latest.identity || own.removals > latest.removals || own.revision > latest.revision ||
               (own.removals == latest.removals && own.revision != latest.revision) ||
               latest.removals - own.removals > MAX_REPLAYED_REMOVALS) {
        skip_to(keeper, NEWS_GAP, latest);
    } else if (latest.removals - own.removals > 1 && compacted <= latest.revision) {
        return own.revision < compacted ? compacted : own.revision + 1;
    } else {
        on_removal(keeper, latest.removals, latest.revision, &snapshot->last_removal);
    }
    return snapshot->revision + 1;
}

static ll_status follow(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    LL_TRY(keyspace_snapshot(&keeper->keys, snapshot, error));
    bool listed = false;
    EACH_MEMBER(member, snapshot) {
        listed |= member->rank == keeper->self.rank && member->incarnation == keeper->self.incarnation;
    }
    /* A membership has one version, so hosts that make different fingerprints never know each other as members. */
    if (!listed || !snapshot->position.identity || snapshot->version != keeper->version) {
        keeper->self.incarnation = 0;
        return LL_OK;
    }
    News news = {.kind = NEWS_MEMBERS,
                 .self = keeper->self,
                 .position = snapshot->position,
                 .version = snapshot->version,
                 .revision = snapshot->revision};
    post(keeper, news, snapshot->members.data, snapshot->members.bytes);
    keeper->introduced = true;
    keeper->renewal_ns = 0;
    keyspace_watch(&keeper->keys, catch_up(keeper, snapshot),
                   (KeyspaceWatcher){keeper, on_member, on_removal, snapshot->revision});
    return LL_OK;
}

static void end_write(Keeper *keeper, News *write, uint64_t removals) {
    post(keeper, (News){.kind = NEWS_WRITTEN, .number = write->number, .position.removals = removals}, NULL, 0);
    free(write);
}

/* Trying again would not help, so whoever waits for the write is told at once. */
static void refuse_write(Keeper *keeper, uint64_t ticket, const ll_error *error) {
    keeper->full = *error;
    post(keeper, (News){.kind = NEWS_REFUSED, .number = ticket}, error->message, strlen(error->message));
}

static ll_status write_removal(Keeper *keeper, News *write, ll_error *error) {
    uint64_t removals = 0;
    ll_status status =
        keyspace_write_removal(&keeper->keys, &keeper->self, write->data, write->bytes, &removals, error);
    if (status == LL_NO_MEMORY) refuse_write(keeper, write->number, error);
    end_write(keeper, write, removals);
    return status;
}

static ll_status step(Keeper *keeper, Snapshot *snapshot, ll_error *error) {
    uint64_t now_ns = lease_clock_ns();
    if (!keeper->self.incarnation) return join(keeper, snapshot, error);
    if (now_ns >= keeper->renewal_ns) return renew(keeper, error);
    if (!etcd_watching(keeper->keys.etcd)) return follow(keeper, snapshot, error);
    if (keeper->drain_wanted && !keeper->self.draining) {
        bool written = false;
        ll_status status = write_member(keeper, &written, error);
        if (status == LL_NO_MEMORY) {
            keeper->drain_wanted = false;
            refuse_write(keeper, 0, error);
        }
        if (status == LL_OK && !written) keeper->self.incarnation = 0;
        return status;
    }
    News *write = dequeue(keeper, &keeper->writes);
    if (write) return write_removal(keeper, write, error);
    etcd_wait(keeper->keys.etcd, (int)((keeper->renewal_ns - now_ns) / 1000000) + 1);
    if (!etcd_watching(keeper->keys.etcd)) usleep(RETRY_MS * 1000 / 4); /* a watch that fails at once must not spin */
    return LL_OK;
}

static void *keep(void *argument) {
    Keeper *keeper = argument;
    while (!keeper->stopping) {
        ll_error error;
        Snapshot snapshot = {0};
        ll_status status = step(keeper, &snapshot, &error);
        store_buffer_free(&snapshot.members);
        store_buffer_free(&snapshot.last_removal);
        if (status == LL_OK) continue;
        post(keeper, (News){.kind = NEWS_TROUBLE, .number = status == LL_UNSUPPORTED}, error.message,
             strlen(error.message));
        for (News *write; (write = dequeue(keeper, &keeper->writes));) end_write(keeper, write, 0);
        usleep(RETRY_MS * 1000);
    }
    if (keeper->self.incarnation) keyspace_revoke_lease(&keeper->keys);
    return NULL;
}

ll_status keeper_start(const ClusterOptions *options, const Member *self, Position position, int news_fd,
                       Keeper **started, ll_error *error) {
    Keeper *keeper = *started = malloc(sizeof *keeper);
    if (!keeper) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    *keeper = (Keeper){options,       .news_fd = news_fd,   .lock = PTHREAD_MUTEX_INITIALIZER,
                       .self = *self, .position = position, .version = LATEST_CLUSTER_VERSION};
    list_init(&keeper->news);
    list_init(&keeper->writes);
    LL_TRY(keyspace_open(&keeper->keys, options, error));
    int failure = pthread_create(&keeper->thread, NULL, keep, keeper);
    keeper->started = !failure;
    return failure ? ll_fail_errno(error, failure, "cannot start a thread") : LL_OK;
}

void keeper_stop(Keeper *keeper) {
    if (!keeper) return;
    keeper->stopping = true;
    if (keeper->started) {
        etcd_wake(keeper->keys.etcd);
        pthread_join(keeper->thread, NULL);
    }
    keyspace_close(&keeper->keys);
    LIST_EACH(link, &keeper->news) free(LIST_MEMBER(link, News, link));
    LIST_EACH(link, &keeper->writes) free(LIST_MEMBER(link, News, link));
    free(keeper);
}

News *keeper_take(Keeper *keeper) { return dequeue(keeper, &keeper->news); }

bool keeper_write_removal(Keeper *keeper, uint64_t ticket, const StoreBuffer *record) {
    News *write = record->failed ? NULL : make_news((News){.number = ticket}, record->data, record->bytes);
    if (!write) return false;
    enqueue(keeper, &keeper->writes, write);
    etcd_wake(keeper->keys.etcd);
    return true;
}

void keeper_drain(Keeper *keeper) {
    keeper->drain_wanted = true;
    etcd_wake(keeper->keys.etcd);
}
