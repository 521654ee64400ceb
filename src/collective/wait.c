#include "collective/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "collective/yielding.h"

/* Waking from sleep takes tens of microseconds, so a wait first spins, then offers its core without sleeping. */
enum { SPINS_PER_LOOK = 16, SPIN_NS = 20000, YIELD_NS = 1000000, CROWDED_YIELD_NS = 100000 };
enum { NS_PER_MS = 1000000, LONGEST_NAP_NS = 1000000000, LONG_CALL_NS = 200000000 };

void bell_ring(Bell *bell) {
    if (!bell->sleepers) return;
    bell->rings++;
    syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static bool is_over(ll_group *group, const Wait *wait) { return wait->ready(group, wait->subject); }

bool wait_nap(ll_group *group, const Wait *wait) {
    Bell *bell = wait->bell;
    /* Either the ringer sees this sleeper, or the look below sees what the ringer stored. */
    bell->sleepers++;
    uint32_t rings = bell->rings;
    bool over = is_over(group, wait);
    struct timespec nap = {.tv_nsec = (long)NAP_MS * NS_PER_MS};
    if (!over && !group->shared->failure_author) syscall(SYS_futex, &bell->rings, FUTEX_WAIT, rings, &nap, NULL, 0);
    bell->sleepers--;
    return over || is_over(group, wait);
}

ll_status wait_check_hope(ll_group *group, const Wait *wait, ll_error *error) {
    RankSet dead = 0, left = 0;
    for (int rank = 0; group->shared && rank < group->size; rank++) {
        Presence presence = wait->needed & rank_bit(rank) ? group_presence(group, rank) : RANK_PRESENT;
        if (presence == RANK_DEAD) dead |= rank_bit(rank);
        if (presence == RANK_LEFT) left |= rank_bit(rank);
    }
    if (!dead && !left && group_usable(group, NULL) == LL_OK) return LL_OK;
    if (is_over(group, wait)) return LL_OK; /* a rank may do its part just before it ends */
    LL_TRY(group_usable(group, error));
    return group_fail(group, error, LL_PEER_LOST, "%s %s while rank %d waited in %s",
                      name_ranks(group, dead ? dead : left).text, dead ? "died" : "left the group",
                      group->labels[group->rank], wait->activity);
}

static ll_status check_interruption(ll_group *group, const char *activity, ll_error *error) {
    if (!group->interrupted || !group->interrupted(group->context)) return LL_OK;
    group_fail(group, NULL, LL_PEER_LOST, "rank %d was interrupted in %s", group->labels[group->rank], activity);
    return ll_fail(error, LL_INTERRUPTED, "interrupted in %s", activity);
}

ll_status wait_check_long_call(ll_group *group, const char *activity, uint64_t *asked_ns, ll_error *error) {
    uint64_t now_ns = monotonic_ns();
    if (!*asked_ns) *asked_ns = now_ns;
    if (now_ns - *asked_ns < LONG_CALL_NS) return LL_OK;
    *asked_ns = now_ns;
    return check_interruption(group, activity, error);
}

ll_status wait_check_patience(ll_group *group, const Wait *wait, Patience *patience, ll_error *error) {
    int self = group->labels[group->rank];
    LL_TRY(check_interruption(group, wait->activity, error));
    LL_TRY(wait_check_hope(group, wait, error));
    /* Time for which this process was itself stopped is not held against the others. */
    uint64_t now_ns = monotonic_ns();
    patience->waited_ns += smaller(now_ns - patience->looked_ns, LONGEST_NAP_NS);
    patience->looked_ns = now_ns;
    uint64_t timeout_ms = group->timeout_ms;
    RankSet awaited = patience->waited_ns / NS_PER_MS >= timeout_ms ? wait->awaited(group, wait->subject) : 0;
    if (!awaited) return LL_OK;
    return group_fail(group, error, LL_TIMED_OUT, "rank %d timed out after %g s in %s, waiting for %s", self,
                      (double)timeout_ms / 1000, wait->activity, name_ranks(group, awaited).text);
}

ll_status wait_until(ll_group *group, const Wait *wait, ll_error *error) {
    static _Thread_local YieldAccount account;
    if (is_over(group, wait)) return LL_OK;
    uint64_t start_ns = monotonic_ns(), now_ns = start_ns;
    for (; !group->crowded && !wait->shares_core && now_ns - start_ns < SPIN_NS; now_ns = monotonic_ns()) {
        for (int spin = 0; spin < SPINS_PER_LOOK; spin++) {
            cpu_relax();
            if (is_over(group, wait)) return LL_OK;
        }
    }
    uint64_t yield_ns = group->crowded ? CROWDED_YIELD_NS : YIELD_NS;
    for (bool pays = yielding_pays(&account, now_ns, group->crowded); pays && now_ns - start_ns < yield_ns;) {
        uint64_t before_ns = now_ns;
        sched_yield();
        now_ns = monotonic_ns();
        yielding_record(&account, before_ns, now_ns);
        if (is_over(group, wait)) return LL_OK;
    }
    Patience patience = {.looked_ns = start_ns};
    while (!wait_nap(group, wait)) LL_TRY(wait_check_patience(group, wait, &patience, error));
    account.waited_ns = monotonic_ns();
    return LL_OK;
}
