/* Threads that wait for the disk or the network, so that the thread which answers clients never does. */
#pragma once

#include <pthread.h>

#include "lowland/error.h"
#include "store/protocol/list.h"

enum { WORKER_COUNT = 4 };

/* The first member of a larger structure from malloc. */
typedef struct Job {
    Link link;
    void (*run)(struct Job *);    /* on a worker */
    void (*finish)(struct Job *); /* then in workers_collect, which frees the job; may be null */
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    Link waiting, done;
    bool stopping;
    int done_fd;      /* readable when there is something to collect */
    size_t in_flight; /* submitted and not yet collected */
    int thread_count;
    pthread_t threads[WORKER_COUNT];
} Workers;

ll_status workers_start(Workers *workers, ll_error *error);
void workers_submit(Workers *workers, Job *job);
void workers_collect(Workers *workers);
/* Sleeps until a job has ended, and collects it. There must be one in flight. */
void workers_await(Workers *workers);
/* Finishes all jobs first. */
void workers_stop(Workers *workers);
