/* Chooses what to evict.
 *
 * Values used once and values used again wait in two queues, each in order of last use. A reused value may grow
 * `weight` times as old before it goes. The weight starts at 1, which is plain LRU, and moves towards whichever queue's
 * recent victims are asked for again more often. */
#pragma once

#include "store/engine/index/entry.h"

/* What is remembered of a victim. */
typedef struct {
    uint32_t hash;
    uint32_t ordinal : 31, reused : 1; /* which eviction from which queue */
} Ghost;

typedef struct {
    Link queues[2]; /* by `reused`; oldest first */
    uint32_t evictions[2];
    uint64_t clock;
    size_t count;
    double weight;
    Ghost *ghosts;
    size_t ghost_count;
} Policy;

void policy_init(Policy *policy);
void policy_destroy(Policy *policy);

static inline void policy_add(Policy *policy, Entry *entry) {
    entry->used_at = ++policy->clock;
    list_append(&policy->queues[entry->reused], &entry->queue);
    policy->count++;
}

static inline void policy_remove(Policy *policy, Entry *entry) {
    list_remove(&entry->queue);
    policy->count--;
}

/* Null if both queues are empty. */
Entry *policy_victim(const Policy *policy);
void policy_note_eviction(Policy *policy, const Entry *victim);
/* Was a key with this hash evicted lately? Call it when the key is wanted again: the weight learns from it. */
bool policy_recall(Policy *policy, uint32_t hash);
