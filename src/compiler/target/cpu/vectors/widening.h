/* Gives `vectors` loops their width. Shared by the files that do it. */
#pragma once

#include "compiler/target/cpu/machine.h"

enum { MAX_COPIES = 4, MAX_STREAMS = 4 };

typedef enum {
    SAME,    /* one scalar for the run */
    STEPPED, /* a ramp */
    VARIED,
} LaneKind;

/* What is known and decided of a value, before any code is written. */
typedef struct {
    LaneKind kind;
    bool step_at_run_time;
    int64_t step;    /* of a ramp, if it is a constant; for a pointer, in bytes */
    bool as_vector;  /* some user needs all its lanes */
    bool in_scratch; /* a pointer past whose end a whole vector may be read and written back */
    /* Of a loop: */
    int widest;        /* the bytes of the widest element that is needed as a vector */
    int width, copies; /* a trip handles so many vectors of so many lanes, each with its own partial results */
    Value true_mask;   /* one for the run, under which the loop has all its effects */
} Lane;

typedef struct {
    Rewrite rewrite;
    const Function *old;
    Function *code;
    const Lane *lanes;                                     /* by old value, as are the next two */
    Value (*vectors)[MAX_COPIES], (*partials)[MAX_COPIES]; /* a variable for each copy of an `accumulate` */
    /* The accesses whose next addresses the loop `fetcher` asks for ahead of time, and the variables that hold those.
     */
    Value fetcher, streams[MAX_STREAMS], stream_ends[MAX_STREAMS];
    /* The vector being written: */
    const Lane *loop;
    int copy;
    Value position; /* an i64: of the trip, in its run */
    Value rest;     /* at the edge of a run, an i64: only so many lanes count */
} Widening;

/* plan.c */
const Lane *plan_lanes(const Function *function);
bool is_contiguous(const Function *function, const Lane *lanes, Value address);
/* For an address that is a pointer that is not varied, plus integers: those. Otherwise 0. */
Value gather_indices(const Function *function, const Lane *lanes, Value address);

/* loops.c, about old values. The second is for one that is not varied, in a lane that is an i64. */
Value vector_of(Widening *self, Value value);
Value scalar_in_lane(Widening *self, Value value, Value lane);
/* The mask of the lanes that count. */
Value live_lanes(Widening *self);

/* accesses.c */
Value widen_access(Widening *self, const Inst *access);

/* prefetch.c */
void plan_streams(Widening *self);
void record_stream_ends(Widening *self, Value loop, Value length);
/* For the trip, in a run that starts at this i64. */
void prefetch_streams(Widening *self, Value start);

/* notes.c: says what each site of the kernel becomes, for `lowland explain`. */
void note_forms(const Widening *self, bool is_plain);
