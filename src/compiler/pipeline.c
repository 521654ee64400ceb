/* The whole compiler after its front end. Each pass states its contract where it is declared. */
#include "compiler/pipeline.h"

#include "compiler/analysis/origins.h"
#include "compiler/emit/emit.h"
#include "compiler/frontend/builder.h"
#include "compiler/passes/speed.h"
#include "compiler/target/cpu/cpu.h"
#include "compiler/target/cuda/cuda.h"

/* The plain lowering, which is the oracle of the fast one, skips what it can. */
enum { FAST_CPU = 1, PLAIN_CPU = 2, FAST_GPU = 4, PLAIN_GPU = 8 };
enum { CPU = FAST_CPU | PLAIN_CPU, GPU = FAST_GPU | PLAIN_GPU, FAST = FAST_CPU | FAST_GPU, ALL = CPU | GPU };

typedef struct {
    const char *name;
    unsigned targets;
    const Function *(*run)(const Function *function);
    const Function *(*run_with)(const Function *function, Compilation *compilation); /* or this */
    Rule *each;                                                                      /* or this */
    Op only_with; /* it is skipped if the function has no such operation */
} Pass;

static const Function *describe_tiles(const Function *function, Compilation *compilation);

// clang-format off
static const Pass passes[] = {
    /* On tiles */
    {"remove-dead-values",   ALL,      remove_dead_values},
    {"simplify-variables",   FAST,     simplify_variables},
    {"inline-single-trips",  FAST,     inline_single_trips},
    {"widen-narrow-floats",  ALL,      .each = widen_narrow_floats},
    {"expand-powers",        FAST,     .each = expand_powers, .only_with = OP_MATH},
    {"remove-dead-values",   ALL,      remove_dead_values},
    {"trim-masked-lanes",    FAST,     .run_with = trim_masked_lanes},
    {"decide-comparisons",   FAST,     decide_comparisons},
    {"add-inside-dots",      FAST,     add_inside_dots, .only_with = OP_DOT},
    {"remove-dead-values",   FAST,     remove_dead_values},
    {"reduce-inside-loops",  FAST_CPU, reduce_inside_loops},
    {"remove-dead-values",   FAST_CPU, remove_dead_values},
    {"describe-tiles",       ALL,      .run_with = describe_tiles},
    {"widen-strips",         FAST_CPU, .run_with = widen_strips},
    {"merge-programs",       FAST,     .run_with = merge_programs},
    {"limit-masked-lanes",   FAST_CPU, limit_masked_lanes},
    /* To low-level IR for the CPU */
    {"lower-to-loops",       CPU,      .run_with = lower_to_loops},
    {"decide-comparisons",   FAST_CPU, decide_comparisons},
    {"expand-atomics",       CPU,      expand_atomics},
    {"expand-half-casts",    CPU,      .each = expand_half_casts},
    {"remove-dead-values",   CPU,      remove_dead_values},
    {"vectorise",            FAST_CPU, vectorise},
    {"remove-dead-values",   FAST_CPU, remove_dead_values},
    {"use-reciprocals",      FAST_CPU, .run_with = multiply_by_reciprocals},
    {"break-long-blocks",    CPU,      break_long_blocks},
    {"widen-vectors",        CPU,      .run_with = widen_vectors},
    {"write-routines",       CPU,      write_routines, .only_with = OP_CALL},
    /* To low-level IR for the GPU */
    {"narrow-factors",       GPU,      .each = narrow_factors, .only_with = OP_DOT},
    {"remove-dead-values",   GPU,      remove_dead_values},
    {"split-deep-products",  GPU,      split_deep_products, .only_with = OP_DOT},
    {"mark-approximations",  GPU,      mark_approximations},
    {"load-trips-ahead",     FAST_GPU, .run_with = load_trips_ahead},
    {"lower-to-threads",     GPU,      .run_with = lower_to_threads},
    {"widen-narrow-floats",  GPU,      .each = widen_narrow_floats},
    /* On low-level IR */
    {"hoist-invariants",     FAST,     hoist_invariants},
    {"use-reciprocals",      FAST_GPU, .run_with = multiply_by_reciprocals},
    {"count-steps",          ALL,      count_steps, .only_with = OP_FOR},
    {"expand-maths",         CPU,      .each = expand_maths, .only_with = OP_MATH},
    {"select-for-cuda",      GPU,      .each = select_for_cuda},
    {"expand-to-primitives", ALL,      .each = expand_to_primitives},
    {"select-for-cpu",       CPU,      .each = select_for_cpu},
    {"remove-dead-values",   ALL,      remove_dead_values},
};
// clang-format on

