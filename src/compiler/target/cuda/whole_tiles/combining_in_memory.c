/* Folds and scans by the user's function, which need not commute, for tiles of any shape. Each line along the axis is
 * cut into parts; a thread runs through one part in order, and the parts' totals are then scanned by doubling. */
#include "compiler/target/cuda/lower/lowering.h"

typedef struct {
    Lowering *lowering;
    Value opener;
    const Inst *inst;
    int count, axis;
    const Type *type, *lines;
    int32_t length, parts, part_length;
    Buffer **totals, **results;
} Combining;

static Value *new_values(const Combining *job) { return ARENA_NEW(job->lowering->arena, Value, job->count); }

Value *combine(Lowering *lowering, Value opener, const Value *earlier, const Value *later) {
    const Inst *inst = ir_inst(lowering->tiles, opener);
    uint32_t count = inst->operand_count;
    Value *arguments = ARENA_NEW(lowering->arena, Value, 3 * (size_t)count), *combined = arguments + 2 * (size_t)count;
    for (uint32_t which = 0; which < count; which++) {
        arguments[which] = earlier[which];
        arguments[count + which] = later[which];
    }
    Value yield = inst->end - 1;
    lowering->arguments = arguments;
    cuda_lower_range(lowering, opener + 1, yield);
    lowering->arguments = NULL;
    for (uint32_t which = 0; which < count; which++)
        combined[which] = element_at(&lowering->elements, ir_inst(lowering->tiles, yield)->operands[which], NULL);
    return combined;
}

static Value *read_all(const Combining *job, Buffer **buffers, const Value *index) {
    Value *values = new_values(job);
    for (int which = 0; which < job->count; which++) values[which] = buffer_get(job->lowering, buffers[which], index);
    return values;
}

static void write_all(const Combining *job, Buffer **buffers, const Value *index, const Value *values) {
    for (int which = 0; which < job->count; which++)
        buffer_set(job->lowering, buffers[which], index, ir_bool(job->lowering->code, true), values[which]);
}

static Value *get_all(const Combining *job, const Value *variables) {
    Value *values = new_values(job);
    for (int which = 0; which < job->count; which++) values[which] = ir_get(job->lowering->code, variables[which]);
    return values;
}

static void set_all(const Combining *job, const Value *variables, const Value *values) {
    for (int which = 0; which < job->count; which++) ir_set(job->lowering->code, variables[which], values[which]);
}

static Value part_of(const Combining *job, Value item) {
    return ir_with_int(job->lowering->code, OP_REM, item, job->parts);
}

static Index line_of(const Combining *job, Value item) {
    Function *code = job->lowering->code;
    return unflatten(code, job->lines->shape, job->lines->rank, ir_with_int(code, OP_DIV, item, job->parts));
}

/* The index of the element that is `offset` into the item's part, counted in the direction of the scan. */
static Index locate(const Combining *job, Value item, Value offset) {
    Function *code = job->lowering->code;
    Value position = times_plus(job->lowering, part_of(job, item), job->part_length, offset);
    if (job->inst->op == OP_SCAN && job->inst->imm[1])
        position = ir_binary(code, OP_SUB, ir_i32(code, job->length - 1), position);
    return index_with_axis(line_of(job, item).at, job->lines->rank, job->axis, position);
}

/* Opens a loop over the item's part, from `first` on. */
static Index through_part(const Combining *job, Value item, int first) {
    Lowering *lowering = job->lowering;
    Value offset = ir_with_int(lowering->code, OP_ADD, open_repeat(lowering, job->part_length - first, 1), first);
    Value position = times_plus(lowering, part_of(job, item), job->part_length, offset);
    if (job->length % job->part_length)
        ir_only_if(lowering->code, ir_with_int(lowering->code, OP_LT, position, job->length));
    return locate(job, item, offset);
}

static Value *inputs_at(const Combining *job, const Value *index) {
    Value *values = new_values(job);
    for (int which = 0; which < job->count; which++)
        values[which] = element_at(&job->lowering->elements, job->inst->operands[which], index);
    return values;
}

