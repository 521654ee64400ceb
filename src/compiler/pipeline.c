/* The whole compiler after its front end. Each pass states its contract where it is declared. */
#include "compiler/pipeline.h"

#include "compiler/analysis/origins.h"
#include "compiler/emit/emit.h"
#include "compiler/frontend/builder.h"
#include "compiler/passes/tiles.h"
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
} Pass;

static const Function *describe_tiles(const Function *function, Compilation *compilation);

// clang-format off
static const Pass passes[] = {
    /* On tiles */
    {"remove-dead-values",  ALL,      remove_dead_values},
    {"simplify-variables",  FAST,     simplify_variables},
    {"inline-single-trips", FAST,     inline_single_trips},
    {"widen-narrow-floats", ALL,      widen_narrow_floats},
    {"expand-powers",       FAST,     expand_constant_powers},
    {"remove-dead-values",  ALL,      remove_dead_values},
    {"trim-masked-lanes",   FAST,     .run_with = trim_masked_lanes},
    {"decide-comparisons",  FAST,     decide_comparisons},
    {"add-inside-dots",     FAST,     add_inside_dots},
    {"remove-dead-values",  FAST,     remove_dead_values},
    {"reduce-inside-loops", FAST_CPU, reduce_inside_loops},
    {"remove-dead-values",  FAST_CPU, remove_dead_values},
    {"describe-tiles",      ALL,      .run_with = describe_tiles},
    {"widen-strips",        FAST_CPU, .run_with = widen_strips},
    {"merge-programs",      FAST,     .run_with = merge_programs},
    {"limit-masked-lanes",  FAST_CPU, limit_masked_lanes},
    /* For the CPU */
    {"lower-to-loops",      CPU,      .run_with = lower_to_loops},
    {"decide-comparisons",  FAST_CPU, decide_comparisons},
    {"expand-atomics",      CPU,      expand_atomics},
    {"expand-bf16-casts",   CPU,      expand_bf16_casts},
    {"remove-dead-values",  CPU,      remove_dead_values},
    {"vectorise",           FAST_CPU, .run_with = vectorise},
    {"remove-dead-values",  FAST_CPU, remove_dead_values},
    {"break-long-blocks",   CPU,      break_long_blocks},
    /* For the GPU */
    {"narrow-factors",      GPU,      narrow_factors},
    {"split-deep-products", GPU,      .run_with = split_deep_products},
    {"mark-approximations", GPU,      .run_with = mark_approximations},
    {"load-trips-ahead",    FAST_GPU, .run_with = load_trips_ahead},
    {"lower-to-threads",    GPU,      .run_with = lower_to_threads},
    {"remove-dead-values",  GPU,      remove_dead_values},
    {"hoist-divisions",     GPU,      .run_with = hoist_divisions},
    {"widen-narrow-floats", GPU,      widen_narrow_floats},
    {"remove-dead-values",  GPU,      remove_dead_values},
};
// clang-format on

enum { PASS_COUNT = sizeof passes / sizeof *passes };

const char *pass_name(size_t row) { return row < PASS_COUNT ? passes[row].name : NULL; }

const Function *run_pass(size_t row, const Function *function, Compilation *compilation) {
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
    if (options->target.backend == LL_BACKEND_CPU) return options->plain ? PLAIN_CPU : FAST_CPU;
    if (options->target.backend != LL_BACKEND_CUDA) ir_fail(function, LL_UNSUPPORTED, "there is no such back end");
    int arch = options->target.cuda_arch;
    if (arch < OLDEST_ARCH)
        ir_fail(function, LL_UNSUPPORTED, "this GPU has compute capability %d.%d; kernels need %d.%d or later",
                arch / 10, arch % 10, OLDEST_ARCH / 10, OLDEST_ARCH % 10);
    return options->plain ? PLAIN_GPU : FAST_GPU;
}

Compiled compile_function(const Function *function, const CompileOptions *options) {
    if (function->region) ir_fail(function, LL_INVALID, "the kernel has a region that was never ended");
    unsigned target = choose_target(function, options);
    function->context->target_casts_fp8 = target & GPU && options->target.cuda_arch >= OLDEST_ARCH_WITH_FP8;
    ll_stage *stages = ARENA_NEW(&function->context->arena, ll_stage, PASS_COUNT);
    Compilation compilation = {options, {{options->target, .argument_count = function->param_count}, .stages = stages}};
    for (size_t row = 0; row < PASS_COUNT; row++) {
        if (!(passes[row].targets & target)) continue;
        function = run_pass(row, function, &compilation);
        if (options->keeps_stages)
            stages[compilation.result.stage_count++] = (ll_stage){passes[row].name, ir_print(function)};
    }
    compilation.result.lowered_ir = ir_print(function);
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
