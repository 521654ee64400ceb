/* A collective is a run of steps. In each, every rank fills its slot, posts it, waits for all the others and reads
 * theirs. Two slots a rank are enough: whoever has posted step s has finished reading step s - 1. */
#pragma once

#include "collective/group.h"

typedef struct {
    ll_group *group;
    CallKind kind;
    uint64_t taken;    /* so far in this call */
    bool writes_back;  /* receivers answer in the pieces that they read, so these stay in their senders' slots */
    uint64_t asked_ns; /* for wait_check_long_call */
    ll_error *error;
} Steps;

/* After LL_OK the caller must come to steps_end, which passes `status` on. */
ll_status steps_begin(Steps *steps, ll_group *group, Call call, ll_error *error);
ll_status steps_end(Steps *steps, ll_status status);

/* Posts the outgoing slot and waits for everyone's. The first step also checks that the ranks agree. */
ll_status step_take(Steps *steps);

static inline Slot *outgoing_slot(const ll_group *group) { return slot_of(group, group->rank, group->step + 1); }
static inline const Slot *incoming_slot(const ll_group *group, int peer) { return slot_of(group, peer, group->step); }

/* Where data from `sender` to `receiver` lies in the call's step `index`, if slots are cut into a piece a peer,
 * `stride` bytes apart; with a stride of 0, all receivers share one piece. */
unsigned char *step_piece(const Steps *steps, uint64_t index, int sender, int receiver, size_t stride);

static inline unsigned char *outgoing_piece(const Steps *steps, int receiver, size_t stride) {
    return step_piece(steps, steps->taken, steps->group->rank, receiver, stride);
}
static inline unsigned char *incoming_piece(const Steps *steps, int sender, size_t stride) {
    return step_piece(steps, steps->taken - 1, sender, steps->group->rank, stride);
}
static inline size_t piece_stride(const ll_group *group) {
    return group->payload_bytes / group->size / LINE_BYTES * LINE_BYTES;
}

/* The longest part between any two ranks. Only right after the first step of a call in parts. */
size_t longest_part(const ll_group *group);

/* A call of one step and no data. */
ll_status step_meet(ll_group *group, CallKind kind, ll_error *error);
