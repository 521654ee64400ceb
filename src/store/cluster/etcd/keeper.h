/* The thread that keeps this host's membership in etcd, and passes on what happens there, in order. */
#pragma once

#include <time.h>

#include "store/cluster/cluster.h"
#include "store/cluster/records.h"

typedef enum {
    NEWS_MEMBERS, /* data: every Member; `self` is this host's. If it has just joined, it must reach `position` first */
    NEWS_MEMBER,  /* `self` has come or changed or, with no incarnation, gone */
    NEWS_REMOVAL, /* data: the record that leads to `position` */
    NEWS_START,   /* this host starts at `position`, and owes no removal */
    NEWS_GAP,     /* the removals that lead to `position` cannot be known */
    NEWS_LEASE,   /* number: no other host can take this one for gone before then, by lease_clock_ns; data: any trouble
                     that lasts */
    NEWS_WRITTEN, /* number: a ticket; `position.removals` counts its record, or is 0 if the write may have failed */
    NEWS_REFUSED, /* number: a ticket, or 0 for a drain, whose write etcd has no room for; data: a message */
    NEWS_TROUBLE, /* data: a message; number: whether trying again is useless */
} NewsKind;

typedef struct {
    Link link;
    NewsKind kind;
    Member self;
    Position position;
    ClusterVersion version; /* in NEWS_MEMBERS */
    uint64_t number, revision;
    size_t bytes;
    _Alignas(Member) char data[];
} News;

typedef struct Keeper Keeper;

/* Runs on while the machine is suspended, as etcd's clock does. */
static inline uint64_t lease_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* `self->rank` is a wish, or ANY_RANK. `news_fd`, an eventfd, is written whenever there is news. Call
 * keeper_stop even if this fails. */
ll_status keeper_start(const ClusterOptions *options, const Member *self, Position position, int news_fd,
                       Keeper **keeper, ll_error *error);
/* Gives up the membership, so the host must have stopped serving. */
void keeper_stop(Keeper *keeper);

/* Null if there is none. The caller frees it. */
News *keeper_take(Keeper *keeper);
/* False without memory. */
bool keeper_write_removal(Keeper *keeper, uint64_t ticket, const StoreBuffer *record);
void keeper_drain(Keeper *keeper);
