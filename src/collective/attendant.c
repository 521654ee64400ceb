/* The one thread of a group. It holds the rank's life mutex, and moves the messages that nobody is waiting for. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "collective/mailroom.h"
#include "collective/wait.h"

/* Most requests are waited for at once. While they keep coming the attendant only looks in now and then, so that
 * posting one need not wake it. */
enum { LOOK_EVERY_US = 1000, LOOKS_BEFORE_IDLE = 20 };

static bool moved_or_closing(ll_group *group, void *moves_seen) {
    return mail_has_moved(group, moves_seen) || group->shared->members[group->rank].presence == RANK_LEFT;
}

static void attend(ll_group *group) {
    Mailroom *room = group->mailroom;
    uint64_t moves_seen = 0;
    Wait wait = {.ready = moved_or_closing, .subject = &moves_seen};
    wait.bell = &group->shared->members[group->rank].mail_bell;
    pthread_mutex_lock(&room->lock);
    for (int quiet_looks = LOOKS_BEFORE_IDLE; !room->closing;) {
        bool needed = room->busy && !room->waiters && !group->shared->failure_author;
        quiet_looks = needed || room->moves != moves_seen ? 0 : quiet_looks + 1;
        moves_seen = room->moves;
        if (quiet_looks >= LOOKS_BEFORE_IDLE) {
            room->attendant_idle = true;
            pthread_cond_wait(&room->attendant_needed, &room->lock);
            room->attendant_idle = false;
            quiet_looks = 0;
            continue;
        }
        pthread_mutex_unlock(&room->lock);
        if (needed)
            wait_nap(group, &wait);
        else
            usleep(LOOK_EVERY_US);
        pthread_mutex_lock(&room->lock);
    }
    pthread_mutex_unlock(&room->lock);
}

static void *attendant_main(void *argument) {
    ll_group *group = argument;
    Member *self = &group->shared->members[group->rank];
    pthread_mutex_lock(&self->life);
    self->presence = RANK_PRESENT;
    sem_post(&group->mailroom->attendant_present);
    attend(group);
    pthread_mutex_unlock(&self->life);
    return NULL;
}

static void free_mailroom(ll_group *group) {
    Mailroom *room = group->mailroom;
    pthread_cond_destroy(&room->attendant_needed);
    sem_destroy(&room->attendant_present);
    pthread_mutex_destroy(&room->lock);
    free(room);
    group->mailroom = NULL;
}

ll_status mailroom_open(ll_group *group, ll_error *error) {
    Mailroom *room = group->mailroom = calloc(1, sizeof *room);
    if (!room) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    pthread_mutex_init(&room->lock, NULL);
    sem_init(&room->attendant_present, 0, 0);
    pthread_cond_init(&room->attendant_needed, NULL);

    sigset_t every_signal, before; /* signals are for the program's own threads */
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &before);
    int cause = pthread_create(&room->attendant, NULL, attendant_main, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause) {
        free_mailroom(group);
        return ll_fail_errno(error, cause, "cannot start the group's thread");
    }
    pthread_setname_np(room->attendant, "lowland-group");
    while (sem_wait(&room->attendant_present)) continue;
    return LL_OK;
}

void mailroom_close(ll_group *group) {
    Mailroom *room = group->mailroom;
    if (!room) return;
    Member *self = &group->shared->members[group->rank];
    pthread_mutex_lock(&room->lock);
    mail_drop_all(group);
    room->closing = true;
    self->presence = RANK_LEFT;
    pthread_cond_signal(&room->attendant_needed);
    pthread_mutex_unlock(&room->lock);
    bell_ring(&self->mail_bell);
    pthread_join(room->attendant, NULL);
    free_mailroom(group);
}
