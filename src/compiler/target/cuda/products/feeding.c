/* Lowers a pipelined loop, whose loads reach shared memory ahead of time by asynchronous copies. */
#include <string.h>

#include "compiler/target/cuda/lower/lowering.h"

/* A pipeline as it is being lowered. The copy that runs ahead has its own counter and variables. */
struct Feed {
    Value loop;
    const Pipeline *pipeline;
    const Arrivals *arrivals;
    Value *scalars;
    Value counter, stop, step, filling, draining;
    Span *written; /* by store or atomic: variables that hold all that it may have written so far */
};

#define EACH_PRODUCT(product) FOR_EACH_PRODUCT(product, lowering->plan, feed->loop)
#define EACH_STREAM(stream) for (const Stream *stream = feed->pipeline->streams; stream; stream = stream->next)

static void select_stage(Lowering *lowering, const Feed *feed, Value stage) {
    EACH_STREAM(stream) {
        lowering->locations[stream->load].buffer->shift =
            ir_with_int(lowering->code, OP_MUL, stage, (int64_t)stream->stage_bytes);
    }
}

/* Gives whether it went round. */
static Value advance(Lowering *lowering, const Feed *feed, Value variable) {
    Value next = ir_with_int(lowering->code, OP_ADD, ir_get(lowering->code, variable), 1);
    Value wraps = ir_with_int(lowering->code, OP_EQ, next, feed->pipeline->stages);
    ir_set(lowering->code, variable, ir_select(lowering->code, wraps, ir_i32(lowering->code, 0), next));
    return wraps;
}

static void *copy_of(Lowering *lowering, const void *by_value, size_t size) {
    return memcpy(arena_alloc(lowering->arena, lowering->tiles->count, size), by_value, lowering->tiles->count * size);
}

/* At a tensor's edge, the threads copy the tiles that are irregular, and the engine still brings the others. */
static void copy_in_bulk(Lowering *lowering, const Feed *feed, Value stage) {
    Function *code = lowering->code;
    BulkCopy copies[LL_CUDA_MAX_TILE_MAPS];
    Value thread = lowering->thread, region = code->region, bytes = ir_i32(code, 0);
    begin_step(lowering);
    note_access(lowering, NULL, false);
    EACH_STREAM(stream) {
        if (!stream->map) continue;
        BulkCopy copy = copies[stream->map - 1] = test_bulk_copy(lowering, stream);
        Value own = ir_select(code, copy.possible, ir_i32(code, (int64_t)stream->stage_bytes), ir_i32(code, 0));
        bytes = ir_binary(code, OP_ADD, bytes, own);
    }
    /* One thread tells the stage's barrier how many bytes will come, and that may be none. */
    ir_only_if(code, ir_with_int(code, OP_EQ, lowering->warp_start, 0));
    ir_only_if(code, IR(code, OP_ELECTED));
    DO(lowering, OP_ANNOUNCE_BYTES, feed->arrivals->barriers->address, stage, bytes);
    Value elected = code->region;
    EACH_STREAM(stream) {
        if (!stream->map) continue;
        ir_only_if(code, copies[stream->map - 1].possible);
        issue_bulk_copy(lowering, stream, copies[stream->map - 1], feed->arrivals, stage);
        close_to(lowering, elected);
    }
    close_to(lowering, region);
    EACH_STREAM(stream) {
        if (!stream->map) continue;
        ir_only_if(code, ir_not(code, copies[stream->map - 1].possible));
        /* So that this rare path's addresses are not computed before the loop, and held in registers through it. */
        lowering->thread = IR(code, OP_OPAQUE, .type = ir_type_of(code, thread), OPERANDS(thread));
        cuda_lower_copy(lowering, stream);
        lowering->thread = thread;
        close_to(lowering, region);
    }
}

/* Issues the copies of the next trip that has none yet. They form one group, which is empty past the last trip. */
static void fill_next_stage(Lowering *lowering, const Feed *feed) {
    Function *code = lowering->code;
    const Inst *loop = ir_inst(lowering->tiles, feed->loop);
    Value *scalars = lowering->scalars, region = code->region, counter = ir_get(code, feed->counter),
          zero = ir_i64(code, 0);
    Location *locations = lowering->locations;
    lowering->scalars = copy_of(lowering, feed->scalars, sizeof(Value));
    lowering->locations = copy_of(lowering, locations, sizeof(Location));
    Value rises = ir_and(code, ir_binary(code, OP_LT, zero, feed->step), ir_binary(code, OP_LT, counter, feed->stop));
    Value falls = ir_and(code, ir_binary(code, OP_LT, feed->step, zero), ir_binary(code, OP_LT, feed->stop, counter));
    Value stage = ir_get(code, feed->filling);
    select_stage(lowering, feed, stage);
    ir_only_if(code, ir_binary(code, OP_OR, rises, falls));
    lowering->scalars[feed->loop] = ir_cast(code, counter, loop->type->dtype);
    for (Value value = feed->loop + 1; value < loop->end; value++) {
        if (!feed->pipeline->copied[value] || lowering->plan->values[value].stream) continue;
        lowering->locations[value] = (Location){0};
        cuda_lower_range(lowering, value, value + 1);
    }
    EACH_STREAM(stream) {
        if (!stream->map) cuda_lower_copy(lowering, stream);
    }
    if (feed->arrivals) copy_in_bulk(lowering, feed, stage);
    close_to(lowering, region);
    IR(code, OP_COMMIT_COPIES);
    ir_set(code, feed->counter, ir_binary(code, OP_ADD, counter, feed->step));
    advance(lowering, feed, feed->filling);
    lowering->scalars = scalars;
    lowering->locations = locations;
}

