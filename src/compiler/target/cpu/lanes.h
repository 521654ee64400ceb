/* How each value of a `lanes` loop changes from one step to the next.
 *
 * The loop is cut into runs. Within a run `i < n` has one answer, `i / n` has one quotient and no index wraps, so a
 * mask becomes a loop bound and an address stays a base and a step. Each run starts from exact scalar values, and a run
 * of one step assumes nothing, so the result is exact whatever the indices do. */
#pragma once

#include "compiler/ir/ir.h"

typedef enum {
    SAME,    /* one scalar for the run */
    STEPPED, /* an integer or pointer that grows by a fixed step, wrapping as its type does */
    VARIED,
} LaneKind;

typedef struct {
    LaneKind kind;
    bool step_at_run_time;
    int64_t step;       /* of a pointer: in bytes */
    bool ends_run;      /* it keeps its kind only for a while */
    bool must_not_wrap; /* a user relies on that, and only a test can tell */
    bool as_vector;     /* some user needs all its lanes */
    bool in_scratch;    /* a pointer past whose end a whole vector may be read and written back */
    bool bounded;       /* it is known not to wrap */
    bool steers;        /* an address or a mask depends on it */
    /* Of a loop as a whole: */
    bool has_runs, has_wrap_tests;
    bool is_scalar; /* its atomics may meet at one address */
    int widest;     /* the bytes of the widest element that is needed as a vector */
} Lane;

/* By value. A run shorter than `worthwhile_run` is not worth starting. */
const Lane *classify_lanes(const Function *function, int worthwhile_run);

bool is_contiguous(const Function *function, const Lane *lanes, Value address);
/* For an address that is a non-varied pointer plus 32-bit indices: those indices. Otherwise 0. */
Value gather_indices(const Function *function, const Lane *lanes, Value address);
/* For `x / n`, `x % n`, `x >> n` or `x & (n - 1)` with a constant power or divisor: that divisor. Otherwise 0. */
int64_t constant_period(const Function *function, const Inst *inst);
