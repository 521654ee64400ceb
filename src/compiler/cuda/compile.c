/* Plans and lowers a kernel, with less ambition each time that it does not fit in shared memory. */
#include <string.h>

#include "compiler/cuda/cuda.h"
#include "compiler/cuda/lower/lowering.h"
#include "compiler/emit/scalar.h"
#include "compiler/passes/passes.h"

enum { OLDEST_ARCH = 75, OLDEST_ARCH_TO_START_EARLY = 90 };

static void lower_once(Lowering *lowering, Plan *plan) {
    const Function *tiles = plan->tiles;
    Arena *arena = &tiles->context->arena;
    Function *code = ir_function(tiles->context, tiles->name);
    code->param_count = tiles->param_count;
    *lowering = (Lowering){{tiles, code, home_element},
                           plan,
                           tiles,
                           code,
                           arena,
                           {code},
                           .scalars = ARENA_NEW(arena, Value, tiles->count),
                           .homes = ARENA_NEW(arena, Home, tiles->count),
                           .definitions = {arena}};
    lowering->thread = IR(code, OP_TARGET, .type = scalar_type(lowering, LL_I32), .string = "threadIdx.x");
    lowering->warp_start =
        TARGET_READ(lowering, scalar_type(lowering, LL_I32), "__shfl_sync(~0U, $0, 0)", lowering->thread);
    order_programs(lowering);
    make_arrivals(lowering);
    if (plan->arch >= OLDEST_ARCH_TO_START_EARLY) target_line(lowering, "await_earlier_kernels()");
    cuda_lower_range(lowering, 1, tiles->count);
}

Compiled compile_for_cuda(const Function *tiles, const CompileOptions *options) {
    int arch = options->target.cuda_arch;
    if (arch < OLDEST_ARCH)
        ir_fail(tiles, LL_UNSUPPORTED, "this GPU has compute capability %d.%d; kernels need %d.%d or later", arch / 10,
                arch % 10, OLDEST_ARCH / 10, OLDEST_ARCH % 10);
    tiles = mark_approximations(split_deep_products(narrow_factors(tiles), arch), arch);
    Plan plan;
    Lowering lowering;
    Ambition ambition = STREAMED_LOADS;
    do {
        plan = plan_function(tiles, options, ambition--);
        do lower_once(&lowering, &plan);
        while (lowering.replan);
    } while (!allocate_buffers(&lowering) || (plan.ambition == STREAMED_LOADS && lowering.scratch_bytes));
    place_barriers(&lowering);
    const Function *code = hoist_divisions(&lowering, remove_dead_values(lowering.code));
    code = remove_dead_values(widen_narrow_floats(code));
    const char *name = entry_name(tiles);
    ll_source source = {options->target,
                        name,
                        emit_cuda(&lowering, code, name),
                        tiles->param_count,
                        lowering.scratch_bytes,
                        plan.threads,
                        lowering.shared_bytes,
                        lowering.reports,
                        .starts_early = arch >= OLDEST_ARCH_TO_START_EARLY,
                        .tile_map_count = plan.tile_map_count};
    memcpy(source.tile_maps, plan.tile_maps, sizeof plan.tile_maps);
    return (Compiled){source, .lowered_ir = ir_print(code)};
}
