/* Waiting: spin, then yield, then sleep, and always with a way out. */
#pragma once

#include "collective/group.h"

enum { NAP_MS = 50 };

typedef struct {
    bool (*ready)(ll_group *group, void *subject);
    RankSet (*awaited)(ll_group *group, void *subject); /* whom to name in a timeout */
    void *subject;
    RankSet needed; /* the loss of any of these ends the wait */
    Bell *bell;
    const char *activity;
    bool shares_core; /* with a rank that is awaited, which spinning would keep from running */
} Wait;

static inline bool never_ready(ll_group *group, void *subject) { return (void)group, (void)subject, false; }

ll_status wait_until(ll_group *group, const Wait *wait, ll_error *error);

/* LL_OK unless the wait is not over and never will be: the group has failed, or a needed rank is lost. */
ll_status wait_check_hope(ll_group *group, const Wait *wait, ll_error *error);

/* The time that one wait has taken. Start it as {.looked_ns = monotonic_ns()}. */
typedef struct {
    uint64_t looked_ns, waited_ns;
} Patience;

/* What follows each nap: wait_check_hope, the caller's interruption and the timeout. */
ll_status wait_check_patience(ll_group *group, const Wait *wait, Patience *patience, ll_error *error);

/* Lets the caller interrupt a call that goes on for long, though none of its waits does. `*asked_ns` starts as 0. */
ll_status wait_check_long_call(ll_group *group, const char *activity, uint64_t *asked_ns, ll_error *error);

/* Sleeps until the bell rings, a signal comes or NAP_MS have passed, unless the wait is over. Returns whether it is. */
bool wait_nap(ll_group *group, const Wait *wait);

/* Call it after a sequentially consistent store of what the sleepers wait for. */
void bell_ring(Bell *bell);
