/* What holds for a whole matrix of integers, addresses or truths, as scalar code that tests it once for all elements.
 */
#pragma once

#include "compiler/cuda/facts/facts.h"
#include "compiler/emit/elements.h"

/* The row and the column are placeholders in scalar code. What is older than they are must not depend on the thread. */
typedef struct {
    Function *function;
    Alignments *alignments;
    Value index[2];
    int32_t shape[2];
    Value guard; /* what must hold at run time for the answers so far to be true */
} PlaneQuery;

/* An element is `first + row * steps[0] + column * steps[1]`. A pointer's steps are in bytes. */
typedef struct {
    bool found;
    Value first, steps[2];
} Plane;

/* Adds the placeholders to the function. */
PlaneQuery plane_query_start(Function *function, Alignments *alignments, const Type *matrix);
Plane plane_of(PlaneQuery *query, Value value);
/* The bytes that a tile of addresses may touch, as i64s: all memory where that cannot be told. Zeros if it never can.
 */
typedef struct {
    Value start, end;
} Span;

Span span_of(Elements *elements, Alignments *alignments, Value addresses);
/* A test that passes only if the condition is true in every element. A constant false if none is known. */
Value true_everywhere(PlaneQuery *query, Value condition);
