#include "store/cluster/etcd/membership.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "store/cluster/etcd/keyspace.h"
#include "store/cluster/peers/wire.h"

enum { RETRY_MS = 100, MAX_REPLAYED_REMOVALS = 65536 };

struct Membership {
    const ClusterOptions *options;
    int event_fd;
    pthread_t thread;
    bool started;
    pthread_mutex_t lock; /* for the two lists, whose members are all Event */
    Link events, writes;
    atomic_bool stopping, drain_wanted;

    /* The rest is the thread's own, but for etcd_wake. */
    Keyspace keys;
    Member self; /* with no incarnation while it is not a member */
    uint64_t renewal_ns;
    bool introduced; /* the daemon has had EVENT_MEMBERS for this incarnation */
    Position position;
    ll_error full; /* has a message from when etcd refuses a write for lack of room, until it would take one */
};

static Event *make_event(Event head, const void *data, size_t bytes) {
    Event *event = calloc(1, sizeof *event + bytes + 1);
    if (!event) return NULL;
    *event = head;
    event->bytes = bytes;
    if (bytes) memcpy(event->data, data, bytes);
    return event;
}

static void enqueue(Membership *membership, Link *queue, Event *event) {
    pthread_mutex_lock(&membership->lock);
    list_append(queue, &event->link);
    pthread_mutex_unlock(&membership->lock);
}

static Event *dequeue(Membership *membership, Link *queue) {
    pthread_mutex_lock(&membership->lock);
    Link *first = list_take(queue);
    pthread_mutex_unlock(&membership->lock);
    return first ? LIST_MEMBER(first, Event, link) : NULL;
}

/* No event may be lost, so without memory this waits, and the lease lapses. */
static void post(Membership *membership, Event head, const void *data, size_t bytes) {
    Event *event = NULL;
    while (!membership->stopping && !(event = make_event(head, data, bytes))) usleep(RETRY_MS * 1000);
    if (event) enqueue(membership, &membership->events, event);
    eventfd_write(membership->event_fd, 1);
}

static ll_status write_member(Membership *membership, bool *written, ll_error *error) {
    Member self = membership->self;
    self.draining = membership->drain_wanted;
    LL_TRY(keyspace_write_member(&membership->keys, &self, written, error));
    if (*written) membership->self = self;
    return LL_OK;
}

static ll_status check_members(Membership *membership, const Snapshot *snapshot, bool taken[MAX_HOSTS],
                               ll_error *error) {
    EACH_MEMBER(member, snapshot) {
        taken[member->rank] = true;
        if (!protocols_meet(member->least_protocol, member->most_protocol))
            return ll_fail(error, LL_UNSUPPORTED,
                           "host %u at %s speaks versions %u to %u of the peer protocol, and this lowland %d to %d",
                           member->rank, member->address, member->least_protocol, member->most_protocol,
                           LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL);
        /* Most likely this host's last run. Its record is left to lapse, in case it is not. */
        bool same_address = !strcmp(member->address, membership->self.address);
        if (same_address && membership->self.rank == ANY_RANK) membership->self.rank = member->rank;
        if (same_address || member->rank == membership->options->rank)
            return ll_fail(error, LL_EXISTS, "a member already has rank %u and the address %s", member->rank,
                           member->address);
    }
    return LL_OK;
}

static ll_status join(Membership *membership, Snapshot *snapshot, ll_error *error) {
    bool taken[MAX_HOSTS] = {0}, written = false;
    membership->introduced = false;
    etcd_end_watch(membership->keys.etcd);
    LL_TRY(keyspace_snapshot(&membership->keys, snapshot, error));
    if (!snapshot->position.identity) return keyspace_found_cluster(&membership->keys, error);
    if (snapshot->version != CLUSTER_VERSION) return keyspace_upgrade_cluster(&membership->keys, snapshot, error);
    LL_TRY(check_members(membership, snapshot, taken, error));
    LL_TRY(keyspace_grant_lease(&membership->keys, error));
    membership->renewal_ns = 0;
    if (membership->self.rank != ANY_RANK) LL_TRY(write_member(membership, &written, error));
    for (unsigned rank = 0; !written && membership->options->rank == ANY_RANK && rank < MAX_HOSTS; rank++) {
        membership->self.rank = rank;
        if (!taken[rank]) LL_TRY(write_member(membership, &written, error));
    }
    return written ? LL_OK : ll_fail(error, LL_EXISTS, "no rank is free");
}

