/* Each pass copies a function into a new one, so the builder simplifies again on the way. */
#pragma once

#include "compiler/ir/ir.h"
#include "lowland/compiler.h"

typedef ll_compile_options CompileOptions;
typedef ll_compiled Compiled;

/* What the passes that need it are given beside the function. */
typedef struct {
    const CompileOptions *options;
    Compiled result;
    struct Lowering *threads; /* the GPU's arrays and buffers, from lowering to printing */
} Compilation;

/* Leaves only what an effect depends on. Variables that nothing reads go too, and so do regions with nothing in them.
 */
const Function *remove_dead_values(const Function *function);

/* Replaces a variable that never changes by its value, and one that is always some fixed tile plus a scalar by a
 * variable for that scalar. So addresses stay symbolic in a loop that advances pointers. */
const Function *simplify_variables(const Function *function);

/* Afterwards f16, bf16 and fp8 appear only in constants, parameters, variables, views, memory operations, select,
 * bitcast, the operands of dot, the tiles of a fold or scan, and casts of the two half types from and to f32 (and those
 * of `target_casts_fp8`). There is no cast_rtz, and a float is cast only to bool, a float, i32, i64 or u64. */
const Function *widen_narrow_floats(const Function *function);
static inline bool is_standard_fp8(ll_dtype dtype) { return dtype == LL_F8E4M3 || dtype == LL_F8E5M2; }
/* A cast that keeps to those rules. */
Value cast_through_f32(Function *function, Value value, ll_dtype to);

/* Turns `x + dot(a, b, 0)` into `dot(a, b, x)`, as Triton does, where nothing else uses the product. */
const Function *add_inside_dots(const Function *function);

/* Where a variable is only added to and finally summed, sums each term instead, so that the variable is smaller. The
 * same for the other reductions. */
const Function *reduce_inside_loops(const Function *function);

/* Spells the casts between f32 and bf16 in integer operations, for processors that have no instruction for them. */
const Function *expand_bf16_casts(const Function *function);

/* The argument slots, a bit each, that atomics on tiles may do under this process's locks. None, if the address of one
 * cannot be traced to the first 64. */
uint64_t find_lockable_slots(const Function *function);
bool is_lockable(const Inst *inst);

/* In lowered code: puts each atomic under its address's lock, and turns those that processors lack (min, max, and
 * adding floats) into loops around `cas`. */
const Function *expand_atomics(const Function *function);
/* What an atomic of this kind leaves in memory. */
Value atomic_result(Function *function, AtomicKind kind, Value old, Value operand);

/* Drops the comparisons, clamps and remainders that constant bounds decide, such as the masks of constant sizes. */
const Function *decide_comparisons(const Function *function);

/* In lowered code: breaks up long stretches with no branch, and long chains of scalars, on which C compilers take
 * quadratic time. Short loops do not count as branches, since they are unrolled. */
const Function *break_long_blocks(const Function *function);

/* For writing passes. */
typedef struct {
    const Function *old;
    Function *new;
    Value *map; /* from old values to new ones */
} Rewrite;

Rewrite rewrite_start(const Function *old);
/* An old instruction over the new values of its operands. Also moves the new function to its site. */
Inst rewrite_inst(Rewrite *rewrite, Value value);
