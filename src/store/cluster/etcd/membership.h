/* The thread that keeps this host's membership in etcd, and passes on what happens there, in order. */
#pragma once

#include <time.h>

#include "store/cluster/cluster.h"
#include "store/cluster/records.h"

typedef enum {
    EVENT_MEMBERS, /* data: every Member; `self` is this host's. If it has just joined, it must reach `position` first
                    */
    EVENT_MEMBER,  /* `self` has come or changed or, with no incarnation, gone */
    EVENT_REMOVAL, /* data: the record that leads to `position` */
    EVENT_START,   /* this host starts at `position`, and owes no removal */
    EVENT_GAP,     /* the removals that lead to `position` cannot be known */
    EVENT_LEASE,   /* number: no other host can take this one for gone before then, by lease_clock_ns; data: any trouble
                     that lasts */
    EVENT_WRITTEN, /* number: a ticket; `position.removals` counts its record, or is 0 if the write may have failed */
    EVENT_REFUSED, /* number: a ticket, or 0 for a drain, whose write etcd has no room for; data: a message */
    EVENT_TROUBLE, /* data: a message; number: whether trying again is useless */
} EventKind;

typedef struct {
    Link link;
    EventKind kind;
    Member self;
    Position position;
    uint64_t number, revision;
    size_t bytes;
    _Alignas(Member) char data[];
} Event;

typedef struct Membership Membership;

/* Runs on while the machine is suspended, as etcd's clock does. */
static inline uint64_t lease_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* `self->rank` is the one preferred, or ANY_RANK. `event_fd`, an eventfd, is written for each event. Call
 * membership_stop even if this fails. */
ll_status membership_start(const ClusterOptions *options, const Member *self, Position position, int event_fd,
                           Membership **membership, ll_error *error);
/* Gives up the membership, so the host must have stopped serving. */
void membership_stop(Membership *membership);

/* Null if there is none. The caller frees it. */
Event *membership_take(Membership *membership);
/* False without memory. */
bool membership_write_removal(Membership *membership, uint64_t ticket, const StoreBuffer *record);
void membership_drain(Membership *membership);
