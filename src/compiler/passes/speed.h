/* Rewrites for speed, which the plain lowering goes without. */
#pragma once

#include "compiler/passes/passes.h"

/* Puts the body of a loop that makes exactly one trip in its place, and passes its variables' values on directly. */
const Function *inline_single_trips(const Function *function);

/* Spells `pow` with a small constant exponent, or a base of 2, in cheaper operations. The result is within 2 units in
 * the last place, and has the same infinities, NaNs and zeros. Other powers are kept off the slow path of a CPU's
 * library. */
Value expand_powers(Function *function, Inst inst);

/* Shortens an axis whose last lanes a constant mask kills in every store. Their one common value still counts in a
 * reduction. */
const Function *trim_masked_lanes(const Function *function, Compilation *compilation);

/* Makes one program of several neighbours that are small or load the same tiles, which advance together along a new
 * first axis of each tile. Programs may run at the same time, so this is an order that they could have had anyway. The
 * choice never depends on the grid, so neither does the order of a sum. */
const Function *merge_programs(const Function *function, Compilation *compilation);

/* Makes one program of neighbours that each walk a narrow strip of the same rows, so that memory is read in its own
 * order. The launch says how many. Nothing is summed across a strip, so no result depends on that. */
const Function *widen_strips(const Function *function, Compilation *compilation);

/* Like `trim_masked_lanes`, for a mask `lane < n` whose n is known only at run time: adds a `limit`. */
const Function *limit_masked_lanes(const Function *function);
/* Whether it has no `limit` yet, and nothing but element-wise loops and reductions, which obey one. */
bool can_limit_lanes(const Function *function);

/* In lowered code: an integer division by a product of arguments becomes a multiplication by its reciprocal, which the
 * launch computes. */
const Function *multiply_by_reciprocals(const Function *function, Compilation *compilation);

/* False if its programs may wait for each other or show their order, or are merged already. */
bool can_merge(const Function *function, const Compilation *compilation);

typedef struct {
    Value first, size; /* of the programs that run as one; the last group may reach past the end */
    Value all;         /* the programs along that axis */
} Group;

/* At the start of a function whose source has its `merging`. */
Group number_group(Function *function, const ll_source *source);
