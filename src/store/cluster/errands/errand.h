/* Work on a batch of keys that takes other hosts. Each key is a parcel that goes through steps, and all the parcels
 * that have one question for one host share a frame. */
#pragma once

#include "store/cluster/state.h"

typedef struct {
    /* Asks a peer, pauses, ends the parcel or gives it another step. */
    void (*advance)(Errand *errand, Parcel *parcel);
    /* `reply` is null if none will come. The step that the parcel is left with advances next. */
    void (*hear)(Errand *errand, Parcel *parcel, const PeerItem *reply);
    PeerOp op;
} Step;

struct Parcel {
    PeerItem item;
    Key key;          /* some errands know none */
    Entry *entry;     /* pinned */
    const Step *step; /* null once it has ended */
    uint64_t number;  /* the size that a get wants; the score that a copy's next target must be below */
    uint16_t rank, tried, refusals;
    uint16_t abstentions; /* those of the refusals that came from hosts with no donor, which do not count as hosts */
    uint8_t outcome, rounds, copies;
    bool asking, asked, paused, granted, handed_over;
};

typedef struct {
    const Step *first;
    bool outlives_owner; /* it has changed something that it must see through */
    /* Once all the parcels have ended. Called again and again until it gives true. May be null. */
    bool (*conclude)(Errand *errand);
} ErrandKind;

struct Errand {
    Link link;
    Cluster *cluster;
    const ErrandKind *kind;
    ClusterVersion version; /* of its fingerprints: it may outlast this host's membership */
    size_t count, calls;
    bool awake, parcels_ended, finished, released;
    uint64_t started_ns, give_up_ns;     /* nothing is tried again after that */
    uint64_t first_removals;             /* that this host had applied at the start */
    uint64_t awaited_bytes;              /* that this pass has been told are coming free */
    uint64_t found_bytes, arrived_bytes; /* of a get; the latter not yet handed over */
    char *next_key;
    ll_store_placement placement;
    Conversation *asker; /* for a peer's request, while it is connected */
    FrameHead request;
    uint64_t ticket, last_ticket, removals; /* of a remove: its write to etcd, and which removal that was */
    ll_error error;
    Parcel parcels[];
};

/* One frame's worth of parcels. */
struct Call {
    Link link;
    Errand *errand;
    PeerOp op; /* of the reply that is due */
    uint64_t id;
    size_t count;
    Parcel *parcels[];
};

#define EACH_PARCEL(parcel, errand)                                                                                    \
    for (Parcel *parcel = (errand)->parcels; parcel < (errand)->parcels + (errand)->count; parcel++)

/* With room for that many parcels, and for copies of their keys. Null without memory. The owner must release it. */
Errand *errand_start(Cluster *cluster, const ErrandKind *kind, size_t count, size_t key_bytes);
Parcel *errand_add_item(Errand *errand, const PeerItem *item);
Parcel *errand_add_key(Errand *errand, const char *key, size_t key_bytes);
Parcel *errand_add_entry(Errand *errand, Entry *entry);

/* Says whether an errand was advanced or freed. `ticks` ends the parcels' pauses. */
bool errands_run(Cluster *cluster, bool ticks);
void errands_wake(Cluster *cluster);
/* No conversation may be open. */
void errands_destroy(Cluster *cluster);

void parcel_hold(Errand *errand, Parcel *parcel, Entry *entry);
void parcel_let_go(Errand *errand, Parcel *parcel);
void parcel_ask(Parcel *parcel, const Peer *peer);
void parcel_end(Parcel *parcel, ll_store_outcome outcome);
/* Pauses it, unless it is too late to try again. */
bool parcel_retry(const Errand *errand, Parcel *parcel);

void call_send(Call *call, Conversation *conversation);
/* These free the call, once it is over. False if the reply breaks the protocol. */
bool call_hear(Conversation *conversation, const Frame *reply);
void call_fail(Call *call);

/* gather.c: finding values, and bringing them here. */
extern const ErrandKind LOOKUP_ERRAND, GET_ERRAND, ADOPT_ERRAND, SEND_ERRAND;
extern const Step LOOKUP_STEP;
/* spread.c: making values known, and having them copied. */
extern const ErrandKind PUT_ERRAND, REPLICATE_ERRAND, LEND_ERRAND, DRAIN_ERRAND;
extern const Step ANNOUNCE_STEP;
