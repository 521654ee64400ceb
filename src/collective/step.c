#include "collective/step.h"

#include <sched.h>

#include "collective/wait.h"

ll_status steps_begin(Steps *steps, ll_group *group, Call call, ll_error *error) {
    LL_TRY(group_usable(group, error));
    if (atomic_exchange_explicit(&group->in_collective, true, memory_order_acquire))
        return ll_fail(error, LL_INVALID, "%s began while another collective of this rank was running",
                       call_name(call.kind));
    *steps = (Steps){.group = group, .kind = call.kind, .error = error};
    outgoing_slot(group)->call = call;
    return LL_OK;
}

ll_status steps_end(Steps *steps, ll_status status) {
    atomic_store_explicit(&steps->group->in_collective, false, memory_order_release);
    return status;
}

static bool has_posted(const ll_group *group, int rank) { return incoming_slot(group, rank)->step >= group->step; }

static bool all_posted(ll_group *group, void *first_unseen) {
    int *rank = first_unseen;
    while (*rank < group->size && has_posted(group, *rank)) ++*rank;
    return *rank == group->size;
}

static RankSet late_ranks(ll_group *group, void *first_unseen) {
    RankSet late = 0;
    for (int rank = *(int *)first_unseen; rank < group->size; rank++)
        if (!has_posted(group, rank)) late |= rank_bit(rank);
    return late;
}

static bool shares_core(const ll_group *group, int core) {
    for (int rank = 0; rank < group->size; rank++) {
        const Slot *last = slot_of(group, rank, group->step - 1);
        if (rank != group->rank && atomic_load_explicit(&last->core, memory_order_relaxed) == core) return true;
    }
    return false;
}

ll_status step_take(Steps *steps) {
    ll_group *group = steps->group;
    if (steps->taken) LL_TRY(wait_check_long_call(group, call_name(steps->kind), &steps->asked_ns, steps->error));
    Slot *slot = outgoing_slot(group);
    int core = sched_getcpu();
    atomic_store_explicit(&slot->core, core, memory_order_relaxed);
    slot->step = ++group->step;
    int first_unseen = 0;
    Bell *bell = &group->shared->step_bell;
    if (all_posted(group, &first_unseen)) {
        bell_ring(bell); /* the last rank to post always comes here */
    } else {
        Wait wait = {all_posted, late_ranks, &first_unseen, all_ranks(group), bell, call_name(steps->kind)};
        wait.shares_core = shares_core(group, core);
        LL_TRY(wait_until(group, &wait, steps->error));
    }
    return steps->taken++ ? LL_OK : check_agreement(group, steps->error);
}

unsigned char *step_piece(const Steps *steps, uint64_t index, int sender, int receiver, size_t stride) {
    const ll_group *group = steps->group;
    uint64_t step = group->step + 1 - steps->taken + index;
    /* Writing a cache line that another core has read costs as much as fetching it. So two ranks swap pieces each time
     * round, and each writes where it last read. */
    bool swapped = index / 2 % 2 && !steps->writes_back && (stride || group->size == 2);
    return slot_of(group, swapped ? receiver : sender, step)->payload + (swapped ? sender : receiver) * stride;
}

size_t longest_part(const ll_group *group) {
    size_t longest = 0;
    for (int sender = 0; sender < group->size; sender++) {
        const PartCounts *counts = incoming_slot(group, sender)->counts;
        for (int receiver = 0; receiver < group->size; receiver++)
            if (counts[receiver].sends > longest) longest = counts[receiver].sends;
    }
    return longest;
}

ll_status step_meet(ll_group *group, CallKind kind, ll_error *error) {
    Steps steps;
    LL_TRY(steps_begin(&steps, group, (Call){.kind = kind}, error));
    return steps_end(&steps, step_take(&steps));
}

ll_status ll_barrier(ll_group *group, ll_error *error) { return step_meet(group, CALL_BARRIER, error); }
