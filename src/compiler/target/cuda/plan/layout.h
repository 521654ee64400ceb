/* How a tile is spread over the threads of a block. Each thread has some slots along each axis. Every bit of an
 * element's index comes either from a bit of the thread's number or from the slot's number. Threads that differ only in
 * unused bits hold the same elements, and a slot whose index is past the end of the axis is padding. */
#pragma once

#include "compiler/ir/ir.h"

enum { WARP_BITS = 5, WARP_SIZE = 1 << WARP_BITS, MAX_THREADS = 1024, VECTOR_BYTES = 16 };
enum { MAX_INDEX_BITS = 20, FROM_SLOT = -1 };

/* Equal layouts have equal bytes. */
typedef struct {
    int32_t extent, slots;
    int32_t bit_count;              /* up to the highest bit that comes from the thread; the slot gives the rest */
    int16_t source[MAX_INDEX_BITS]; /* a bit of the thread's number, or FROM_SLOT */
} AxisLayout;

typedef struct {
    int rank;
    AxisLayout axes[IR_MAX_RANK];
} Layout;

/* An axis that every thread holds whole. */
AxisLayout axis_whole(int32_t extent);
/* Takes the index's bit `position` from the thread's bit `thread_bit`. Positions must rise from call to call. */
void axis_spread(AxisLayout *axis, int position, int thread_bit);
bool axis_equal(const AxisLayout *left, const AxisLayout *right);
uint32_t axis_thread_mask(const AxisLayout *axis);
int32_t axis_padded_extent(const AxisLayout *axis);
bool axis_padded(const AxisLayout *axis);
/* How many neighbouring elements sit in neighbouring slots: a power of two that divides the slots. */
int axis_run(const AxisLayout *axis);
/* How many neighbouring elements a warp holds. */
int32_t axis_warp_run(const AxisLayout *axis);

int64_t layout_slots(const Layout *layout);
uint32_t layout_thread_mask(const Layout *layout);
Layout layout_without_axis(const Layout *layout, int axis);

/* Runs of up to `run` elements along `inner` go to neighbouring threads, so that a warp's accesses coalesce. */
Layout layout_blocked(const Type *type, int threads, int inner, int run);

/* Each thread gets one run along `axis`, as long as can be, and the axis gets the thread's lowest bits or its highest.
 * The lengths must be powers of two. */
Layout layout_in_runs(const Type *type, int threads, int axis, bool lowest);
/* Whether its bits come from slots, then neighbouring lanes, then warps in order, and then from slots again. */
bool axis_is_nested(const AxisLayout *axis);

const char *layout_text(Arena *arena, const Layout *layout);
