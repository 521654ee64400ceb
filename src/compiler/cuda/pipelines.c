/* Finds the loops whose products can be fed ahead of time. Such a loop writes no memory, so running part of it early,
 * and twice, changes nothing. */
#include "compiler/cuda/products.h"

enum { MAX_STAGES = 4, SPARE_BYTES = 4096, MAX_BULK_ROWS = 256 };

static bool runs_straight_through(const Function *tiles, Value loop) {
    const Inst *opener = ir_inst(tiles, loop);
    for (Value value = loop + 1; value < opener->end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (op_is(inst->op, WRITES) || inst->op == OP_RETURN || inst->op == OP_ASSERT ||
            (inst->op == OP_LEAVE && inst->operands[0] <= loop))
            return false;
    }
    return ll_dtype_is_signed(opener->type->dtype);
}

/* Marks what a value needs from the loop's body. False if some of that cannot be run ahead. */
static bool mark_needed(const Function *tiles, Value loop, bool *copied, Value value) {
    const Inst *inst = ir_inst(tiles, value);
    if (value <= loop || copied[value] || inst->op == OP_CONST || inst->op == OP_VAR) return true;
    copied[value] = true;
    bool simple = op_is(inst->op, MAP) || inst->op <= OP_TAKE || (inst->op == OP_LOAD && !inst->imm[0]) ||
                  inst->op == OP_GET || inst->op == OP_SET;
    if (!simple || inst->region != loop) return false;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (!mark_needed(tiles, loop, copied, inst->operands[slot])) return false;
    if (inst->op != OP_GET) return true;
    if (inst->operands[0] > loop) return false;
    for (Value other = loop + 1; other < ir_inst(tiles, loop)->end; other++) {
        const Inst *write = ir_inst(tiles, other);
        if (write->op == OP_SET && write->operands[0] == inst->operands[0] &&
            (inst->type->rank || !mark_needed(tiles, loop, copied, other)))
            return false;
    }
    return true;
}

static bool can_stream(const Plan *plan, const Product *product, int side, bool *copied) {
    const Function *tiles = plan->tiles;
    const Factor *factor = &product->factors[side];
    const Inst *load = ir_inst(tiles, factor->source), *dot = ir_inst(tiles, product->dot);
    const Placement *placement = &plan->values[factor->source];
    if (load->op != OP_LOAD || load->region != dot->region || load->type->dtype != product->dtype ||
        placement->uses != 1 || plan->values[dot->operands[side]].uses != 1 || dot->operands[0] == dot->operands[1])
        return false;
    int run = VECTOR_BYTES / type_size(load->type);
    return ir_is_constant(tiles, load->operands[2], 0) && placement->contiguous_axis == factor->inner &&
           !factor->in_registers && plan_unrolls(plan, placement->sweep) &&
           axis_run(&placement->sweep->axes[factor->inner]) >= run && load->type->shape[factor->inner] % run == 0 &&
           factor->padded[factor->depth_axis] == load->type->shape[factor->depth_axis] &&
           mark_needed(tiles, dot->region, copied, factor->source);
}

/* The variable of `x = dot(a, b, x)`, if the loop does nothing else with x and the factors stay put meanwhile. */
static Value find_accumulator(const Plan *plan, const Product *product) {
    const Inst *dot = ir_inst(plan->tiles, product->dot), *start = ir_inst(plan->tiles, dot->operands[2]);
    for (int side = 0; side < 2; side++)
        if (!product->factors[side].streamed && !product->factors[side].hoisted) return 0;
    if (!product->width || start->op != OP_GET || start->region != dot->region || start->operands[0] > dot->region ||
        plan->values[dot->operands[2]].uses != 1 || plan->values[product->dot].uses != 1)
        return 0;
    const Layout *kept = plan->values[start->operands[0]].home, *made = plan->values[product->dot].home;
    int mentions = 0;
    bool closes = false;
    for (Value value = dot->region + 1; value < ir_inst(plan->tiles, dot->region)->end; value++) {
        const Inst *inst = ir_inst(plan->tiles, value);
        if ((inst->op != OP_GET && inst->op != OP_SET) || inst->operands[0] != start->operands[0]) continue;
        mentions++;
        closes |= inst->op == OP_SET && inst->operands[1] == product->dot && inst->region == dot->region;
    }
    bool same = axis_equal(&kept->axes[0], &made->axes[0]) && axis_equal(&kept->axes[1], &made->axes[1]);
    return same && closes && mentions == 2 ? start->operands[0] : 0;
}

