/* Scalar code that bounds every element of a tile of integers or addresses, whether or not it has a form. */
#pragma once

#include "compiler/analysis/facts.h"

/* Had its arithmetic been done in 64 bits, every element would be `low` plus 0 to `span`. Spans stay far enough below
 * 2^64 that their sums cannot wrap. A widening cast holds only if its operand did not wrap, so the range of a tile of
 * addresses is that of the true ones. */
typedef struct {
    Value holds; /* at run time */
    Value low;   /* an i64 */
    Value span;  /* a u64 */
} Range;

typedef struct Ranges {
    const Function *tiles;
    Function *out;
    Facts *tile_facts;
    /* The range of a scalar, or of a tile that arithmetic does not bound. Without `must`, it is asked first about every
     * value, and gives zeros to let arithmetic go on. */
    Range (*measure)(struct Ranges *ranges, Value value, bool must);
    void *asker;
    Range *known; /* by value */
} Ranges;

Range range_of(Ranges *ranges, Value value);
/* From the least and the greatest element, which are scalars of one type. */
Range range_between(Function *out, Value least, Value greatest);
/* One that never holds. */
Range no_range(Function *out);
/* The bytes that a tile of addresses may touch, as i64s: all there are, if its range does not hold. */
typedef struct {
    Value holds, start, end;
} Span;

Span span_of(Ranges *ranges, Value addresses);
/* Whether the bytes of two ranges of addresses, whose elements have these sizes, are known to be apart. */
Value ranges_apart(Function *out, Range first, int first_size, Range second, int second_size);
