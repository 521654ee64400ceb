/* Passes on low-level code, and pieces of it, that the targets share. */
#pragma once

#include "compiler/passes/passes.h"

/* Spells the casts of bf16 in integer operations, and those of f16 too if the processor has no instruction for them. */
Value expand_half_casts(Function *code, Inst inst);
/* If the value is `x >> 16` of a u32: x. Otherwise 0. */
Value high_half_source(const Function *code, Value value);

/* Breaks up long stretches with no branch, and long chains of scalars, on which C compilers take quadratic time. Short
 * loops do not count as branches, since they are unrolled. */
const Function *break_long_blocks(const Function *function);

/* Computes before a loop the quotients and maths functions that do not change in it. */
const Function *hoist_invariants(const Function *code);
static inline bool divides_by_unknown(const Function *code, const Inst *inst) {
    return (inst->op == OP_DIV || inst->op == OP_REM) && !type_is_float(inst->type) &&
           !ir_constant(code, inst->operands[1], &(int64_t){0});
}

/* Turns each `for` into `steps`, or if its counter could wrap and run on, into a `loop` that counts its trips down. One
 * that looks for Ctrl-C is cut into stretches. */
const Function *count_steps(const Function *code);

/* Replaces `rsqrt`, and the maths functions on vectors that we have our own form of, by arithmetic. */
Value expand_maths(Function *code, Inst inst);
bool has_own_form(Math function, ll_dtype dtype, bool target_fuses);

/* Of `lanes` or `runs`, as an i32. */
static inline Value count_of_lanes(Function *code, Inst loop) {
    return loop.operand_count ? loop.operands[0] : ir_i32(code, loop.imm[0]);
}

/* Leaves only operations that C defines as the IR does: divisors and shift counts are in range, and there is no `abs`,
 * order of bools, `lanes`, `accumulate` or `running`. */
Value expand_to_primitives(Function *code, Inst inst);

/* An operation on vectors, as a loop over the first `count` lanes; 0 for all. The others give 0. */
Value compute_by_lanes(Function *code, Inst inst, Value count, Rule *add_scalar);
/* A maths function, or `fma`, `rem`, `min` or `max` of floats, as a call of the C library. */
Value call_maths_library(Function *code, Inst inst);
const char *name_in_maths_library(const Function *code, const Inst *inst);

/* One line of a `print`: an element of the operand in this slot, if it has operands. */
void print_element(Function *code, const Inst *print, uint32_t slot, int rank, const Value *index, Value element);

/* What an atomic of this kind leaves in memory. */
Value atomic_result(Function *code, AtomicKind kind, Value old, Value operand);
/* An `atomic` or `cas` on scalars, done if `live`: by the operation `native`, or without one by a loop of swaps of at
 * least `smallest_swap` bytes. */
Value atomic_element(Function *code, Inst inst, Value live, Op native, int smallest_swap);
