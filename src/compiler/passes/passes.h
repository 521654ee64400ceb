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
    bool runs_in_pairs; /* on a GPU: two blocks are to fit on a multiprocessor */
} Compilation;

/* Leaves only what an effect depends on. Variables that nothing reads go too, and so do regions with nothing in them.
 */
const Function *remove_dead_values(const Function *function);

/* Replaces a variable that never changes by its value, and one that is always some fixed tile plus a scalar by a
 * variable for that scalar. So addresses stay symbolic in a loop that advances pointers. */
const Function *simplify_variables(const Function *function);

/* Afterwards f16, bf16 and fp8 appear only in constants, parameters, variables, views, memory operations, select,
 * bitcast, the operands of dot, the tiles of a fold or scan, and casts of the two half types from and to f32 (and those
 * of fp8 that a GPU has). There is no cast_rtz, and a float is cast only to bool, a float, i32, i64 or u64. */
Value widen_narrow_floats(Function *function, Inst inst);
enum { OLDEST_ARCH_WITH_FP8 = 89 };
static inline bool is_standard_fp8(ll_dtype dtype) { return dtype == LL_F8E4M3 || dtype == LL_F8E5M2; }
/* A cast that keeps to those rules. */
Value cast_through_f32(Function *function, Value value, ll_dtype to);
/* The casts from and to f32 of fp8 or f16, with no instruction for them. */
Value widen_by_arithmetic(Function *function, Value value);
Value narrow_by_arithmetic(Function *function, Value value, ll_dtype dtype);

/* Turns `x + dot(a, b, 0)` into `dot(a, b, x)`, as Triton does, where nothing else uses the product. */
const Function *add_inside_dots(const Function *function);

/* Where a variable is only added to and finally summed, sums each term instead, so that the variable is smaller. The
 * same for the other reductions. */
const Function *reduce_inside_loops(const Function *function);

/* Drops the comparisons, clamps and remainders that constant bounds decide, such as the masks of constant sizes. */
const Function *decide_comparisons(const Function *function);

/* For writing passes. */
typedef struct {
    const Function *old;
    Function *new;
    Value *map; /* from old values to new ones */
} Rewrite;

/* A pass that looks at one instruction at a time, over its new operands, and adds what stands for it. */
typedef Value Rule(Function *new, Inst inst);
const Function *rewrite_each(const Function *old, Rule *rule);

Rewrite rewrite_start(const Function *old);
/* An old instruction over the new values of its operands. Also moves the new function to its site. */
Inst rewrite_inst(Rewrite *rewrite, Value value);
