/* Folds and scans where the tile lies. Along the axis a thread has runs of slots, lanes and then warps hold
 * neighbouring runs, and that pattern repeats in chunks. Each level is scanned in turn, and then told what came before
 * it. */
#include "compiler/target/cuda/lower/lowering.h"

typedef struct {
    Lowering *lowering;
    Value opener;
    uint32_t count;
    bool scans, backwards;
    int run, lanes, warps, chunks, lines;
    int lane_step;    /* from one lane of the axis to the next, in threads */
    Value lane, warp; /* this thread's, counted in the direction of the scan */
    uint32_t line_mask;
    const Array **elements, **within_warp, **totals;
    Buffer **of_warps;
} Job;

#define EACH(which) for (uint32_t which = 0; which < job->count; which++)

static Value *new_values(const Job *job) { return ARENA_NEW(job->lowering->arena, Value, job->count); }

static Value *new_variables(const Job *job) {
    Value *variables = new_values(job);
    EACH(which) variables[which] = IR(job->lowering->code, OP_VAR, .type = job->elements[which]->element);
    return variables;
}

static Value *get_all(const Job *job, const Value *variables) {
    Value *values = new_values(job);
    EACH(which) values[which] = ir_get(job->lowering->code, variables[which]);
    return values;
}

static void set_all(const Job *job, const Value *variables, const Value *values) {
    EACH(which) ir_set(job->lowering->code, variables[which], values[which]);
}

static Value *read_all(const Job *job, const Array **arrays, Value slot) {
    Value *values = new_values(job);
    EACH(which) values[which] = array_get(job->lowering, arrays[which], slot);
    return values;
}

static void write_all(const Job *job, const Array **arrays, Value slot, const Value *values) {
    EACH(which) array_set(job->lowering, arrays[which], slot, values[which]);
}

/* From the lane that is so many before this one. */
static Value *from_earlier_lane(const Job *job, const Value *values, Value distance) {
    Lowering *lowering = job->lowering;
    Value *taken = new_values(job), lane = times_plus(lowering, distance, -job->lane_step, lowering->thread);
    EACH(which) taken[which] = DO(lowering, OP_FROM_LANE, values[which], lane);
    return taken;
}

/* The variables become `later`, with `earlier` combined in where there is one. A function has no identity. */
static void put_after(const Job *job, const Value *variables, Value has_earlier, const Value *earlier,
                      const Value *later) {
    Value region = job->lowering->code->region;
    set_all(job, variables, later);
    ir_only_if(job->lowering->code, has_earlier);
    set_all(job, variables, combine(job->lowering, job->opener, earlier, later));
    close_to(job->lowering, region);
}

static Value is_not_first(const Job *job, Value position) {
    return ir_with_int(job->lowering->code, OP_NE, position, 0);
}

static Value mirrored(const Job *job, Value position, int count) {
    Function *code = job->lowering->code;
    return job->backwards ? ir_binary(code, OP_SUB, ir_i32(code, count - 1), position) : position;
}

static Value slot_of(const Job *job, Value line, Value chunk, Value step) {
    int slots = job->chunks * job->run;
    return times_plus(job->lowering, line, slots,
                      mirrored(job, times_plus(job->lowering, chunk, job->run, step), slots));
}

static Value place_of_warp(const Job *job, Value piece, Value warp) {
    return times_plus(job->lowering, times_plus(job->lowering, piece, job->warps, warp),
                      1 << __builtin_popcount(job->line_mask), thread_bits(job->lowering, job->line_mask));
}

static void scan_within_warps(const Job *job) {
    Lowering *lowering = job->lowering;
    Function *code = lowering->code;
    Value outside = code->region, line = open_repeat(lowering, job->lines, 0),
          chunk = open_repeat(lowering, job->chunks, 0);
    Value region = code->region, piece = times_plus(lowering, line, job->chunks, chunk), *running = new_variables(job);
    Value step = open_repeat(lowering, job->run, 0), slot = slot_of(job, line, chunk, step);
    const Value *earlier = get_all(job, running);
    put_after(job, running, is_not_first(job, step), earlier, read_all(job, job->elements, slot));
    write_all(job, job->elements, slot, get_all(job, running));
    close_to(lowering, region);
    if (job->lanes > 1) {
        Value distance = ir_binary(code, OP_SHL, ir_i32(code, 1), open_repeat(lowering, __builtin_ctz(job->lanes), 0));
        const Value *own = get_all(job, running);
        put_after(job, running, ir_binary(code, OP_LE, distance, job->lane), from_earlier_lane(job, own, distance),
                  own);
        close_to(lowering, region);
    }
    write_all(job, job->within_warp, piece, get_all(job, running));
    if (job->warps > 1) {
        Value place = place_of_warp(job, piece, job->warp),
              is_last = ir_with_int(code, OP_EQ, job->lane, job->lanes - 1);
        EACH(which) buffer_set(lowering, job->of_warps[which], &place, is_last, ir_get(code, running[which]));
    }
    close_to(lowering, outside);
}

static Value *total_of_warp(const Job *job, Value piece, Value warp) {
    Lowering *lowering = job->lowering;
    if (job->warps == 1)
        return from_earlier_lane(job, read_all(job, job->within_warp, piece),
                                 ir_with_int(lowering->code, OP_SUB, job->lane, job->lanes - 1));
    Value *values = new_values(job), place = place_of_warp(job, piece, warp);
    EACH(which) values[which] = buffer_get(lowering, job->of_warps[which], &place);
    return values;
}

