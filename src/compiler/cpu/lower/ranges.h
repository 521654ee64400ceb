/* Scalar code that tells, at run time, what holds for every element of an index tile. */
#pragma once

#include "compiler/cpu/lower/lowering.h"

/* Every element is `low` plus 0 to `span`, wrapping as its type does. `low` has that type; `span` is a u64. */
typedef struct {
    Value low, span;
} Range;

typedef struct {
    Lowering *lowering;
    Function *out;
    Range *ranges; /* by value */
    Value trusted; /* false at run time if a range may be wrong, or a requirement is not met */
} Bounds;

Bounds start_bounds(Lowering *lowering);
Range range_of(Bounds *bounds, Value value);
/* Whether the bytes of two ranges of addresses, whose elements have these sizes, are apart. */
Value ranges_apart(Bounds *bounds, Range first, int first_size, Range second, int second_size);

/* A tile of addresses as its first one and a fixed step along each axis. */
typedef struct {
    Value holds; /* at run time: it is such a tile, contiguous along the inner axis, and all of the mask is true */
    Value first, strides[IR_MAX_RANK]; /* i64, in bytes */
} Block;

/* False if no test can tell. `mask` may be 0. */
bool find_block(Lowering *lowering, Value addresses, int inner_axis, Value mask, Block *block);
