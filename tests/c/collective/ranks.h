/* Runs a function on every rank of a new group, as processes or as threads. */
#pragma once

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "lowland/collective.h"

typedef void RankMain(ll_group *group, int rank, int size);

static inline ll_group_options new_group_options(int size) {
    static char name[64];
    static int groups;
    snprintf(name, sizeof name, "test-%d-%d", getpid(), groups++);
    return (ll_group_options){.name = name, .size = size, .timeout_ms = 120000};
}

static inline void be_rank(ll_group_options options, int rank, RankMain *rank_main) {
    ll_error error;
    ll_group *group = NULL;
    options.rank = rank;
    CHECK_OK(ll_group_join(&options, &group, &error), &error);
    rank_main(group, rank, options.size);
    ll_group_leave(group);
}

static inline pid_t fork_rank(ll_group_options options, int rank, RankMain *rank_main) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return child;
    be_rank(options, rank, rank_main);
    _exit(0);
}

static inline int wait_status(pid_t child) {
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static inline void run_processes(int size, RankMain *rank_main) {
    ll_group_options options = new_group_options(size);
    pid_t children[LL_MAX_RANKS];
    for (int rank = 1; rank < size; rank++) children[rank] = fork_rank(options, rank, rank_main);
    be_rank(options, 0, rank_main);
    for (int rank = 1; rank < size; rank++) CHECK(wait_status(children[rank]) == 0);
}

typedef struct {
    pthread_t thread;
    ll_group_options options;
    RankMain *rank_main;
} RankThread;

static inline void *rank_thread_main(void *argument) {
    RankThread *self = argument;
    be_rank(self->options, self->options.rank, self->rank_main);
    return NULL;
}

static inline void run_threads(int size, RankMain *rank_main) {
    ll_group_options options = new_group_options(size);
    RankThread threads[LL_MAX_RANKS];
    for (int rank = 0; rank < size; rank++) {
        options.rank = rank;
        threads[rank] = (RankThread){.options = options, .rank_main = rank_main};
        CHECK(pthread_create(&threads[rank].thread, NULL, rank_thread_main, &threads[rank]) == 0);
    }
    for (int rank = 0; rank < size; rank++) pthread_join(threads[rank].thread, NULL);
}

/* Exactly `bytes` long, so that ASan sees any access past the end. Every rank can draw any other's data again. */
static inline unsigned char *random_bytes(size_t bytes, uint64_t seed) {
    unsigned char *data = calloc(bytes ? bytes : 1, 1);
    CHECK(data);
    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t bits = next_random(&seed);
        memcpy(data + at, &bits, bytes - at < 8 ? bytes - at : 8);
    }
    return data;
}

#define CHECK_FAILS(call, expected, error, text)                                                                       \
    ((call) == (expected) && strstr((error)->message, text)                                                            \
         ? (void)0                                                                                                     \
         : check_failed(__FILE__, __LINE__, #call, (error)->message))