enum { PASS_COUNT = sizeof passes / sizeof *passes };

const char *pass_name(size_t row) { return row < PASS_COUNT ? passes[row].name : NULL; }

const Function *run_pass(size_t row, const Function *function, Compilation *compilation) {
    if (passes[row].only_with && !ir_has(function, passes[row].only_with)) return function;
    if (passes[row].each) return rewrite_each(function, passes[row].each);
    return passes[row].run ? passes[row].run(function) : passes[row].run_with(function, compilation);
}

/* Changes nothing. It tells the caller what the kernel does to its arguments, while pointers can still be followed. */
static const Function *describe_tiles(const Function *function, Compilation *compilation) {
    Compiled *result = &compilation->result;
    result->optimised_ir = ir_print(function);
    result->uses = find_memory_uses(function);
    uint8_t uses = result->uses.elsewhere;
    for (uint32_t slot = 0; slot < function->param_count; slot++) uses |= result->uses.slots[slot];
    result->source.only_reads = !(uses & LL_USE_WRITES);
    return function;
}

static unsigned choose_target(const Function *function, const CompileOptions *options) {
    if (options->target.backend == LL_BACKEND_CPU && ir_has(function, OP_ASM))
        ir_fail(function, LL_UNSUPPORTED, "a CPU cannot run PTX");
    if (options->target.backend == LL_BACKEND_CPU) return options->plain ? PLAIN_CPU : FAST_CPU;
    if (options->target.backend != LL_BACKEND_CUDA) ir_fail(function, LL_UNSUPPORTED, "there is no such back end");
    int arch = options->target.cuda_arch;
    if (arch < OLDEST_ARCH)
        ir_fail(function, LL_UNSUPPORTED, "this GPU has compute capability %d.%d; kernels need %d.%d or later",
                arch / 10, arch % 10, OLDEST_ARCH / 10, OLDEST_ARCH % 10);
    return options->plain ? PLAIN_GPU : FAST_GPU;
}

static const char *collect_notes(const Function *code) {
    Text text = {&code->context->arena};
    for (const Inst *inst = code->insts; inst < code->insts + code->count; inst++)
        if (inst->op == OP_NOTE) text_printf(&text, "%u\t%s\n", inst->site, inst->string);
    return text_string(&text);
}

Compiled compile_function(const Function *function, const CompileOptions *options) {
    if (function->region) ir_fail(function, LL_INVALID, "the kernel has a region that was never ended");
    unsigned target = choose_target(function, options);
    function->context->target = target == PLAIN_CPU ? (ll_target){LL_BACKEND_CPU} : options->target;
    if (target & CPU) function->context->target.cuda_arch = 0;
#ifdef __aarch64__
    function->context->target.has_neon = true;
#endif
    ll_stage *stages = ARENA_NEW(&function->context->arena, ll_stage, PASS_COUNT);
    Compilation compilation = {options, {{options->target, .argument_count = function->param_count}, .stages = stages}};
    for (size_t row = 0; row < PASS_COUNT; row++) {
        if (!(passes[row].targets & target)) continue;
        function = run_pass(row, function, &compilation);
        if (options->keeps_stages)
            stages[compilation.result.stage_count++] = (ll_stage){passes[row].name, ir_print(function)};
    }
    compilation.result.lowered_ir = ir_print(function);
    if (options->place_count) compilation.result.explanation = collect_notes(function);
    (target & GPU ? emit_cuda : emit_c)(function, &compilation);
    return compilation.result;
}

static bool exchanges_tiles(const Function *function) {
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        bool exchanges = inst->op == OP_CAS || (inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_XCHG);
        if (exchanges && inst->type->count > 1) return true;
    }
    return false;
}

static ll_status compile(Builder *builder, const ll_compile_options *options, ll_compiled *compiled, ll_error *error) {
    IR_GUARD(&builder->context, error)
    if (builder->function->region) reject(builder, "a region is still open: close it with `end`");
    *compiled = compile_function(builder->function, options);
    compiled->source.in_order = builder->rules->tile_exchanges_in_order && exchanges_tiles(builder->function);
    return LL_OK;
}

ll_status ll_builder_compile(ll_builder *builder, const ll_compile_options *options, ll_compiled *compiled,
                             ll_error *error) {
    return compile(builder, options, compiled, error ? error : &(ll_error){0});
}
