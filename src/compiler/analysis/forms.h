/* How an index, an address or a mask moves across a box of elements: a tile, a thread's run of one, or a loop.
 *
 * The asker opens a box in scalar code, computes one element at the box's unknown index, and asks for that value's
 * form. An answer comes with the scalar test under which it holds, which is a constant where it can be proved. So
 * `i % n` moves as `i` does if no multiple of n falls in the box, and `where(i < n, i, 0)` if the clamp does not bite.
 * The asker runs the test, and keeps a general path behind it. */
#pragma once

#include "compiler/analysis/facts.h"

/* The element at an index is `first` plus, for each axis, the index times the step; wrapping as its type does. */
typedef struct {
    Value holds; /* 0 if no test can tell */
    Value first;
    const Value *steps; /* signed, of the value's size, and for a pointer in bytes; null if all elements are the same */
    bool is_bounded;    /* the asker knows that it does not wrap */
} Form;

/* What is older than the index is the same throughout the box. */
typedef struct {
    Function *function;
    Facts *facts;
    int rank;
    int32_t shape[IR_MAX_RANK];
    Value index[IR_MAX_RANK];
    bool clamps_bite; /* assume that they give their fixed value, as past the end of a tensor; set before asking */
    /* Of a box with one axis that may be cut short: an i64, from 1 to its shape. An answer then shortens the box to
     * where the mask or the quotient changes, and does not test that it stays the same. */
    Value length;
    Value start;
    struct Answer *answers; /* by value, from `start` on */
    size_t capacity;
} Box;

Box open_box(Function *function, Facts *facts, int rank, const int32_t *shape);
Form form_of(Box *box, Value value);
/* For an asker that walks another function: the form of an instruction over operands that have these. */
Form form_from(Box *box, Inst inst, const Form *of);
/* Ends a box before a value that moves by this positive step has gone further than `room`, a u64; if `condition`. */
void shorten_box(Box *box, Value condition, Value room, int64_t step);
/* As an i64. */
Value step_along(const Box *box, Form form, int axis);
/* A test that passes only if the condition is true in every element. A constant false if none is known. */
Value true_everywhere(Box *box, Value condition);
