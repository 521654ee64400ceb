#include "runtime/cpu/spares.h"

#include <sched.h>
#include <stddef.h>

#include "base/clock.h"
#include "runtime/cpu/pool.h"

enum { PATIENCE_NS = 1000000, MOST_SPARES = 1024 };

static _Thread_local struct {
    Spares *spares;
    uint64_t progress, since_ns; /* what it last saw, and when that was new */
} own;

Spares *spares_serve(Spares *spares) {
    Spares *before = own.spares;
    own.spares = spares;
    own.since_ns = 0;
    return before;
}

static void *run_spare(void *context) {
    Spares *spares = context;
    spares_serve(spares);
    spares->run_one(spares->context);
    spares->running--;
    return NULL;
}

uint32_t spares_when_polling(void) {
    sched_yield();
    Spares *spares = own.spares;
    uint32_t reason = run_reason_to_stop();
    if (reason || !spares) return reason;
    uint64_t now_ns = monotonic_ns(), progress = spares->progress;
    if (!own.since_ns || progress != own.progress) own.progress = progress, own.since_ns = now_ns;
    if (now_ns - own.since_ns >= PATIENCE_NS && spares->has_more(spares->context)) {
        own.since_ns = now_ns;
        if (spares->running++ >= MOST_SPARES || !start_quiet_thread(run_spare, spares, 0)) spares->running--;
    }
    return 0;
}

void spares_await(const Spares *spares, Run *run) {
    while (spares->running) sched_yield(), run_attend(run);
}