/* `prefix` holds all that comes before this warp's share of the chunk. */
static void finish_run(const Job *job, Value line, Value chunk, const Value *prefix) {
    Lowering *lowering = job->lowering;
    Function *code = lowering->code;
    Value region = code->region, follows_warp = is_not_first(job, ir_binary(code, OP_OR, chunk, job->warp));
    const Value *own = read_all(job, job->within_warp, times_plus(lowering, line, job->chunks, chunk));
    const Value *of_lanes = from_earlier_lane(job, own, ir_i32(code, 1));
    ir_only_if(code, is_not_first(job, job->lane));
    put_after(job, prefix, follows_warp, get_all(job, prefix), of_lanes);
    close_to(lowering, region);
    ir_only_if(code, ir_binary(code, OP_OR, follows_warp, is_not_first(job, job->lane)));
    Value slot = slot_of(job, line, chunk, open_repeat(lowering, job->run, 0));
    const Value *earlier = get_all(job, prefix);
    write_all(job, job->elements, slot, combine(lowering, job->opener, earlier, read_all(job, job->elements, slot)));
    close_to(lowering, region);
}

static void carry_across_warps(const Job *job) {
    Lowering *lowering = job->lowering;
    Function *code = lowering->code;
    begin_step(lowering);
    Value outside = code->region, line = open_repeat(lowering, job->lines, 0), in_line = code->region;
    Value *carry = new_variables(job), *prefix = new_variables(job);
    Value chunk = open_repeat(lowering, job->chunks, 0), in_chunk = code->region,
          warp = open_repeat(lowering, job->warps, 0);
    const Value *earlier = get_all(job, carry);
    Value is_mine = ir_binary(code, OP_EQ, warp, job->warp);
    EACH(which)
    ir_set(code, prefix[which], ir_select(code, is_mine, earlier[which], ir_get(code, prefix[which])));
    put_after(job, carry, is_not_first(job, ir_binary(code, OP_OR, chunk, warp)), earlier,
              total_of_warp(job, times_plus(lowering, line, job->chunks, chunk), warp));
    close_to(lowering, in_chunk);
    if (job->scans) finish_run(job, line, chunk, prefix);
    close_to(lowering, in_line);
    if (!job->scans) write_all(job, job->totals, line, get_all(job, carry));
    close_to(lowering, outside);
}

static void read_inputs(Job *job, const Layout *layout, int axis) {
    Lowering *lowering = job->lowering;
    const Inst *inst = ir_inst(lowering->tiles, job->opener);
    int pieces = job->lines * job->chunks;
    job->elements = ARENA_NEW(lowering->arena, const Array *, job->count);
    job->within_warp = ARENA_NEW(lowering->arena, const Array *, job->count);
    job->totals = ARENA_NEW(lowering->arena, const Array *, job->count);
    job->of_warps = ARENA_NEW(lowering->arena, Buffer *, job->count);
    Sweep sweep;
    begin_step(lowering);
    sweep_all(lowering, &sweep, layout);
    EACH(which) {
        const Type *type = element_type(lowering, inst->operands[which]);
        job->elements[which] = new_array(lowering, type, layout_slots(layout), false, axis);
        job->within_warp[which] = new_array(lowering, type, pieces, false, NO_AXIS);
        if (!job->scans) job->totals[which] = new_array(lowering, type, job->lines, false, NO_AXIS);
        job->of_warps[which] =
            new_flat_buffer(lowering, type, (int64_t)pieces * job->warps << __builtin_popcount(job->line_mask));
        array_set(lowering, job->elements[which], sweep_slot(lowering, axis),
                  swept_element(lowering, inst->operands[which]));
    }
    sweep_end(lowering);
}

void cuda_combine_in_registers(Lowering *lowering, Value value) {
    const Function *tiles = lowering->tiles;
    const Inst *inst = ir_inst(tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    const AxisLayout *axis = &layout->axes[inst->imm[0]];
    uint32_t threads = axis_thread_mask(axis), lanes = threads % WARP_SIZE, warps = threads - lanes;
    Job state = {lowering,
                 value,
                 inst->operand_count,
                 inst->op == OP_SCAN,
                 inst->op == OP_SCAN && inst->imm[1],
                 .run = axis_run(axis),
                 .lanes = 1 << __builtin_popcount(lanes),
                 .warps = 1 << __builtin_popcount(warps),
                 .chunks = axis->slots / axis_run(axis),
                 .lines = (int)(layout_slots(layout) / axis->slots),
                 .line_mask = layout_thread_mask(layout) & ~threads},
        *job = &state;
    job->lane_step = (int)(lanes & -lanes) * (job->backwards ? -1 : 1);
    job->lane = mirrored(job, thread_bits(lowering, lanes), job->lanes);
    job->warp = mirrored(job, thread_bits(lowering, warps), job->warps);
    read_inputs(job, layout, (int)inst->imm[0]);
    scan_within_warps(job);
    carry_across_warps(job);
    for (Value later = inst->end; later < tiles->count; later++) {
        const Inst *result = ir_inst(tiles, later);
        if (result->op != OP_RESULT || result->operands[0] != value) continue;
        const Array *array = (job->scans ? job->elements : job->totals)[result->imm[0]];
        if (result->type->rank)
            lowering->locations[later].array = array;
        else
            lowering->scalars[later] = array_get(lowering, array, ir_i32(lowering->code, 0));
        make_location(lowering, later);
    }
}
