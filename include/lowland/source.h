/* What the compiler makes and the runtime loads: one kernel's generated source. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowland/cpu.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { LL_BACKEND_CPU, LL_BACKEND_CUDA } ll_backend;

typedef struct {
    ll_backend backend;
    ll_isa isa;           /* CPU */
    int cuda_arch;        /* CUDA: the compute capability times ten */
    ll_products products; /* CPU */
    bool has_neon;        /* CPU: the portable code is for 64-bit Arm, as it always is on one */
} ll_target;

enum { LL_CUDA_MAX_TILE_MAPS = 8 };

/* Tells Hopper's copy engine of tiles that lie somewhere past a pointer, as `rows` rows of `panels` times
 * `panel_bytes`. */
typedef struct {
    uint32_t pointer; /* the argument's number */
    uint32_t rows, panels;
    /* The bytes from row to row should be the constant times these arguments, read as int32_t. The kernel checks. */
    int64_t stride_constant;
    uint32_t stride_arguments[2], stride_argument_count;
    uint32_t panel_bytes; /* 32, 64 or 128; 0 means 128 */
} ll_cuda_tile_map;

/* The code does the work of a group of neighbouring programs at once, so along this axis it is launched on a grid of
 * groups. A CPU kernel then takes two more int32_t arguments: the programs along the axis, and those in a group. */
typedef struct {
    int32_t axis;
    int32_t least, most; /* in a group; 0 if programs are not merged. On a GPU they are equal. */
} ll_merging;

enum { LL_MAX_FACTORS = 3, LL_MAX_DIVISORS = 8 };

/* A constant times some arguments, as an int32_t that wraps. For each, the code takes one more argument, after the two
 * of a group: in its low half the m, and in its high half the s, for which |x| * m >> s is |x / divisor|. */
typedef struct {
    uint32_t constant;
    uint8_t arguments[LL_MAX_FACTORS], argument_count;
} ll_divisor;

/* A kernel with more arguments of its own than the last is given no others. */
enum { LL_GROUP_ARGUMENTS = 2, LL_MAX_EXTENDED_ARGUMENTS = 126 };

typedef struct {
    ll_target target;
    const char *name; /* of the entry point */
    const char *text; /* C or CUDA C, with no #include */
    uint32_t argument_count;
    size_t scratch_bytes; /* for each running program, aligned to 64 */
    uint32_t threads;     /* CUDA: in a block */
    size_t shared_bytes;  /* CUDA: dynamic shared memory */
    bool reports;         /* CUDA: it asserts or prints, so a launch waits for it */
    bool can_be_stopped;  /* CUDA: it has a loop that looks at the header's `requests` */
    bool in_order;        /* its programs must run one after the other */
    bool has_lines;       /* CPU: it is built with line tables, and loaded from a file that tools can read */
    bool in_any_order;    /* CPU: none of them can wait for another */
    bool starts_early; /* CUDA: it waits for the stream's earlier work itself, so it may be started before that ends */
    uint32_t tile_map_count;
    ll_cuda_tile_map tile_maps[LL_CUDA_MAX_TILE_MAPS];
    size_t zeroed_bytes; /* CPU: a thread's scratch starts each launch with so many zeros, and lasts through it */
    bool only_reads;     /* it has no store and no atomic */
    ll_merging merging;
    uint32_t divisor_count;
    ll_divisor divisors[LL_MAX_DIVISORS];
    uint32_t window_count; /* CPU: the `ll_sum_window`s that its scratch starts with */
} ll_source;

/* A CPU kernel's entry point. Runs programs `first` to `end - 1`, numbered with axis 0 fastest. Each argument sits in
 * the low bytes of its slot. Returns 0, or the site of an assertion that failed. */
typedef uint32_t ll_cpu_entry(const uint64_t *arguments, const int32_t grid[3], int64_t first, int64_t end,
                              void *scratch);

/* Atomics work under a lock for each 4 KiB of memory, chosen by hash. A CPU kernel that has atomics exports
 * `uint32_t *atomic_locks`. Pointing it at a common table, zeroed and of 64 bytes a lock, makes kernels atomic to each
 * other. A held lock names its owner, so that it can be freed if that thread is stopped. */
enum { LL_LOCKED_BYTES = 4096, LL_LOCK_BITS = 10 };
static inline uint32_t ll_lock_owner(const void *scratch) { return (uint32_t)((uintptr_t)scratch >> 11 | 1); }

/* Atomic sums that nothing waits for are added without locks to a thread's own copy of the addresses from `start` to
 * `end`, which lies `shift` bytes from them. The run time opens such a window and adds it to memory in the end. After a
 * sum outside the window, the kernel fills in the second part and calls `notify` with the window's address. With a
 * weight of 0, that closes the window: the kernel is about to make another access there. */
typedef struct {
    void (*notify)(void *const *addresses);
    int64_t start, end, shift;

    int64_t missed_start, missed_end, dtype;
    int64_t weight; /* what the locks cost, as a count of bytes added */

    int64_t seen_start, seen_end, spent; /* the run time's own */
    void *memory;
} ll_sum_window;

/* A CPU kernel that prints does so through `int (*print_line)(int descriptor, const char *format, ...)`, which it
 * exports, and which starts as dprintf. */

/* A CPU kernel with a loop that polls memory exports `uint32_t (*when_polling)(void)`. If that is set, the loop calls
 * it now and then, and the kernel returns any result but 0. */

/* A CUDA kernel takes one parameter: this, followed by the arguments' slots. One launch may cover only a box of the
 * grid, which starts at `first`. One with tile maps takes a second: for each its CUtensorMap, then for each the stride
 * that it was made with as an int64_t, which is -1 if it could not be made. */
typedef struct {
    int32_t grid[3], first[3];
    uint64_t scratch; /* `scratch_bytes` for each block of the launch */
    uint64_t failure; /* where a failed assertion writes its site */
    /* The address of two uint64_t. A program that has run for long ends the GPU's context if its launch's `number` is
     * at most the first, after writing `kernel` to the second. */
    uint64_t requests, number, kernel;
} ll_cuda_header;

#ifdef __cplusplus
}
#endif