static ll_status renew(Membership *membership, ll_error *error) {
    uint64_t asked_ns = lease_clock_ns(), lifetime_ns = membership->options->host_timeout_s * 1000000000;
    Renewal renewal = RENEWAL_UNSURE;
    LL_TRY(keyspace_renew_lease(&membership->keys, &membership->self, &renewal, error));
    if (renewal == RENEWAL_TOO_LATE) membership->self.incarnation = 0;
    if (renewal != RENEWAL_DONE) return LL_OK;
    membership->renewal_ns = asked_ns + lifetime_ns / 4;
    if (membership->introduced) /* a twentieth is left for clocks that run at different rates */
        post(membership, (Event){.kind = EVENT_LEASE, .number = asked_ns + lifetime_ns - lifetime_ns / 20},
             membership->full.message, strlen(membership->full.message));
    bool still_full = false;
    if (*membership->full.message) LL_TRY(keyspace_check_alarms(&membership->keys, &still_full, error));
    if (!still_full) *membership->full.message = '\0';
    return LL_OK;
}

static void skip_to(Membership *membership, EventKind kind, Position position) {
    membership->position = position;
    post(membership, (Event){.kind = kind, .position = position}, NULL, 0);
}

/* The key's version counts the removals, so one that was missed always shows. */
static void on_removal(void *context, uint64_t removals, uint64_t revision, const StoreBuffer *record) {
    Membership *membership = context;
    Position position = {membership->position.identity, removals, revision};
    if (removals == membership->position.removals + 1) {
        membership->position = position;
        post(membership, (Event){.kind = EVENT_REMOVAL, .position = position}, record->data, record->bytes);
    } else if (removals > membership->position.removals) {
        skip_to(membership, EVENT_GAP, position);
    }
}

static void on_member(void *membership, const Member *member, uint64_t revision) {
    post(membership, (Event){.kind = EVENT_MEMBER, .self = *member, .revision = revision}, NULL, 0);
}

/* Gives the revision to watch from. etcd's history of the one key is the record of what this host has missed. */
static uint64_t catch_up(Membership *membership, const Snapshot *snapshot) {
    Position own = membership->position, latest = snapshot->position;
    uint64_t compacted = membership->keys.compacted_revision;
    if (!own.identity) {
        skip_to(membership, EVENT_START, latest);
    } else if (own.identity != latest.identity || own.removals > latest.removals || own.revision > latest.revision ||
               (own.removals == latest.removals && own.revision != latest.revision) ||
               latest.removals - own.removals > MAX_REPLAYED_REMOVALS) {
        skip_to(membership, EVENT_GAP, latest);
    } else if (latest.removals - own.removals > 1 && compacted <= latest.revision) {
        return own.revision < compacted ? compacted : own.revision + 1;
    } else {
        on_removal(membership, latest.removals, latest.revision, &snapshot->last_removal);
    }
    return snapshot->revision + 1;
}

static ll_status follow(Membership *membership, Snapshot *snapshot, ll_error *error) {
    LL_TRY(keyspace_snapshot(&membership->keys, snapshot, error));
    bool listed = false;
    EACH_MEMBER(member, snapshot) {
        listed |= member->rank == membership->self.rank && member->incarnation == membership->self.incarnation;
    }
    if (!listed || !snapshot->position.identity || snapshot->version != CLUSTER_VERSION) {
        membership->self.incarnation = 0;
        return LL_OK;
    }
    Event event = {.kind = EVENT_MEMBERS,
                   .self = membership->self,
                   .position = snapshot->position,
                   .revision = snapshot->revision};
    post(membership, event, snapshot->members.data, snapshot->members.bytes);
    membership->introduced = true;
    membership->renewal_ns = 0;
    keyspace_watch(&membership->keys, catch_up(membership, snapshot),
                   (KeyspaceWatcher){membership, on_member, on_removal, snapshot->revision});
    return LL_OK;
}

static void end_write(Membership *membership, Event *write, uint64_t removals) {
    post(membership, (Event){.kind = EVENT_WRITTEN, .number = write->number, .position.removals = removals}, NULL, 0);
    free(write);
}

