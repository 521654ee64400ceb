#include "store/engine/index/policy.h"

#include <math.h>
#include <stdlib.h>

enum { GHOSTS_PER_ENTRY = 3, MAX_WEIGHT = 8, ORDINAL_MASK = INT32_MAX };
/* A victim counts as recent for this share of a pool's worth of evictions, and such a share of votes for one side
 * changes the weight by a factor of e squared. */
static const double RECENT_SHARE = 0.25;

void policy_init(Policy *policy) {
    *policy = (Policy){.weight = 1};
    list_init(&policy->queues[0]);
    list_init(&policy->queues[1]);
}

void policy_destroy(Policy *policy) { free(policy->ghosts); }

static Entry *oldest(const Link *queue) { return list_empty(queue) ? NULL : LIST_MEMBER(queue->next, Entry, queue); }

Entry *policy_victim(const Policy *policy) {
    Entry *once = oldest(&policy->queues[0]), *again = oldest(&policy->queues[1]);
    if (!once || !again) return once ? once : again;
    double once_age = (double)(policy->clock - once->used_at), again_age = (double)(policy->clock - again->used_at);
    return again_age > policy->weight * once_age ? again : once;
}

static Ghost *ghost_of(const Policy *policy, uint32_t hash) {
    return &policy->ghosts[(uint64_t)hash * policy->ghost_count >> 32];
}

void policy_note_eviction(Policy *policy, const Entry *victim) {
    size_t wanted = GHOSTS_PER_ENTRY * (policy->count + 1);
    Ghost *ghosts = wanted > policy->ghost_count / 2 * 3 ? calloc(wanted, sizeof *ghosts) : NULL;
    if (ghosts) {
        free(policy->ghosts);
        policy->ghosts = ghosts;
        policy->ghost_count = wanted;
    }
    uint32_t ordinal = ++policy->evictions[victim->reused] & ORDINAL_MASK;
    if (policy->ghosts) *ghost_of(policy, victim->hash) = (Ghost){victim->hash, ordinal, victim->reused};
}

bool policy_recall(Policy *policy, uint32_t hash) {
    Ghost *ghost = policy->ghosts ? ghost_of(policy, hash) : NULL;
    if (!ghost || ghost->hash != hash) return false;
    double window = RECENT_SHARE * (double)policy->ghost_count / GHOSTS_PER_ENTRY;
    if (((policy->evictions[ghost->reused] - ghost->ordinal) & ORDINAL_MASK) < window) {
        double step = 1 + 2 / window;
        policy->weight = fmin(fmax(ghost->reused ? policy->weight * step : policy->weight / step, 1), MAX_WEIGHT);
    }
    *ghost = (Ghost){0};
    return true;
}
