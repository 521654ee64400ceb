#include "runtime/cpu/locks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "lowland/source.h"

enum { WORDS_A_LOCK = 16, SPINS_BEFORE_YIELDING = 1 << 14 };

static alignas(64) _Atomic uint32_t locks[1 << LL_LOCK_BITS][WORDS_A_LOCK];

/* The threads that held them are not in a forked child. */
static void free_all(void) {
    for (int lock = 0; lock < 1 << LL_LOCK_BITS; lock++) atomic_init(locks[lock], 0);
}

static void watch_for_forks(void) { pthread_atfork(NULL, NULL, free_all); }

void locks_share(void *library) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void **table = dlsym(library, "atomic_locks");
    if (!table) return;
    pthread_once(&once, watch_for_forks);
    *table = (void *)locks;
}

_Atomic uint32_t *locks_take(uint64_t address, const void *scratch) {
    _Atomic uint32_t *lock = locks[address / LL_LOCKED_BYTES * UINT64_C(0x9e3779b97f4a7c15) >> (64 - LL_LOCK_BITS)];
    for (uint32_t spins = 1; *lock || !atomic_compare_exchange_strong(lock, &(uint32_t){0}, ll_lock_owner(scratch));
         spins++)
        if (spins % SPINS_BEFORE_YIELDING == 0) sched_yield();
    return lock;
}

void locks_free_those_of(const void *scratch) {
    for (int lock = 0; lock < 1 << LL_LOCK_BITS; lock++)
        if (*locks[lock] == ll_lock_owner(scratch)) *locks[lock] = 0;
}
