#include "runtime/cpu/waiting.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/supervisor.h"

uint32_t wait_for_change(Signal *signal, uint32_t old, uint64_t spin_ns, Run *run) {
    static const struct timespec nap = {0, 1000000L * ASKING_PERIOD_MS};
    uint64_t deadline_ns = monotonic_ns() + spin_ns;
    for (unsigned spins = 0;; spins++) {
        uint32_t value = atomic_load(&signal->value);
        if (value != old) return value;
        cpu_relax();
        if (spins % 16 || monotonic_ns() < deadline_ns) continue;
        signal->sleepers++;
        while (atomic_load(&signal->value) == old) {
            syscall(SYS_futex, &signal->value, FUTEX_WAIT_PRIVATE, old, run ? &nap : NULL);
            if (run) run_attend(run);
        }
        signal->sleepers--;
    }
}

void wake_sleepers(Signal *signal) {
    if (signal->sleepers) syscall(SYS_futex, &signal->value, FUTEX_WAKE_PRIVATE, INT_MAX);
}