static void run_through_parts(const Combining *job, const Value *running) {
    Lowering *lowering = job->lowering;
    bool scans = job->inst->op == OP_SCAN;
    Value outside = lowering->code->region;
    begin_step(lowering);
    Value item = deal_out(lowering, (int64_t)job->lines->count * job->parts), region = lowering->code->region;
    Index index = locate(job, item, ir_i32(lowering->code, 0));
    set_all(job, running, inputs_at(job, index.at));
    if (scans) write_all(job, job->results, index.at, get_all(job, running));
    if (job->part_length > 1) {
        index = through_part(job, item, 1);
        set_all(job, running, combine(lowering, job->opener, get_all(job, running), inputs_at(job, index.at)));
        if (scans) write_all(job, job->results, index.at, get_all(job, running));
        close_to(lowering, region);
    }
    if (job->parts > 1)
        write_all(job, job->totals, &item, get_all(job, running));
    else if (!scans)
        write_all(job, job->results, line_of(job, item).at, get_all(job, running));
    close_to(lowering, outside);
}

/* With several parts to a line there is at most one part to a thread, whose variables still hold its total. */
static void scan_totals(const Combining *job, const Value *running) {
    Lowering *lowering = job->lowering;
    Function *code = lowering->code;
    Value outside = code->region, item = lowering->thread;
    Value has_item = ir_with_int(code, OP_LT, item, (int64_t)job->lines->count * job->parts);
    Value round = open_repeat(lowering, 32 - __builtin_clz((unsigned)job->parts - 1), 1), region = code->region;
    Value distance = ir_binary(code, OP_SHL, ir_i32(code, 1), round), earlier = ir_binary(code, OP_SUB, item, distance);
    Value works = ir_and(code, has_item, ir_binary(code, OP_LE, distance, part_of(job, item)));
    begin_step(lowering);
    ir_only_if(code, works);
    set_all(job, running, combine(lowering, job->opener, read_all(job, job->totals, &earlier), get_all(job, running)));
    close_to(lowering, region);
    begin_step(lowering);
    ir_only_if(code, works);
    write_all(job, job->totals, &item, get_all(job, running));
    close_to(lowering, outside);

    begin_step(lowering);
    if (job->inst->op == OP_FOLD) {
        ir_only_if(code, ir_and(code, has_item, ir_with_int(code, OP_EQ, part_of(job, item), job->parts - 1)));
        write_all(job, job->results, line_of(job, item).at, get_all(job, running));
    } else {
        ir_only_if(code, ir_and(code, has_item, ir_with_int(code, OP_NE, part_of(job, item), 0)));
        earlier = ir_with_int(code, OP_SUB, item, 1);
        const Value *before = read_all(job, job->totals, &earlier);
        Index index = through_part(job, item, 0);
        write_all(job, job->results, index.at,
                  combine(lowering, job->opener, before, read_all(job, job->results, index.at)));
    }
    close_to(lowering, outside);
}

void cuda_combine_in_memory(Lowering *lowering, Value value) {
    const Function *tiles = lowering->tiles;
    const Inst *inst = ir_inst(tiles, value);
    Combining job = {
        lowering, value, inst, (int)inst->operand_count, (int)inst->imm[0], ir_type_of(tiles, inst->operands[0])};
    job.lines = ir_without_axis(tiles, job.type, job.axis);
    job.length = job.type->shape[job.axis];
    int32_t most_parts = lowering->plan->threads > job.lines->count ? lowering->plan->threads / job.lines->count : 1;
    job.part_length = ((job.length + most_parts - 1) / most_parts) | 1; /* odd, so that threads meet different banks */
    job.parts = (job.length + job.part_length - 1) / job.part_length;
    job.totals = ARENA_NEW(lowering->arena, Buffer *, job.count);
    job.results = ARENA_NEW(lowering->arena, Buffer *, job.count);
    Value *running = new_values(&job);
    for (int which = 0; which < job.count; which++) {
        const Type *type = element_type(lowering, inst->operands[which]);
        running[which] = IR(lowering->code, OP_VAR, .type = type);
        if (job.parts > 1) job.totals[which] = new_flat_buffer(lowering, type, (int64_t)job.lines->count * job.parts);
        job.results[which] =
            new_tile_buffer(lowering, ir_shaped_like(tiles, type, inst->op == OP_SCAN ? job.type : job.lines));
    }
    run_through_parts(&job, running);
    if (job.parts > 1) scan_totals(&job, running);
    for (Value later = inst->end; later < tiles->count; later++) {
        const Inst *result = ir_inst(tiles, later);
        if (result->op == OP_RESULT && result->operands[0] == value)
            lowering->locations[later].buffer = job.results[result->imm[0]];
    }
}
