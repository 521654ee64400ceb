/* This rank's messages in flight. Whoever waits for one moves them all; when nobody does, the progress thread. */
#pragma once

#include <semaphore.h>

#include "collective/group.h"

/* What precedes a message in a pipe, on a line of its own. */
typedef struct {
    uint64_t count;
    int32_t tag, dtype;
} Envelope;

struct ll_request {
    ll_request *next;
    ll_group *group;
    int peer;
    bool is_send, announced;
    bool is_early; /* ours: it holds a message that came ahead of its receive and was in another's way */
    Envelope envelope;
    unsigned char *data;
    size_t bytes, moved_bytes;
    atomic_bool complete;
};

/* The lists are oldest first. */
typedef struct {
    ll_request *sends, *receives, *early;
    ll_request *arriving;
} Correspondent;

struct Queue {
    pthread_mutex_t lock;
    Correspondent peers[LL_MAX_RANKS];
    RankSet busy; /* peers with a request in flight */
    _Atomic uint64_t moves;
    atomic_int waiters;

    pthread_t progress_thread;
    sem_t progress_present;
    pthread_cond_t progress_needed;
    bool progress_idle, closing;
};

/* Starts the progress thread, which also stands for this rank's presence. Closing a queue that never opened is fine. */
ll_status queue_open(ll_group *group, ll_error *error);
void queue_close(ll_group *group);

/* These three need the lock. mail_move does what can be done without waiting, and nothing in a failed group. */
void mail_post(ll_request *request);
void mail_move(ll_group *group);
void mail_drop_all(ll_group *group);

/* A Wait's `ready`: moves mail, and says whether any has moved since the count in `*moves_seen`. */
bool mail_has_moved(ll_group *group, void *moves_seen);