/* Trying again would not help, so whoever waits for the write is told at once. */
static void refuse_write(Membership *membership, uint64_t ticket, const ll_error *error) {
    membership->full = *error;
    post(membership, (Event){.kind = EVENT_REFUSED, .number = ticket}, error->message, strlen(error->message));
}

static ll_status write_removal(Membership *membership, Event *write, ll_error *error) {
    uint64_t removals = 0;
    ll_status status =
        keyspace_write_removal(&membership->keys, &membership->self, write->data, write->bytes, &removals, error);
    if (status == LL_NO_MEMORY) refuse_write(membership, write->number, error);
    end_write(membership, write, removals);
    return status;
}

static ll_status step(Membership *membership, Snapshot *snapshot, ll_error *error) {
    uint64_t now_ns = lease_clock_ns();
    if (!membership->self.incarnation) return join(membership, snapshot, error);
    if (now_ns >= membership->renewal_ns) return renew(membership, error);
    if (!etcd_watching(membership->keys.etcd)) return follow(membership, snapshot, error);
    if (membership->drain_wanted && !membership->self.draining) {
        bool written = false;
        ll_status status = write_member(membership, &written, error);
        if (status == LL_NO_MEMORY) {
            membership->drain_wanted = false;
            refuse_write(membership, 0, error);
        }
        if (status == LL_OK && !written) membership->self.incarnation = 0;
        return status;
    }
    Event *write = dequeue(membership, &membership->writes);
    if (write) return write_removal(membership, write, error);
    etcd_wait(membership->keys.etcd, (int)((membership->renewal_ns - now_ns) / 1000000) + 1);
    if (!etcd_watching(membership->keys.etcd))
        usleep(RETRY_MS * 1000 / 4); /* a watch that fails at once must not spin */
    return LL_OK;
}

static void *run(void *argument) {
    Membership *membership = argument;
    while (!membership->stopping) {
        ll_error error;
        Snapshot snapshot = {0};
        ll_status status = step(membership, &snapshot, &error);
        store_buffer_free(&snapshot.members);
        store_buffer_free(&snapshot.last_removal);
        if (status == LL_OK) continue;
        post(membership, (Event){.kind = EVENT_TROUBLE, .number = status == LL_UNSUPPORTED}, error.message,
             strlen(error.message));
        for (Event *write; (write = dequeue(membership, &membership->writes));) end_write(membership, write, 0);
        usleep(RETRY_MS * 1000);
    }
    if (membership->self.incarnation) keyspace_revoke_lease(&membership->keys);
    return NULL;
}

ll_status membership_start(const ClusterOptions *options, const Member *self, Position position, int event_fd,
                           Membership **started, ll_error *error) {
    Membership *membership = *started = malloc(sizeof *membership);
    if (!membership) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    *membership = (Membership){options, .event_fd = event_fd, .lock = PTHREAD_MUTEX_INITIALIZER, .self = *self,
                               .position = position};
    list_init(&membership->events);
    list_init(&membership->writes);
    LL_TRY(keyspace_open(&membership->keys, options, error));
    int failure = pthread_create(&membership->thread, NULL, run, membership);
    membership->started = !failure;
    return failure ? ll_fail_errno(error, failure, "cannot start a thread") : LL_OK;
}

void membership_stop(Membership *membership) {
    if (!membership) return;
    membership->stopping = true;
    if (membership->started) {
        etcd_wake(membership->keys.etcd);
        pthread_join(membership->thread, NULL);
    }
    keyspace_close(&membership->keys);
    LIST_EACH(link, &membership->events) free(LIST_MEMBER(link, Event, link));
    LIST_EACH(link, &membership->writes) free(LIST_MEMBER(link, Event, link));
    free(membership);
}

Event *membership_take(Membership *membership) { return dequeue(membership, &membership->events); }

bool membership_write_removal(Membership *membership, uint64_t ticket, const StoreBuffer *record) {
    Event *write = record->failed ? NULL : make_event((Event){.number = ticket}, record->data, record->bytes);
    if (!write) return false;
    enqueue(membership, &membership->writes, write);
    etcd_wake(membership->keys.etcd);
    return true;
}

void membership_drain(Membership *membership) {
    membership->drain_wanted = true;
    etcd_wake(membership->keys.etcd);
}
