/* A collective is a run of steps. In each, every rank fills its slot, posts it, waits for all the others and reads
 * theirs. Two slots a rank are enough: whoever has posted step s has finished reading step s - 1. */
#pragma once

#include "collective/group.h"

typedef struct {
    ll_group *group;
    CallKind kind;
    bool agreed;
    ll_error *error;
} Steps;

/* After LL_OK the caller must come to steps_end, which passes `status` on. */
ll_status steps_begin(Steps *steps, ll_group *group, Call call, ll_error *error);
ll_status steps_end(Steps *steps, ll_status status);

/* Posts the outgoing slot and waits for everyone's. The first step also checks that the ranks agree. */
ll_status step_take(Steps *steps);

static inline Slot *outgoing_slot(const ll_group *group) { return slot_of(group, group->rank, group->step + 1); }
static inline const Slot *incoming_slot(const ll_group *group, int peer) { return slot_of(group, peer, group->step); }

/* The longest part between any two ranks. Only right after the first step of a call in parts. */
size_t longest_part(const ll_group *group);

/* A call of one step and no data. */
ll_status step_meet(ll_group *group, CallKind kind, ll_error *error);
