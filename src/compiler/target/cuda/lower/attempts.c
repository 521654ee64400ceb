/* Plans and lowers a kernel, with less effort each time that it does not fit in shared memory. */
#include <string.h>

#include "compiler/target/cuda/lower/lowering.h"

enum { OLDEST_ARCH_TO_START_EARLY = 90 };

static void lower_once(Lowering *lowering, Plan *plan) {
    const Function *tiles = plan->tiles;
    Arena *arena = &tiles->context->arena;
    Function *code = ir_function(tiles->context, tiles->name);
    code->param_count = tiles->param_count;
    *lowering = (Lowering){{tiles, code, location_element},
                           plan,
                           tiles,
                           code,
                           arena,
                           {code},
                           .scalars = ARENA_NEW(arena, Value, tiles->count),
                           .locations = ARENA_NEW(arena, Location, tiles->count)};
    lowering->thread = IR(code, OP_THREAD);
    lowering->warp_start = DO(lowering, OP_FROM_LANE, lowering->thread, ir_i32(code, 0));
    order_programs(lowering);
    make_arrivals(lowering);
    if (plan->arch >= OLDEST_ARCH_TO_START_EARLY) IR(code, OP_AWAIT_KERNELS);
    cuda_lower_range(lowering, 1, tiles->count);
}

const Function *lower_to_threads(const Function *tiles, Compilation *compilation) {
    Plan *plan = ARENA_NEW(&tiles->context->arena, Plan, 1);
    Lowering *lowering = ARENA_NEW(&tiles->context->arena, Lowering, 1);
    Effort effort = STREAMED_LOADS;
    do {
        *plan = plan_function(tiles, compilation->options, effort--);
        do lower_once(lowering, plan);
        while (lowering->replan);
    } while (!allocate_buffers(lowering) || (plan->effort == STREAMED_LOADS && lowering->scratch_bytes));
    place_barriers(lowering);
    compilation->runs_in_pairs = plan->paired && 2 * lowering->shared_bytes < shared_limit(plan->arch);
    ll_source *source = &compilation->result.source;
    source->scratch_bytes = lowering->scratch_bytes;
    source->threads = plan->threads;
    source->shared_bytes = lowering->shared_bytes;
    source->reports = lowering->reports;
    source->can_be_stopped = lowering->can_be_stopped;
    source->starts_early = plan->arch >= OLDEST_ARCH_TO_START_EARLY;
    source->tile_map_count = plan->tile_map_count;
    memcpy(source->tile_maps, plan->tile_maps, sizeof plan->tile_maps);
    return remove_dead_values(lowering->code); /* and the barriers that were not needed */
}
