/* Helpers for generated C; emit/printer.h has the rules of this file. */

#define SELDOM(x) __builtin_expect(x, 0)

#ifdef __clang__
#define SHUFFLE(I, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(I, x, y, ...) __builtin_shuffle(x, y, (I){__VA_ARGS__})
#endif

/* Moves the first lanes in pieces of halving size, where there is no masked move or it is slow. */
#define MOVE_PIECE(n) (n < bytes && count & n / size ? __builtin_memcpy(to, from, n), to += n, from += n : 0)

INLINE void move_first(char *to, char *from, i64 count, int size, int bytes) {
    if (count >= bytes / size) return (void)__builtin_memcpy(to, from, bytes);
    MOVE_PIECE(16), MOVE_PIECE(8), MOVE_PIECE(4), MOVE_PIECE(2), MOVE_PIECE(1);
}

/* lowland/source.h has the contracts of the next two, and of the locks, with the run time. */

#define PRINT(...) print_line(1, __VA_ARGS__)
int dprintf(int, const char *, ...), (*print_line)(int, const char *, ...) = dprintf;

#define POLL()                                                                                                         \
    for (u32 site; when_polling && !held && (site = when_polling());) return site
u32 (*when_polling)(void);

int sched_yield(void);

INLINE int take_lock(u32 *lock, u32 owner) {
    return __atomic_compare_exchange_n(lock, &(u32){0}, owner, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static __attribute__((noinline, cold)) void wait_for_lock(u32 *lock, u32 owner) {
    for (u32 spins = 1; __atomic_load_n(lock, __ATOMIC_RELAXED) || !take_lock(lock, owner); spins++) {
        if (spins % 4096 == 0) sched_yield();
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

INLINE u32 *release_lock(u32 *held) {
    if (held) __atomic_store_n(held, 0, __ATOMIC_RELEASE);
    return 0;
}

INLINE u32 *hold_lock(u32 *held, u32 *locks, int lock_bits, u64 page, void *scratch) {
    u32 *lock = locks + 16 * (page * 0x9e3779b97f4a7c15 >> (64 - lock_bits));
    if (lock == held) return lock;
    release_lock(held);
    u32 owner = (u64)scratch >> 11 | 1;
    if (SELDOM(!take_lock(lock, owner))) wait_for_lock(lock, owner);
    return lock;
}
