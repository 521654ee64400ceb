/* What is known about integers and addresses: their alignment, and how they move along a run of lanes. */
#pragma once

#include "compiler/ir/ir.h"

/* How many low bits of each value, or of every element of it, are zero. Follows a function as it grows. */
typedef struct {
    const Function *function;
    uint8_t *zeros;
    size_t count, capacity;
} Alignments;

/* For a finished function, whose variables can be followed round its loops. */
Alignments alignments_solve(const Function *function);
int low_zeros(Alignments *alignments, Value value);
/* Records what is known from elsewhere about a variable or a value that has no user yet. */
void alignments_assume(Alignments *alignments, Value value, int zeros);

/* Lane `lane` of 0 to `width - 1` is a placeholder in scalar code. */
typedef struct {
    Function *function;
    Alignments *alignments;
    Value lane;
    int width;
    Value guard; /* what must hold at run time for the runs found so far to be true */
} RunQuery;

typedef struct {
    bool found;
    Value first;  /* the value in lane 0 */
    int64_t step; /* from one lane to the next; for a pointer, in bytes */
} Run;

/* Adds the placeholder to the function. */
RunQuery run_query_start(Function *function, Alignments *alignments, int width);
Run run_of(RunQuery *query, Value value);
