/* What the files of this folder share. */
#pragma once

#include "store/cluster/directory/directory.h"
#include "store/cluster/etcd/keeper.h"
#include "store/cluster/peers/channel.h"

enum { PARTITION_BITS = 16, PARTITIONS = 1 << PARTITION_BITS, NO_HOST = MAX_HOSTS };
enum { VALUE_CONNECTIONS = 4, TROUBLE_BYTES = 400 };
#define MILLISECOND_NS UINT64_C(1000000)

typedef struct Peer Peer;
typedef struct Call Call;
typedef struct Parcel Parcel;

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
    Errand *sending;         /* keeps the values of a fetch pinned until it is confirmed */
    StoreBuffer updates;     /* PeerItems that are yet to be framed */
    bool mirrored;           /* the peer has been sent all the values that it owns in some view */
    bool in_step;            /* and in the present one */
} Conversation;

/* A member. This host is one too, and talks to itself over a socket pair. */
struct Peer {
    Member member;
    Conversation *control, *values[VALUE_CONNECTIONS];
    Conversation *caller; /* its control connection to us */
    Link fetches;         /* calls that wait for a connection */
    uint64_t down_since_ns, dial_ns, dial_pause_ns;
    uint64_t complete_view; /* for which our part of the directory has all its values, or 0 */
    bool in_directory;
    uint64_t removals, pinged_removals, pings_owed, figures_ns;
    uint64_t figures[HOST_FIGURE_COUNT];
    bool changed; /* since the owners were last worked out */
    char trouble[TROUBLE_BYTES];
};

struct Cluster {
    Service *service;
    Cache *cache;
    ClusterOptions options;
    Keeper *keeper;
    SSL_CTX *tls; /* or null */
    Workers workers;
    int epoll, listener, news_fd;
    bool listening;
    uint64_t now_ns, tick_ns, patience_ns;
    bool sessions_may_advance, joined, failed;
    char trouble[TROUBLE_BYTES];
    uint64_t figures[HOST_FIGURE_COUNT];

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
    bool bookmark_stale, bookmark_saving, bookmark_stuck;

    /* mirror.c and answers.c */
    uint16_t announced_owners[PARTITIONS];
    bool mirror_stale, mirror_muted;
    Directory directory;
    uint64_t unsure_since_ns; /* 0 while the directory is complete */

    /* conversation.c and peers.c */
    Link conversations, dirty, closed;
    size_t stranger_count;
    uint64_t last_call_id, survey_ns;
    unsigned survey_cursor;

    /* errand.c, spread.c and upkeep.c */
    Link errands;
    Parcel *asking[LL_STORE_MAX_BATCH]; /* scratch */
    uint64_t last_ticket, last_id_tick, id_salt;
    uint64_t evictions_seen, crowded_until_ns;
    Errand *loans; /* being gathered */
    struct Sweep {
        bool wanted, running, progressed;
        size_t cursor;
        Errand *errand;
    } repair, drain;
    bool draining;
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
    return !peer || (!peer_is_up(peer) && cluster->now_ns > peer->down_since_ns + cluster->patience_ns);
}

/* cluster.c. cluster_join is the first two of these, and a keeper that sends the news. */
ll_status cluster_open(Service *service, const ClusterOptions *options, ll_error *error);
void cluster_hear(Cluster *cluster, const News *news);
void cluster_gather_figures(Cluster *cluster);
/* Keeps the message in `trouble`, and logs it if that was empty. */
__attribute__((format(printf, 2, 3))) void complain(char trouble[TROUBLE_BYTES], const char *format, ...);

/* view.c: who the members are, and which of them owns each part of the directory. */
void view_replace(Cluster *cluster, const Member *members, size_t count);
void view_update(Cluster *cluster, const Member *member);
/* After any number of those. */
void view_settle(Cluster *cluster);
uint64_t rendezvous_score(uint64_t subject, unsigned rank);
static inline unsigned partition_of(uint32_t hash) { return hash >> (32 - PARTITION_BITS); }
static inline Peer *peer_of_rank(const Cluster *cluster, unsigned rank) {
    return rank < MAX_HOSTS ? cluster->by_rank[rank] : NULL;
}
static inline Peer *owner_of(const Cluster *cluster, Fingerprint print) {
    return peer_of_rank(cluster, cluster->owners[partition_of((uint32_t)print.first)]);
}

/* removals.c */
ll_status removals_open(Cluster *cluster, ll_error *error);
void removals_close(Cluster *cluster);
void removals_hear(Cluster *cluster, const News *news);
void removals_save_bookmark(Cluster *cluster);
/* Are the removals after the first `removals` still known? And if so, is this key among them? */
bool removals_known_since(const Cluster *cluster, uint64_t removals);
bool removed_since(const Cluster *cluster, uint64_t removals, Fingerprint print);

/* mirror.c: keeps each owner's part of the directory equal to what this host holds. */
uint64_t mirror_new_id(Cluster *cluster, unsigned replicas);
PeerItem mirror_describe(const Cluster *cluster, const Entry *entry);
bool mirror_is_id(uint64_t generation);
Entry *mirror_find(const Table *table, Fingerprint print);
void mirror_withdraw(void *cluster, const Entry *entry);
void mirror_refresh(Cluster *cluster);
void mirror_flush(Conversation *conversation);
void mirror_hear_verdicts(Cluster *cluster, const Frame *reply);

/* conversation.c */
Conversation *conversation_open(Cluster *cluster, int fd, SSL_CTX *tls, Peer *dialled, bool for_values);
void conversation_close(Conversation *conversation, const char *reason);
/* Does all that it can do now. */
void conversation_advance(Conversation *conversation, uint32_t events);
void conversation_wake(Conversation *conversation);
/* Queues a frame's head, and fills in its `removals`. The caller appends the body to the channel's output. */
StoreBuffer *conversation_begin(Conversation *conversation, FrameHead head);
void conversation_reply(Conversation *conversation, const FrameHead *request, const void *body, size_t bytes);

/* peers.c: dialling, greeting and watching them. */
void peers_accept(Cluster *cluster);
void peers_tick(Cluster *cluster);
void peer_greet(Conversation *conversation, const Frame *frame);
void peer_ping(Cluster *cluster, Peer *peer);
void peer_hear_figures(Conversation *conversation, const Frame *reply);
void peer_start_fetches(Cluster *cluster, Peer *peer);
void peer_forget_conversation(Conversation *conversation, const char *reason);
/* Ends its connections, and forgets what it holds. */
void peer_reset(Cluster *cluster, Peer *peer);

/* answers.c. False if the request breaks the protocol. */
bool answer_request(Conversation *conversation, const Frame *request);
void directory_review(Cluster *cluster);

/* upkeep.c: work that no client waits for. */
bool upkeep_lend(void *cluster, Entry *victim);
void upkeep_run(Cluster *cluster);
uint64_t upkeep_spare_bytes(Cluster *cluster);
