/* Scalar code that tells, at run time, what holds for every element of an index tile. */
#pragma once

#include "compiler/cpu/lowering.h"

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

/* These give false if no test can tell. */
/* That the tile is its first element plus a fixed step along each axis. */
bool require_affine(Bounds *bounds, Value value);
bool require_true(Bounds *bounds, Value mask);