static Value loop_bound(Lowering *lowering, Value loop, int which) {
    Value bound = element_at(&lowering->elements, ir_inst(lowering->tiles, loop)->operands[which], NULL);
    return ir_cast(lowering->code, bound, LL_I64);
}

static Value shadow(Lowering *lowering, Value initial, Value like) {
    Value variable = IR(lowering->code, OP_VAR, .type = ir_type_of(lowering->code, initial));
    assume_zeros(&lowering->facts, variable, low_zeros(lowering->plan->facts, like));
    ir_set(lowering->code, variable, initial);
    return variable;
}

static void touch_stages(Lowering *lowering, const Feed *feed, bool writes) {
    begin_step(lowering);
    EACH_STREAM(stream) note_access(lowering, lowering->locations[stream->load].buffer, writes);
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        if (product->accumulator && !writes) note_access(lowering, *stage_of(lowering, product, side), false);
    }
}

static void make_ring(Lowering *lowering, const Stream *stream, int stages) {
    const Type *type = ir_type_of(lowering->tiles, stream->load);
    Buffer *ring =
        stream->panels.rows ? new_panel_buffer(lowering, type, stream->panels) : new_tile_buffer(lowering, type);
    ring->bytes *= (size_t)stages;
    ring->needs_shared = true;
    lowering->locations[stream->load].buffer = ring;
}

/* To global memory, whose fence is much slower than the one for shared memory alone. */
static bool follows_writes(const Function *tiles, Value loop) {
    Value end = ir_outermost(tiles, loop);
    while (ir_inst(tiles, end)->op != OP_END) end = ir_inst(tiles, end)->end;
    for (Value value = 1; value < end; value++)
        if (op_is(ir_inst(tiles, value)->op, WRITES)) return true;
    return false;
}

static void start_watching_writes(Lowering *lowering, Feed *feed) {
    feed->written = ARENA_NEW(lowering->arena, Span, lowering->tiles->count);
    for (Value value = feed->loop + 1; value < ir_inst(lowering->tiles, feed->loop)->end; value++)
        if (ir_inst(lowering->tiles, value)->op == OP_STORE || ir_inst(lowering->tiles, value)->op == OP_ATOMIC)
            feed->written[value] = (Span){.start = ir_variable(lowering->code, ir_i64(lowering->code, INT64_MAX)),
                                          ir_variable(lowering->code, ir_i64(lowering->code, INT64_MIN))};
}

static Span span_of_access(Lowering *lowering, Value access) {
    Ranges ranges = {lowering->tiles, lowering->code, lowering->plan->facts, range_of_scalar, &lowering->elements};
    elements_forget(&lowering->elements);
    return span_of(&ranges, ir_inst(lowering->tiles, access)->operands[0]);
}

static void note_written(Lowering *lowering, const Feed *feed, Value write) {
    Span span = span_of_access(lowering, write), all = feed->written[write];
    ir_set(lowering->code, all.start, ir_binary(lowering->code, OP_MIN, ir_get(lowering->code, all.start), span.start));
    ir_set(lowering->code, all.end, ir_binary(lowering->code, OP_MAX, ir_get(lowering->code, all.end), span.end));
}

/* Where the load stands in the kernel: copies it again, if the loop may have written to it since the first copy. */
static void refresh(Lowering *lowering, const Feed *feed, const Stream *stream) {
    Function *code = lowering->code;
    Value region = code->region, is_stale = ir_bool(code, false);
    Span span = {0};
    for (Value value = feed->loop + 1; value < ir_inst(lowering->tiles, feed->loop)->end; value++) {
        Span written = feed->written[value];
        if (!written.start) continue;
        if (!span.start) span = span_of_access(lowering, stream->load);
        Value meets = ir_and(code, ir_binary(code, OP_LT, span.start, ir_get(code, written.end)),
                             ir_binary(code, OP_LT, ir_get(code, written.start), span.end));
        is_stale = ir_binary(code, OP_OR, is_stale, meets);
    }
    if (!span.start) return;
    ir_only_if(code, is_stale);
    cuda_lower_copy(lowering, stream);
    IR(code, OP_COMMIT_COPIES);
    IR(code, OP_AWAIT_COPIES);
    lowering->step = IR(code, OP_BARRIER, .imm = {ALWAYS_NEEDED});
    close_to(lowering, region);
}

