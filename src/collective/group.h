/* A group's memory: a header, two slots a rank for collectives, and a pipe for each ordered pair of ranks. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "base/error.h"
#include "collective/call.h"
#include "collective/reducer.h"

/* Ranks compare it when they join. Raise it with any change to what they share. */
enum { GROUP_PROTOCOL = 2 };
enum { LINE_BYTES = 64, LINE_PAIR_BYTES = 128 /* processors fetch lines in pairs */, CORE_MASK_WORDS = 16 };

typedef uint64_t RankSet;
static inline RankSet rank_bit(int rank) { return (RankSet)1 << rank; }
static inline size_t smaller(size_t first, size_t second) { return first < second ? first : second; }

/* What sleepers sleep on. Ringing makes no system call while nobody sleeps. */
typedef struct {
    alignas(LINE_PAIR_BYTES) _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
} Bell;

typedef enum { RANK_ABSENT, RANK_PRESENT, RANK_LEFT, RANK_DEAD } Presence;

typedef struct {
    Bell mail_bell;
    alignas(LINE_PAIR_BYTES) atomic_int mail_core; /* that the rank ran on when it last moved a message */
    /* A robust mutex, held by the rank's progress thread. The kernel marks it before it frees a dying process's
     * memory, which can take seconds, and a forked child does not inherit it. File locks fail on one or the other. */
    alignas(LINE_PAIR_BYTES) pthread_mutex_t life;
    _Atomic Presence presence;
    ll_error failure;
} Member;

typedef struct {
    _Atomic int failure_author;              /* one more than the rank whose `failure` counts; 0 while all is well */
    _Atomic uint64_t cores[CORE_MASK_WORDS]; /* the union of the ranks' affinities */
    Bell step_bell;
    Member members[];
} SharedHeader;

typedef struct {
    _Atomic uint64_t step;
    atomic_int core; /* that the rank ran on when it posted */
    Call call;       /* written in a call's first step, as is `counts` where the call has parts */
    alignas(LINE_BYTES) PartCounts counts[LL_MAX_RANKS];
    alignas(LINE_PAIR_BYTES) unsigned char payload[];
} Slot;

/* A ring of bytes from one rank to another. The two totals only grow, by whole lines. */
typedef struct {
    alignas(LINE_PAIR_BYTES) _Atomic uint64_t written;
    alignas(LINE_PAIR_BYTES) _Atomic uint64_t consumed;
    alignas(LINE_PAIR_BYTES) unsigned char bytes[];
} Pipe;

typedef struct Queue Queue;

struct ll_group {
    int rank, size;
    int labels[LL_MAX_RANKS];
    _Atomic uint64_t timeout_ms;
    bool (*interrupted)(void *context);
    void *context;

    SharedHeader *shared;
    unsigned char *slots, *pipes;
    size_t shared_bytes, payload_bytes, pipe_bytes;

    const Kernels *kernels;
    uint64_t step; /* the last one that this rank posted */
    atomic_bool in_collective;
    bool crowded; /* more ranks than cores: spinning would only delay the rank that is awaited */
    unsigned forks_at_birth;
    pthread_mutex_t failure_lock;
    Queue *queue;
};

static inline RankSet all_ranks(const ll_group *group) { return ~(RankSet)0 >> (LL_MAX_RANKS - group->size); }

static inline Slot *slot_of(const ll_group *group, int rank, uint64_t step) {
    return (Slot *)(group->slots + (2 * (size_t)rank + step % 2) * (sizeof(Slot) + group->payload_bytes));
}

static inline Pipe *pipe_between(const ll_group *group, int sender, int receiver) {
    return (Pipe *)(group->pipes + ((size_t)sender * group->size + receiver) * (sizeof(Pipe) + group->pipe_bytes));
}

/* Creates the memory as a file with no name, so that it ends with the last process that maps it. */
ll_status group_create_memory(const ll_group *group, int *file, ll_error *error);
/* Maps the memory and shows this rank as present. */
ll_status group_enter(ll_group *group, int file, ll_error *error);
/* Brings every rank to group_enter with the same file. */
ll_status group_rendezvous(ll_group *group, const char *name, ll_error *error);

/* LL_OK unless the group has failed, or belongs to the process that this one was forked from. */
ll_status group_usable(const ll_group *group, ll_error *error);
bool group_is_inherited(const ll_group *group);
/* Fails the group, unless another failure came first, and returns the one that counts. */
__attribute__((format(printf, 4, 5))) ll_status group_fail(ll_group *group, ll_error *error, ll_status status,
                                                           const char *format, ...);
Presence group_presence(ll_group *group, int rank);

ll_status check_rank(const ll_group *group, int rank, const char *role, ll_error *error);
ll_status check_span(ll_span span, ll_dtype dtype, ll_error *error);

/* "rank 3" or "ranks 0-2, 5". */
typedef struct {
    char text[256];
} RankNames;
RankNames name_ranks(const ll_group *group, RankSet ranks);