static int count_stages(const Plan *plan, size_t fixed_bytes, size_t stage_bytes) {
    size_t room = shared_limit(plan->arch);
    /* A small block leaves registers for a second one, which hides its waits if it finds shared memory too. */
    if ((plan->paired || plan->threads <= 4 * WARP_SIZE) && fixed_bytes + 2 * stage_bytes <= room / 2) room /= 2;
    size_t stages = room > fixed_bytes ? (room - fixed_bytes) / stage_bytes : 0;
    return stages < MAX_STAGES ? (int)stages : MAX_STAGES;
}

static bool plan_bulk_copy(Plan *plan, const Product *product, Factor *factor) {
    const Type *type = ir_type_of(plan->tiles, factor->source);
    int32_t rows = type->shape[1 - factor->inner], row_bytes = type->shape[factor->inner] * type_size(type);
    ll_cuda_tile_map map = {.rows = (uint32_t)rows, .panels = (uint32_t)row_bytes / PANEL_ROW_BYTES};
    /* The stage's barrier waits for all of its bytes, so a padded factor would never arrive. */
    bool fills_stage = (size_t)rows * (size_t)row_bytes == factor_bytes(product, factor);
    if (!factor->streamed || !product->width || plan->tile_map_count == LL_CUDA_MAX_TILE_MAPS || !fills_stage ||
        rows > MAX_BULK_ROWS || row_bytes % PANEL_ROW_BYTES || !find_row_stride(plan, factor->source, &map))
        return false;
    plan->tile_maps[plan->tile_map_count] = map;
    factor->map = (int)++plan->tile_map_count;
    return true;
}

static void plan_pipeline(Plan *plan, Value loop) {
    Arena *arena = &plan->tiles->context->arena;
    Pipeline pipeline = {.copied = ARENA_NEW(arena, bool, plan->tiles->count)};
    size_t fixed_bytes = SPARE_BYTES, stage_bytes = 0;
    for (Product *product = plan->products; product; product = product->next)
        for (int side = 0; side < 2 && ir_inst(plan->tiles, product->dot)->region == loop; side++) {
            Factor *factor = &product->factors[side];
            factor->streamed = can_stream(plan, product, side, ARENA_NEW(arena, bool, plan->tiles->count)) &&
                               can_stream(plan, product, side, pipeline.copied);
            *(factor->streamed ? &stage_bytes : &fixed_bytes) += factor_bytes(product, factor);
            if (factor->streamed && (!pipeline.feeding_dot || product->dot < pipeline.feeding_dot))
                pipeline.feeding_dot = product->dot;
        }
    if (!stage_bytes) return;
    pipeline.stages = count_stages(plan, fixed_bytes, stage_bytes);
    pipeline.ahead = pipeline.stages - 1;
    for (Product *product = plan->products; product; product = product->next) {
        if (ir_inst(plan->tiles, product->dot)->region != loop) continue;
        if (pipeline.stages < 2) product->factors[0].streamed = product->factors[1].streamed = false;
        for (int side = 0; side < 2; side++) pipeline.in_bulk |= plan_bulk_copy(plan, product, &product->factors[side]);
        /* A product in flight still reads the stage of the trip before. */
        if (pipeline.stages <= 2 || !(product->accumulator = find_accumulator(plan, product))) continue;
        pipeline.ahead = pipeline.stages - 2;
        pipeline.feeding_dot = 0; /* the next product would hold the copies up until that one had ended */
    }
    if (pipeline.stages >= 2) *(plan->values[loop].pipeline = ARENA_NEW(arena, Pipeline, 1)) = pipeline;
}

void plan_pipelines(Plan *plan) {
    for (Value value = 1; plan->products && plan->ambition >= PIPELINES && value < plan->tiles->count; value++)
        if (ir_inst(plan->tiles, value)->op == OP_FOR && runs_straight_through(plan->tiles, value))
            plan_pipeline(plan, value);
}
