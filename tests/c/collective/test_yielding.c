/* The choice between yielding and sleeping, on a simulated clock. */
#include "collective/yielding.h"
#include "ranks.h"

enum { US = 1000, SLICE_NS = 4000 * US, WAITS = 100000 };

typedef struct {
    YieldAccount account;
    uint64_t now_ns, lost_ns, yields;
} Thread;

/* Works for `work_ns`, then waits once. */
static void work_and_wait(Thread *thread, bool crowded, uint64_t work_ns, uint64_t yield_ns) {
    thread->now_ns += work_ns;
    if (!yielding_pays(&thread->account, thread->now_ns, crowded)) return;
    yielding_record(&thread->account, thread->now_ns, thread->now_ns + yield_ns);
    thread->now_ns += yield_ns;
    thread->lost_ns += yield_ns >= SLICE_NS ? yield_ns : 0;
    thread->yields++;
}

static void check_busy_then_idle(bool crowded, int cheap_for_each_costly) {
    Thread thread = {.now_ns = 1};
    for (int wait = 0; wait < 5 * WAITS; wait++)
        work_and_wait(&thread, crowded, 20 * US, thread.yields % (cheap_for_each_costly + 1) ? US : SLICE_NS);
    CHECK(thread.lost_ns < thread.now_ns / 100);

    for (int wait = 0; wait < 2 * WAITS; wait++) work_and_wait(&thread, crowded, 20 * US, US);
    thread.yields = 0;
    for (int wait = 0; wait < WAITS; wait++) work_and_wait(&thread, crowded, 20 * US, US);
    CHECK(thread.yields == WAITS);
}

static void check_rare_delays_change_nothing(void) {
    Thread thread = {.now_ns = 1};
    for (int wait = 0; wait < WAITS; wait++) work_and_wait(&thread, false, 20 * US, wait % 1000 ? US : SLICE_NS);
    CHECK(thread.yields == WAITS);
}

static void check_ranks_that_work_are_not_taken_for_strangers(void) {
    Thread thread = {.now_ns = 1};
    for (int round = 0; round < 100; round++) {
        work_and_wait(&thread, true, 5 * SLICE_NS, SLICE_NS);
        for (int wait = 0; wait < 10; wait++) work_and_wait(&thread, true, 20 * US, US);
        work_and_wait(&thread, true, 20 * US, 4 * SLICE_NS); /* the first to go on keeps the core */
    }
    CHECK(thread.yields == 100 * 11);
}

int main(void) {
    for (int crowded = 0; crowded < 2; crowded++) {
        check_busy_then_idle(crowded, 0);
        check_busy_then_idle(crowded, 10);
    }
    check_rare_delays_change_nothing();
    check_ranks_that_work_are_not_taken_for_strangers();
    return 0;
}
