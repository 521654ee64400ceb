/* Work on a batch of keys that takes other hosts. Each key is a subtask that goes through steps, and all the subtasks
 * that have one question for one host share a frame. */
#pragma once

#include "store/cluster/state.h"

typedef struct {
    /* Asks a peer, pauses, ends the subtask or gives it another step. */
    void (*advance)(Task *task, Subtask *subtask);
    /* `reply` is null if none will come. The step that the subtask is left with advances next. */
    void (*on_reply)(Task *task, Subtask *subtask, const PeerItem *reply);
    PeerOp op;
} Step;

struct Subtask {
    PeerItem item;
    Key key;          /* some tasks know none */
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
    /* Once all the subtasks have ended. Called again and again until it gives true. May be null. */
    bool (*conclude)(Task *task);
} TaskKind;

struct Task {
    Link link;
    Cluster *cluster;
    const TaskKind *kind;
    size_t count, calls;
    bool awake, subtasks_ended, finished, released;
    uint64_t started_ns, give_up_ns;     /* nothing is tried again after that */
    uint64_t first_removals;             /* that this host had applied at the start */
    uint64_t awaited_bytes;              /* that this pass has been told are coming free */
    uint64_t found_bytes, arrived_bytes; /* of a get; the latter not yet handed over */
    char *next_key;
    ll_store_placement placement;
    PeerConnection *asker; /* for a peer's request, while it is connected */
    FrameHead request;
    uint64_t ticket, last_ticket, removals; /* of a remove: its write to etcd, and which removal that was */
    ll_error error;
    Subtask subtasks[];
};

/* One frame's worth of subtasks. */
struct Call {
    Link link;
    Task *task;
    PeerOp op; /* of the reply that is due */
    uint64_t id;
    size_t count;
    Subtask *subtasks[];
};

#define EACH_SUBTASK(subtask, task)                                                                                    \
    for (Subtask *subtask = (task)->subtasks; subtask < (task)->subtasks + (task)->count; subtask++)

/* With room for that many subtasks, and for copies of their keys. Null without memory. The owner must release it. */
Task *task_start(Cluster *cluster, const TaskKind *kind, size_t count, size_t key_bytes);
Subtask *task_add_item(Task *task, const PeerItem *item);
Subtask *task_add_key(Task *task, const char *key, size_t key_bytes);
Subtask *task_add_entry(Task *task, Entry *entry);

/* Says whether a task was advanced or freed. `ticks` ends the subtasks' pauses. */
bool tasks_run(Cluster *cluster, bool ticks);
void tasks_wake(Cluster *cluster);
/* No connection may be open. */
void tasks_destroy(Cluster *cluster);

void subtask_pin(Task *task, Subtask *subtask, Entry *entry);
void subtask_unpin(Task *task, Subtask *subtask);
void subtask_ask(Subtask *subtask, const Peer *peer);
void subtask_end(Subtask *subtask, ll_store_outcome outcome);
/* Pauses it, unless it is too late to try again. */
bool subtask_retry(const Task *task, Subtask *subtask);

void call_send(Call *call, PeerConnection *connection);
/* These free the call, once it is over. False if the reply breaks the protocol. */
bool call_handle_reply(PeerConnection *connection, const Frame *reply);
void call_fail(Call *call);

/* fetch.c: finding values, and bringing them here. */
extern const TaskKind LOOKUP_TASK, GET_TASK, ADOPT_TASK, SEND_TASK;
extern const Step LOOKUP_STEP;
/* replicate.c: making values known, and having them copied. */
extern const TaskKind PUT_TASK, REPLICATE_TASK, LEND_TASK, DRAIN_TASK;
extern const Step ANNOUNCE_STEP;
