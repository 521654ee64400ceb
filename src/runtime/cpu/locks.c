#include "runtime/cpu/locks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "lowland/source.h"

enum { WORDS_A_LOCK = 16 };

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

void locks_free_those_of(const void *scratch) {
    for (int lock = 0; lock < 1 << LL_LOCK_BITS; lock++)
        if (*locks[lock] == ll_lock_owner(scratch)) *locks[lock] = 0;
}
