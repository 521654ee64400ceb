/* The one thread of a group. It holds the rank's life mutex, and moves the messages that nobody is waiting for. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "collective/queue.h"
#include "collective/wait.h"

/* Most requests are waited for at once. While they keep coming the progress thread only looks in now and then, so that
 * posting one need not wake it. */
enum { LOOK_EVERY_US = 1000, LOOKS_BEFORE_IDLE = 20 };

static bool moved_or_closing(ll_group *group, void *moves_seen) {
    return mail_has_moved(group, moves_seen) || group->shared->members[group->rank].presence == RANK_LEFT;
}

static void attend(ll_group *group) {
    Queue *queue = group->queue;
    uint64_t moves_seen = 0;
    Wait wait = {.ready = moved_or_closing, .subject = &moves_seen};
    wait.bell = &group->shared->members[group->rank].mail_bell;
    pthread_mutex_lock(&queue->lock);
    for (int quiet_looks = LOOKS_BEFORE_IDLE; !queue->closing;) {
        bool needed = queue->busy && !queue->waiters && !group->shared->failure_author;
        quiet_looks = needed || queue->moves != moves_seen ? 0 : quiet_looks + 1;
        moves_seen = queue->moves;
        if (quiet_looks >= LOOKS_BEFORE_IDLE) {
            queue->progress_idle = true;
            pthread_cond_wait(&queue->progress_needed, &queue->lock);
            queue->progress_idle = false;
            quiet_looks = 0;
            continue;
        }
        pthread_mutex_unlock(&queue->lock);
        if (needed)
            wait_nap(group, &wait);
        else
            usleep(LOOK_EVERY_US);
        pthread_mutex_lock(&queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
}

static void *progress_main(void *argument) {
    ll_group *group = argument;
    Member *self = &group->shared->members[group->rank];
    pthread_mutex_lock(&self->life);
    self->presence = RANK_PRESENT;
    sem_post(&group->queue->progress_present);
    attend(group);
    pthread_mutex_unlock(&self->life);
    return NULL;
}

static void free_queue(ll_group *group) {
    Queue *queue = group->queue;
    pthread_cond_destroy(&queue->progress_needed);
    sem_destroy(&queue->progress_present);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
    group->queue = NULL;
}

ll_status queue_open(ll_group *group, ll_error *error) {
    Queue *queue = group->queue = calloc(1, sizeof *queue);
    if (!queue) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    pthread_mutex_init(&queue->lock, NULL);
    sem_init(&queue->progress_present, 0, 0);
    pthread_cond_init(&queue->progress_needed, NULL);

    sigset_t every_signal, before; /* signals are for the program's own threads */
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &before);
    int cause = pthread_create(&queue->progress_thread, NULL, progress_main, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause) {
        free_queue(group);
        return ll_fail_errno(error, cause, "cannot start the group's thread");
    }
    pthread_setname_np(queue->progress_thread, "lowland-group");
    while (sem_wait(&queue->progress_present)) continue;
    return LL_OK;
}

void queue_close(ll_group *group) {
    Queue *queue = group->queue;
    if (!queue) return;
    Member *self = &group->shared->members[group->rank];
    pthread_mutex_lock(&queue->lock);
    mail_drop_all(group);
    queue->closing = true;
    self->presence = RANK_LEFT;
    pthread_cond_signal(&queue->progress_needed);
    pthread_mutex_unlock(&queue->lock);
    bell_ring(&self->mail_bell);
    pthread_join(queue->progress_thread, NULL);
    free_queue(group);
}
