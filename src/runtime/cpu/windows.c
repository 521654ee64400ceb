#include "runtime/cpu/windows.h"

#include <stdlib.h>

#include "lowland/dtype.h"
#include "runtime/cpu/locks.h"
#include "runtime/cpu/scratch.h"

/* A window is opened once so many times its size has been added under locks, so filling and closing it costs less than
 * what was spent without it. */
enum { PATIENCE = 4, MAX_WINDOW_BYTES = 1 << 22 };

/* Elements that were never added to may be another's, or have no memory. A float's is -0, which no sum of others is. */
#define UNTOUCHED(bits, is_float) ((uint##bits##_t)(is_float) << ((bits)-1))
#define DEFINE_ADDING(name, Number, bits, is_float)                                                                    \
    static void name(char *target, const char *sums, size_t bytes) {                                                   \
        for (size_t at = 0; at < bytes; at += sizeof(Number)) {                                                        \
            uint##bits##_t pattern;                                                                                    \
            Number sum, old;                                                                                           \
            __builtin_memcpy(&pattern, sums + at, sizeof pattern);                                                     \
            if (pattern == UNTOUCHED(bits, is_float)) continue;                                                        \
            __builtin_memcpy(&sum, sums + at, sizeof sum);                                                             \
            __builtin_memcpy(&old, target + at, sizeof old);                                                           \
            __builtin_memcpy(target + at, &(Number){old + sum}, sizeof sum);                                           \
        }                                                                                                              \
    }
DEFINE_ADDING(add_f32, float, 32, true)
DEFINE_ADDING(add_f64, double, 64, true)
DEFINE_ADDING(add_u32, uint32_t, 32, false)
DEFINE_ADDING(add_u64, uint64_t, 64, false)

static void discard(ll_sum_window *window) {
    free(window->memory);
    window->memory = NULL;
    window->start = window->end = 0;
}

static void close_window(ll_sum_window *window) {
    int64_t size = window->memory ? (int64_t)ll_dtype_size((ll_dtype)window->dtype) : 0;
    void (*add)(char *, const char *, size_t) = window->dtype == LL_F32   ? add_f32
                                                : window->dtype == LL_F64 ? add_f64
                                                : size == 4               ? add_u32
                                                                          : add_u64;
    for (int64_t at = window->start, end; at < window->end; at = end) {
        end = (at / LL_LOCKED_BYTES + 1) * LL_LOCKED_BYTES;
        if (end > window->end) end = window->end;
        _Atomic uint32_t *lock = locks_take((uint64_t)at, thread_scratch(0));
        add((char *)at, (char *)(at + window->shift), (size_t)(end - at)); // NOLINT(performance-no-int-to-ptr)
        *lock = 0;
    }
    discard(window);
}

static void open_window(ll_sum_window *window) {
    /* A copy that lies as far into a cache line as the original splits no more of its vectors. */
    int64_t start = window->seen_start & -64, end = (window->seen_end + 63) & -64;
    uint64_t *words = window->memory = aligned_alloc(64, (size_t)(end - start));
    if (!words) return;
    uint64_t untouched =
        window->dtype == LL_F32 ? UINT64_C(0x8000000080000000) : UNTOUCHED(64, window->dtype == LL_F64);
    for (int64_t word = 0; word < (end - start) / 8; word++) words[word] = untouched;
    window->start = start;
    window->end = end;
    window->shift = (int64_t)words - start;
}

static void notify(void *const *addresses) {
    ll_sum_window *window = addresses[0];
    int64_t start = window->missed_start, end = window->missed_end;
    if (!window->weight) {
        close_window(window);
        window->spent = 0;
        return;
    }
    if (start <= 0 || end > INT64_MAX / 2 || end - start > MAX_WINDOW_BYTES ||
        start % (int64_t)ll_dtype_size((ll_dtype)window->dtype))
        return;
    int64_t seen_start = window->seen_start < start ? window->seen_start : start;
    int64_t seen_end = window->seen_end > end ? window->seen_end : end;
    bool is_near = seen_end - seen_start <= MAX_WINDOW_BYTES && window->seen_start;
    window->seen_start = is_near ? seen_start : start;
    window->seen_end = is_near ? seen_end : end;
    window->spent = (is_near ? window->spent : 0) + window->weight;
    if (window->spent < PATIENCE * (window->seen_end - window->seen_start)) return;
    close_window(window);
    open_window(window);
    window->spent = 0;
}

void windows_start(void *scratch, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) ((ll_sum_window *)scratch)[index].notify = notify;
}

uint32_t windows_close(const uint64_t *arguments, const int32_t grid[3], int64_t first, int64_t end, void *scratch) {
    (void)arguments, (void)grid;
    for (; first < end; first++) close_window((ll_sum_window *)scratch + first);
    return 0;
}

void windows_discard(void *scratch, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) discard((ll_sum_window *)scratch + index);
}
