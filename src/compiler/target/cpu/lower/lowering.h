/* Lowers tile IR to loop nests over scalars. Shared by the files that do it. */
#pragma once

#include "compiler/analysis/elements.h"
#include "compiler/analysis/ranges.h"
#include "compiler/target/cpu/machine.h"
#include "compiler/target/cpu/plan/plan.h"

/* A tile in the program's scratch memory. */
typedef struct Buffer {
    const Type *type;
    int inner_axis;
    int32_t strides[IR_MAX_RANK]; /* in elements */
    size_t offset, bytes;
    Value live_from, live_until;
    struct Buffer *next; /* by offset */
} Buffer;

typedef struct {
    Elements elements; /* first, so that its callback finds the rest */
    const Function *tiles;
    Function *out;
    const TilePlan *plans;
    Facts facts; /* of `out` */
    Ranges ranges;
    bool plain, uses_locks;
    ll_target target;
    Value position;            /* the instruction being lowered */
    Value *scalars;            /* by value: the lowered form of a scalar */
    const Buffer **buffers;    /* by value */
    const Buffer ***results;   /* by fold or scan */
    struct Panel **panels;     /* by dot */
    struct Unturned *unturned; /* a tile that the next store is to transpose */
    Value limit;               /* where axes of `limited_length` end; 0 for none */
    int32_t limited_length;
    Value first_sum; /* the first atomic that may add in a window; 0 if none may */
    const Buffer *windows;
    Buffer *allocated;
    size_t scratch_bytes;
} Lowering;

/* buffers.c */
const Buffer *new_buffer(Lowering *lowering, const Type *type, int inner_axis, Value live_from, Value live_until);
/* One that lasts for the instruction being lowered. */
const Buffer *temporary_buffer(Lowering *lowering, const Type *type, int inner_axis);
Value buffer_address(Lowering *lowering, const Buffer *buffer, const Value *index);
Value buffer_read(Lowering *lowering, const Buffer *buffer, const Value *index);
void buffer_write(Lowering *lowering, const Buffer *buffer, const Value *index, Value element);

/* nests.c */
typedef enum { IN_ORDER, VECTORISED, VECTORISED_BRIEFLY /* in little code, since it seldom runs */ } LoopKind;

typedef struct {
    Value index[IR_MAX_RANK];
    int depth;
} Nest;

Index first_index(Lowering *lowering);
const Type *with_unit_axis(const Function *function, const Type *type, int axis);

/* The i32 at which loops along an axis of this length end. */
Value axis_end(Lowering *lowering, int32_t length);
/* Opens a loop for every axis but `skipped` (-1 for none), whose index is left at 0. */
Nest open_outer_loops(Lowering *lowering, const Type *type, int skipped);
void open_inner_loop(Lowering *lowering, Nest *nest, const Type *type, int axis, LoopKind kind);
Nest open_nest(Lowering *lowering, const Type *type, int inner_axis, LoopKind kind);
/* Closes loops until `depth` are left. */
void close_loops(Lowering *lowering, Nest *nest, int depth);
static inline int inner_axis_of(const Lowering *lowering, Value value) {
    return loop_axis(lowering->tiles, lowering->plans, value);
}
/* A scalar loop over a tile carries the name of the operation that it serves, for `lowland explain`. */
static inline const char *loop_purpose(const Lowering *lowering) {
    return op_info[ir_inst(lowering->tiles, lowering->position)->op].text;
}
/* Stores every element of `value`, cast to the buffer's type. */
void fill_buffer(Lowering *lowering, const Buffer *buffer, Value value);
void fill_buffer_with(Lowering *lowering, const Buffer *buffer, Value scalar);

/* blocks.c */
/* A tile of addresses as its first one and a fixed step along each axis. */
typedef struct {
    Value holds; /* at run time: it is such a tile, contiguous along the inner axis, and all of the mask is true */
    Value first, strides[IR_MAX_RANK]; /* i64, in bytes */
} Block;

/* False if no test can tell. `mask` may be 0. */
bool find_block(Lowering *lowering, Value addresses, int inner_axis, Value mask, Block *block);
Range measure_tile(Ranges *ranges, Value value, bool must);

/* lower.c */
void lower_range(Lowering *lowering, Value first, Value end);
/* Memory for the value being lowered. */
const Buffer *result_buffer(Lowering *lowering, int inner_axis);

/* Each of these lowers the instruction at `position`. */
void lower_stores(Lowering *lowering);
void lower_atomic(Lowering *lowering);
void lower_reduce(Lowering *lowering);
void lower_fold_or_scan(Lowering *lowering);
void lower_dot(Lowering *lowering);
void lower_sort(Lowering *lowering);
void lower_histogram(Lowering *lowering);
void lower_host_call(Lowering *lowering);
void lower_transposed(Lowering *lowering);
/* A test of the loads that the loops at `position` carry out, against the stores or the atomic that they do. */
Value loads_may_overlap(Lowering *lowering, const Value *writes, int count);
/* At a store. If true, an `else` is open in which it is still to be done. */
bool try_storing_turned(Lowering *lowering, bool alone);

/* atomics.c. The first comes before any other buffer, and gives their count. The second comes before each instruction.
 */
uint32_t plan_windows(Lowering *lowering);
void close_windows_in_the_way(Lowering *lowering);

/* panels.c. The first comes before any buffer but the windows, and gives the bytes of scratch that a launch must zero.
 * The others come before the `for` at `position`, and after the `end` there. */
size_t plan_panels(Lowering *lowering);
void start_panels(Lowering *lowering);
void finish_panels(Lowering *lowering);
