/* What the files of the cluster share.
 *
 *     etcd/        membership and the record of removals, on a thread of their own
 *     directory/   who is a member, who holds each key, and what has been removed
 *     peers/       connections to the other hosts, and what is said on them
 *     tasks/       work on a batch of keys that takes several hosts
 *     requests/    a client's request, as a task and then the handler for one host */
#pragma once

#include "store/cluster/directory/directory.h"
#include "store/cluster/etcd/membership.h"
#include "store/cluster/peers/channel.h"

enum { PARTITION_BITS = 16, PARTITIONS = 1 << PARTITION_BITS, NO_HOST = MAX_HOSTS };
enum { VALUE_CONNECTIONS = 4, TROUBLE_BYTES = 400 };
enum { BUSY_TICK_MS = 10, IDLE_TICK_MS = 250 };
#define MILLISECOND_NS UINT64_C(1000000)

typedef struct Peer Peer;
typedef struct Call Call;
typedef struct Subtask Subtask;

/* One connection. Requests go from the host that dialled it to the other. */
typedef struct {
    Link link, dirty;
    Cluster *cluster;
    Channel channel;
    Peer *peer; /* null until a caller has said hello */
    bool dialled, for_values, greeted;
    bool pumping;  /* a worker has the channel */
    bool deferred; /* its next request has to wait */
    bool ending;   /* once its output has gone */
    bool closed;
    uint32_t events;
    uint64_t heard_ns;
    Link calls;
    size_t replies_owed;     /* to us */
    size_t open_requests;    /* that we owe a reply */
    uint64_t unconfirmed_id; /* of the fetch whose bytes are coming, or 0 */
    Task *sending;           /* keeps the values of a fetch pinned until it is confirmed */
    StoreBuffer updates;     /* PeerItems that are yet to be framed */
    bool synced;             /* the peer has been sent all the values that it owns in some view */
    bool in_step;            /* and in the present one */
} PeerConnection;

/* A member. This host is one too, and talks to itself over a socket pair. */
struct Peer {
    Member member;
    PeerConnection *control, *values[VALUE_CONNECTIONS];
    PeerConnection *caller; /* its control connection to us */
    Link fetches;           /* calls that wait for a connection */
    uint64_t down_since_ns, dial_ns, dial_pause_ns;
    uint64_t complete_view; /* for which our part of the directory has all its values, or 0 */
    bool in_directory;
    uint64_t removals, pinged_removals, pings_owed, stats_ns;
    uint64_t stats[HOST_STAT_COUNT];
    bool changed; /* since the owners were last worked out */
    char trouble[TROUBLE_BYTES];
};

struct Cluster {
    Service *service;
    Cache *cache;
    ClusterOptions options;
    Membership *membership;
    SSL_CTX *tls; /* or null */
    Workers workers;
    int epoll, listener, event_fd;
    bool listening;
    uint64_t now_ns, tick_ns, retry_window_ns;
    bool sessions_may_advance, joined, failed;
    char trouble[TROUBLE_BYTES];
    uint64_t stats[HOST_STAT_COUNT];

    /* view.c */
    Member self; /* with no incarnation while it is not a member */
    Peer *by_rank[MAX_HOSTS], *peers[MAX_HOSTS];
    unsigned peer_count, staying_count;
    uint64_t view, epoch; /* a digest of the members, and the revision in etcd of their last change */
    bool view_changed;
    uint16_t owners[PARTITIONS];
    uint64_t lease_end_ns, fenced_since_ns;

    /* removals.c */
    Position position, owed; /* it may not serve until the one has reached the other */
    Link recent_removals;
    size_t recent_bytes;
    bool bookmark_stale, bookmark_saving, bookmark_failed, bookmark_stuck;

    /* updates.c and answers.c */
    uint16_t announced_owners[PARTITIONS];
    bool updates_stale, updates_muted;
    Directory directory;
    uint64_t unsure_since_ns; /* 0 while the directory is complete */

    /* connection.c and peers.c */
    Link connections, dirty, closed;
    size_t handshake_count;
    uint64_t last_call_id, stats_poll_ns;
    unsigned stats_poll_cursor;

    /* task.c, replicate.c and maintenance.c */
    Link tasks;
    Subtask *asking[LL_STORE_MAX_BATCH]; /* scratch */
    uint64_t last_ticket, last_id_tick, id_salt;
    uint64_t evictions_seen, crowded_until_ns;
    Task *loans; /* being gathered */
    struct Sweep {
        bool wanted, running, progressed;
        size_t cursor;
        Task *task;
    } repair, drain;
    bool draining;
    char drain_refusal[TROUBLE_BYTES]; /* why the last drain could not begin */
};

#define EACH_PEER(peer, cluster)                                                                                       \
    for (Peer **place_ = (cluster)->peers, *peer;                                                                      \
         place_ < (cluster)->peers + (cluster)->peer_count && (peer = *place_); place_++)

static inline bool cluster_caught_up(const Cluster *cluster) {
    return cluster->self.incarnation && cluster->position.identity == cluster->owed.identity &&
           cluster->position.removals >= cluster->owed.removals;
}

/* Whether clients may be answered. No remove can return without this host while that holds. */
static inline bool cluster_serves(const Cluster *cluster) {
    return cluster_caught_up(cluster) && lease_clock_ns() < cluster->lease_end_ns;
}

static inline bool peer_is_up(const Peer *peer) { return peer && peer->control && peer->control->greeted; }
/* Down for so long that etcd would have dropped it, if it were dead. Nothing waits for it. */
static inline bool peer_is_lost(const Cluster *cluster, const Peer *peer) {
    return !peer || (!peer_is_up(peer) && cluster->now_ns > peer->down_since_ns + cluster->retry_window_ns);
}

/* cluster_join is this, and a membership thread whose events go to cluster_handle_event. */
ll_status cluster_open(Service *service, const ClusterOptions *options, ll_error *error);
void cluster_handle_event(Cluster *cluster, const Event *event);
void cluster_gather_stats(Cluster *cluster);
/* Keeps the message in `trouble`, and logs it if that was empty. */
__attribute__((format(printf, 2, 3))) void note_trouble(char trouble[TROUBLE_BYTES], const char *format, ...);
