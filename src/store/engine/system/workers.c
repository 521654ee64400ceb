#include "store/engine/system/workers.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"

static Job *take_first(Link *jobs) {
    Link *first = list_take(jobs);
    return first ? LIST_MEMBER(first, Job, link) : NULL;
}

static void *work(void *argument) {
    Workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping) {
        Job *job = take_first(&workers->waiting);
        if (!job) {
            pthread_cond_wait(&workers->wake, &workers->lock);
            continue;
        }
        pthread_mutex_unlock(&workers->lock);
        job->run(job);
        pthread_mutex_lock(&workers->lock);
        list_append(&workers->done, &job->link);
        eventfd_write(workers->done_fd, 1);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

ll_status workers_start(Workers *workers, ll_error *error) {
    *workers = (Workers){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    list_init(&workers->waiting);
    list_init(&workers->done);
    if ((workers->done_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        return ll_fail_errno(error, errno, "cannot start worker threads");
    int failure = 0;
    while (workers->thread_count < WORKER_COUNT &&
           !(failure = pthread_create(&workers->threads[workers->thread_count], NULL, work, workers)))
        workers->thread_count++;
    if (workers->thread_count) return LL_OK;
    close(workers->done_fd);
    return ll_fail_errno(error, failure, "cannot start worker threads");
}

void workers_submit(Workers *workers, Job *job) {
    workers->in_flight++;
    pthread_mutex_lock(&workers->lock);
    list_append(&workers->waiting, &job->link);
    pthread_cond_signal(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
}

void workers_collect(Workers *workers) {
    eventfd_read(workers->done_fd, &(eventfd_t){0});
    for (;;) {
        pthread_mutex_lock(&workers->lock);
        Job *job = take_first(&workers->done);
        pthread_mutex_unlock(&workers->lock);
        if (!job) return;
        workers->in_flight--;
        if (job->finish) job->finish(job);
        free(job);
    }
}

void workers_await(Workers *workers) {
    poll(&(struct pollfd){.fd = workers->done_fd, .events = POLLIN}, 1, -1);
    workers_collect(workers);
}

void workers_stop(Workers *workers) {
    if (!workers->thread_count) return;
    while (workers->in_flight) workers_await(workers);
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    while (workers->thread_count) pthread_join(workers->threads[--workers->thread_count], NULL);
    close(workers->done_fd);
}
