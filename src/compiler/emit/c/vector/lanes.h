/* What the printer reads off a `vectors` loop. */
#pragma once

#include "compiler/ir/ir.h"

typedef enum {
    SAME,    /* one scalar for the run */
    STEPPED, /* a ramp */
    VARIED,
} LaneKind;

typedef struct {
    LaneKind kind;
    bool step_at_run_time;
    int64_t step;    /* of a pointer: in bytes */
    bool as_vector;  /* some user needs all its lanes */
    bool in_scratch; /* a pointer past whose end a whole vector may be read and written back */
    int widest;      /* of a loop: the bytes of the widest element that is needed as a vector */
} Lane;

/* By value. */
const Lane *read_lanes(const Function *function);

bool is_contiguous(const Function *function, const Lane *lanes, Value address);
/* For an address that is a non-varied pointer plus 32-bit indices: those indices. Otherwise 0. */
Value gather_indices(const Function *function, const Lane *lanes, Value address);