static void prime(Lowering *lowering, Feed *feed) {
    Value zero = ir_i32(lowering->code, 0), region = lowering->code->region;
    feed->scalars = copy_of(lowering, lowering->scalars, sizeof(Value));
    feed->counter = shadow(lowering, loop_bound(lowering, feed->loop, 0), feed->loop);
    feed->stop = loop_bound(lowering, feed->loop, 1);
    feed->step = loop_bound(lowering, feed->loop, 2);
    feed->draining = feed->arrivals ? feed->arrivals->stage : ir_variable(lowering->code, zero);
    feed->filling = ir_variable(lowering->code, ir_get(lowering->code, feed->draining));
    for (Value value = feed->loop + 1; value < ir_inst(lowering->tiles, feed->loop)->end; value++) {
        const Inst *inst = ir_inst(lowering->tiles, value);
        if (inst->op != OP_SET || !feed->pipeline->copied[value]) continue;
        Value variable = inst->operands[0];
        feed->scalars[variable] = shadow(lowering, ir_get(lowering->code, lowering->scalars[variable]), variable);
    }
    start_watching_writes(lowering, feed);
    EACH_STREAM(stream) make_ring(lowering, stream, feed->pipeline->stages);
    /* Or the path that skips the loop would set the sums between a product and its wait, and all products would wait.
     */
    EACH_PRODUCT(product) {
        if (product->accumulator) await_sums(lowering, lowering->locations[product->accumulator].array);
    }
    if (feed->arrivals) { /* the copy engine must see all that the threads have written */
        IR(lowering->code, follows_writes(lowering->tiles, feed->loop) ? OP_FENCE_FOR_COPIES : OP_FENCE_FOR_WGMMA);
        IR(lowering->code, OP_BARRIER, .imm = {ALWAYS_NEEDED});
    }
    touch_stages(lowering, feed, true);
    open_repeat(lowering, feed->pipeline->ahead, 1);
    fill_next_stage(lowering, feed);
    close_to(lowering, region);
}

void feed_while_multiplying(Lowering *lowering, Value dot) {
    const Feed *feed = lowering->feed;
    if (!feed || feed->pipeline->feeding_dot != dot) return;
    fill_next_stage(lowering, feed);
    select_stage(lowering, feed, ir_get(lowering->code, feed->draining));
}

static bool keeps_sum_in_flight(Lowering *lowering, const Feed *feed, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    EACH_PRODUCT(product) {
        if ((inst->op == OP_GET || inst->op == OP_SET) && inst->operands[0] == product->accumulator) return true;
    }
    return false;
}

static void lower_trip(Lowering *lowering, const Feed *feed) {
    Value first = feed->loop + 1, end = ir_inst(lowering->tiles, feed->loop)->end;
    for (Value value = first; value < end; value++) {
        const Stream *stream =
            ir_inst(lowering->tiles, value)->region == feed->loop ? lowering->plan->values[value].stream : NULL;
        bool writes = feed->written[value].start;
        if (!stream && !writes && !keeps_sum_in_flight(lowering, feed, value)) continue;
        cuda_lower_range(lowering, first, value + writes);
        first = value + 1;
        if (writes) note_written(lowering, feed, value);
        if (!stream) continue;
        refresh(lowering, feed, stream);
        finish_location(lowering, value);
    }
    cuda_lower_range(lowering, first, end);
}

/* The one barrier of a trip says both that its stage is full and that an older one is free. */
void cuda_lower_pipelined_loop(Lowering *lowering, Value loop) {
    Feed state = {loop, lowering->plan->values[loop].pipeline, lowering->locations[loop].arrivals}, *feed = &state;
    const Feed *outer = lowering->feed;
    Value region = lowering->code->region;
    prime(lowering, feed);
    lowering->feed = feed;
    cuda_lower_scalar(lowering, loop);
    heed_requests_in_pipeline(lowering, loop);
    IR(lowering->code, OP_AWAIT_COPIES, .imm = {feed->pipeline->ahead - 1});
    lowering->step = IR(lowering->code, OP_BARRIER, .imm = {ALWAYS_NEEDED});
    if (!feed->pipeline->feeding_dot) fill_next_stage(lowering, feed);
    const Arrivals *arrivals = feed->arrivals;
    if (arrivals)
        DO(lowering, OP_AWAIT_ARRIVAL, arrivals->barriers->address, ir_get(lowering->code, arrivals->stage),
           ir_get(lowering->code, arrivals->phase));
    select_stage(lowering, feed, ir_get(lowering->code, feed->draining));
    lower_trip(lowering, feed);
    Value went_round = ir_cast(lowering->code, advance(lowering, feed, feed->draining), LL_I32);
    if (arrivals)
        ir_set(lowering->code, arrivals->phase,
               ir_binary(lowering->code, OP_XOR, ir_get(lowering->code, arrivals->phase), went_round));
    close_to(lowering, region);
    lowering->feed = outer;
    EACH_PRODUCT(product) {
        if (product->accumulator) await_sums(lowering, lowering->locations[product->accumulator].array);
    }
    touch_stages(lowering, feed, false);
}
