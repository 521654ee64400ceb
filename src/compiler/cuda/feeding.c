/* Brings the factors of products to shared memory: from registers, or ahead of time by asynchronous copies. */
#include <string.h>

#include "compiler/cuda/lowering.h"

Buffer **stage_of(Lowering *lowering, const Product *product, int side) {
    return &lowering->homes[product->dot].stages[side];
}

static Buffer *new_stage(Lowering *lowering, const Product *product, int side, int copies) {
    const Factor *factor = &product->factors[side];
    const Type *type = ir_with_dtype(lowering->tiles, ir_type_of(lowering->tiles, factor->source), product->dtype);
    Buffer *buffer = *stage_of(lowering, product, side) = new_tile_buffer(lowering, type);
    buffer->bytes = factor_bytes(product, factor) * (size_t)copies;
    buffer->alignment = PANEL_ALIGNMENT;
    buffer->inner = factor->inner;
    buffer->panel_rows = factor->padded[1 - factor->inner];
    return buffer;
}

void publish_writes(Lowering *lowering) {
    if (lowering->plan->arch == 90) target_line(lowering, "fence_for_wgmma()");
}

void stage_factor(Lowering *lowering, const Product *product, int side) {
    const Factor *factor = &product->factors[side];
    const Placement *placement = &lowering->plan->values[factor->source];
    Buffer *buffer = new_stage(lowering, product, side, 1);
    Value region = lowering->code->region;
    if (factor->padded[factor->depth_axis] != buffer->type->shape[factor->depth_axis]) {
        begin_step(lowering);
        note_access(lowering, buffer, true);
        TARGET_DO(lowering, SAY(lowering, "((u64 *)%s)[$0] = 0", buffer->name),
                  deal_out(lowering, (int64_t)buffer->bytes / 8));
        close_to(lowering, region);
    }
    Layout blocked =
        layout_blocked(buffer->type, lowering->plan->threads, factor->inner, VECTOR_BYTES / type_size(buffer->type));
    spill_tile(lowering, buffer, factor->source, placement->in_registers ? placement->home : &blocked);
    publish_writes(lowering);
}

static bool staged_alike(const Factor *left, const Factor *right) {
    return left->inner == right->inner && left->depth_axis == right->depth_axis &&
           left->padded[0] == right->padded[0] && left->padded[1] == right->padded[1];
}

/* Attention often has one loop for the masked keys and one for the rest, which read the same query. */
void stage_hoisted_factors(Lowering *lowering, Value source) {
    for (int side = 0; side < 2; side++) {
        const Product *staged = NULL;
        for (const Product *product = lowering->plan->products; product; product = product->next) {
            const Factor *factor = &product->factors[side];
            if (!factor->hoisted || factor->source != source) continue;
            if (staged && staged->dtype == product->dtype && staged_alike(&staged->factors[side], factor))
                *stage_of(lowering, product, side) = *stage_of(lowering, staged, side);
            else
                stage_factor(lowering, staged = product, side);
        }
    }
}

/* A pipeline as it is being lowered. The copy that runs ahead has its own counter and variables. */
struct Feed {
    Value loop;
    const Pipeline *pipeline;
    const Arrivals *arrivals;
    Value *scalars;
    Value counter, stop, step, filling, draining;
};

static const Product *next_in_loop(const Lowering *lowering, const Feed *feed, const Product *product) {
    product = product ? product->next : lowering->plan->products;
    while (product && ir_inst(lowering->tiles, product->dot)->region != feed->loop) product = product->next;
    return product;
}

#define EACH_PRODUCT(product)                                                                                          \
    for (const Product *product = next_in_loop(lowering, feed, NULL); product;                                         \
         product = next_in_loop(lowering, feed, product))

static void select_stage(Lowering *lowering, const Feed *feed, Value stage) {
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        if (!product->factors[side].streamed) continue;
        (*stage_of(lowering, product, side))->shift =
            with_constant(lowering, OP_MUL, stage, (int64_t)factor_bytes(product, &product->factors[side]));
    }
}

/* Gives whether it went round. */
static Value advance(Lowering *lowering, const Feed *feed, Value variable) {
    Value next = with_constant(lowering, OP_ADD, var_get(lowering, variable), 1);
    Value wraps = with_constant(lowering, OP_EQ, next, feed->pipeline->stages);
    var_set(lowering, variable, ir_select(lowering->code, wraps, ir_i32(lowering->code, 0), next));
    return wraps;
}

static void *copy_of(Lowering *lowering, const void *by_value, size_t size) {
    return memcpy(arena_alloc(lowering->arena, lowering->tiles->count, size), by_value, lowering->tiles->count * size);
}

static bool is_streamed(const Lowering *lowering, const Feed *feed, Value value) {
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        if (product->factors[side].streamed && product->factors[side].source == value) return true;
    }
    return false;
}

static void copy_by_threads(Lowering *lowering, const Feed *feed, bool mapped) {
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        const Factor *factor = &product->factors[side];
        if (factor->streamed && !factor->map != mapped)
            cuda_lower_copy(lowering, factor->source, *stage_of(lowering, product, side));
    }
}

/* One thread tells the stage's barrier how many bytes will come, and that may be none. */
static void announce(Lowering *lowering, const Feed *feed, Value stage, size_t bytes) {
    only_if(lowering, with_constant(lowering, OP_EQ, lowering->warp_start, 0));
    only_if(lowering,
            IR(lowering->code, OP_TARGET_READ, .type = scalar_type(lowering, LL_BOOL), .string = "elected()"));
    TARGET_DO(lowering, SAY(lowering, "announce_bytes(%s + 8 * $0, %zu)", feed->arrivals->barriers->name, bytes),
              stage);
}

static void copy_in_bulk(Lowering *lowering, const Feed *feed, Value stage) {
    BulkCopy copies[LL_CUDA_MAX_TILE_MAPS];
    Value possible = ir_bool(lowering->code, true), thread = lowering->thread;
    size_t bytes = 0;
    begin_step(lowering);
    note_access(lowering, NULL, false);
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        const Factor *factor = &product->factors[side];
        if (!factor->map) continue;
        copies[factor->map - 1] = test_bulk_copy(lowering, factor);
        possible = both_true(lowering, possible, copies[factor->map - 1].possible);
        bytes += factor_bytes(product, factor);
    }
    Value branch = ir_unary(lowering->code, OP_IF, possible);
    announce(lowering, feed, stage, bytes);
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        const Factor *factor = &product->factors[side];
        if (!factor->map) continue;
        issue_bulk_copy(lowering, factor, *stage_of(lowering, product, side), copies[factor->map - 1], feed->arrivals,
                        stage);
    }
    close_to(lowering, branch);
    IR(lowering->code, OP_ELSE);
    /* So that this rare path's addresses are not computed before the loop, and held in registers through it. */
    lowering->thread = TARGET_READ(lowering, scalar_type(lowering, LL_I32), "opaque($0)", thread);
    copy_by_threads(lowering, feed, true);
    lowering->thread = thread;
    announce(lowering, feed, stage, 0);
}

/* Issues the copies of the next trip that has none yet. They form one group, which is empty past the last trip. */
static void fill_next_stage(Lowering *lowering, const Feed *feed) {
    Function *code = lowering->code;
    const Inst *loop = ir_inst(lowering->tiles, feed->loop);
    Value *scalars = lowering->scalars, region = code->region, counter = var_get(lowering, feed->counter),
          zero = ir_i64(code, 0);
    Home *homes = lowering->homes;
    lowering->scalars = copy_of(lowering, feed->scalars, sizeof(Value));
    lowering->homes = copy_of(lowering, homes, sizeof(Home));
    Value rises =
        both_true(lowering, ir_binary(code, OP_LT, zero, feed->step), ir_binary(code, OP_LT, counter, feed->stop));
    Value falls =
        both_true(lowering, ir_binary(code, OP_LT, feed->step, zero), ir_binary(code, OP_LT, feed->stop, counter));
    Value stage = var_get(lowering, feed->filling);
    select_stage(lowering, feed, stage);
    only_if(lowering, ir_binary(code, OP_OR, rises, falls));
    lowering->scalars[feed->loop] = ir_cast(code, counter, loop->type->dtype);
    for (Value value = feed->loop + 1; value < loop->end; value++) {
        if (!feed->pipeline->copied[value]) continue;
        lowering->homes[value] = (Home){0};
        if (!is_streamed(lowering, feed, value)) cuda_lower_range(lowering, value, value + 1);
    }
    copy_by_threads(lowering, feed, false);
    if (feed->arrivals) copy_in_bulk(lowering, feed, stage);
    close_to(lowering, region);
    target_line(lowering, "commit_copies()");
    var_set(lowering, feed->counter, ir_binary(code, OP_ADD, counter, feed->step));
    advance(lowering, feed, feed->filling);
    lowering->scalars = scalars;
    lowering->homes = homes;
}

static Value loop_bound(Lowering *lowering, Value loop, int which) {
    Value bound = element_at(&lowering->elements, ir_inst(lowering->tiles, loop)->operands[which], NULL);
    return ir_cast(lowering->code, bound, LL_I64);
}

static Value shadow(Lowering *lowering, Value initial, Value like) {
    Value variable = IR(lowering->code, OP_VAR, .type = ir_type_of(lowering->code, initial));
    alignments_assume(&lowering->alignments, variable, low_zeros(&lowering->plan->alignments, like));
    var_set(lowering, variable, initial);
    return variable;
}

static void touch_stages(Lowering *lowering, const Feed *feed, bool writes) {
    begin_step(lowering);
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        if (product->factors[side].streamed || (product->accumulator && !writes))
            note_access(lowering, *stage_of(lowering, product, side), writes);
    }
}

/* To global memory, whose fence is much slower than the one for shared memory alone. */
static bool follows_writes(const Function *tiles, Value loop) {
    while (ir_inst(tiles, loop)->region) loop = ir_inst(tiles, loop)->region;
    Value end = loop;
    while (ir_inst(tiles, end)->op != OP_END) end = ir_inst(tiles, end)->end;
    for (Value value = 1; value < end; value++)
        if (op_is(ir_inst(tiles, value)->op, WRITES)) return true;
    return false;
}

static void prime(Lowering *lowering, Feed *feed) {
    Value zero = ir_i32(lowering->code, 0), region = lowering->code->region;
    feed->scalars = copy_of(lowering, lowering->scalars, sizeof(Value));
    feed->counter = shadow(lowering, loop_bound(lowering, feed->loop, 0), feed->loop);
    feed->stop = loop_bound(lowering, feed->loop, 1);
    feed->step = loop_bound(lowering, feed->loop, 2);
    feed->draining = feed->arrivals ? feed->arrivals->stage : var_new(lowering, zero);
    feed->filling = var_new(lowering, var_get(lowering, feed->draining));
    for (Value value = feed->loop + 1; value < ir_inst(lowering->tiles, feed->loop)->end; value++) {
        const Inst *inst = ir_inst(lowering->tiles, value);
        if (inst->op != OP_SET || !feed->pipeline->copied[value]) continue;
        Value variable = inst->operands[0];
        feed->scalars[variable] = shadow(lowering, var_get(lowering, lowering->scalars[variable]), variable);
    }
    EACH_PRODUCT(product) for (int side = 0; side < 2; side++) {
        if (product->factors[side].streamed) new_stage(lowering, product, side, feed->pipeline->stages);
    }
    /* Or the path that skips the loop would set the sums between a product and its wait, and all products would wait.
     */
    EACH_PRODUCT(product) {
        if (product->accumulator) await_sums(lowering, lowering->homes[product->accumulator].array);
    }
    if (feed->arrivals) { /* the copy engine must see all that the threads have written */
        target_line(lowering,
                    follows_writes(lowering->tiles, feed->loop) ? "fence_for_bulk_copies()" : "fence_for_wgmma()");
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
    select_stage(lowering, feed, var_get(lowering, feed->draining));
}

static bool is_absorbed(Lowering *lowering, const Feed *feed, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    EACH_PRODUCT(product) {
        if ((inst->op == OP_GET || inst->op == OP_SET) && inst->operands[0] == product->accumulator) return true;
    }
    return is_streamed(lowering, feed, value);
}

/* The one barrier of a trip says both that its stage is full and that an older one is free. */
void cuda_lower_pipelined_loop(Lowering *lowering, Value loop) {
    Feed state = {loop, lowering->plan->values[loop].pipeline, lowering->homes[loop].arrivals}, *feed = &state;
    const Feed *outer = lowering->feed;
    Value region = lowering->code->region, end = ir_inst(lowering->tiles, loop)->end;
    prime(lowering, feed);
    lowering->feed = feed;
    cuda_lower_scalar(lowering, loop);
    target_line(lowering, SAY(lowering, "await_copies<%d>()", feed->pipeline->ahead - 1));
    lowering->step = IR(lowering->code, OP_BARRIER, .imm = {ALWAYS_NEEDED});
    if (!feed->pipeline->feeding_dot) fill_next_stage(lowering, feed);
    const Arrivals *arrivals = feed->arrivals;
    if (arrivals)
        TARGET_DO(lowering, SAY(lowering, "await_arrival(%s + 8 * $0, $1)", arrivals->barriers->name),
                  var_get(lowering, arrivals->stage), var_get(lowering, arrivals->phase));
    select_stage(lowering, feed, var_get(lowering, feed->draining));
    for (Value value = loop + 1, first = value; value <= end; value++) {
        if (value < end && !is_absorbed(lowering, feed, value)) continue;
        cuda_lower_range(lowering, first, value);
        first = value + 1;
    }
    Value went_round = ir_cast(lowering->code, advance(lowering, feed, feed->draining), LL_I32);
    if (arrivals)
        var_set(lowering, arrivals->phase,
                ir_binary(lowering->code, OP_XOR, var_get(lowering, arrivals->phase), went_round));
    close_to(lowering, region);
    lowering->feed = outer;
    EACH_PRODUCT(product) {
        if (product->accumulator) await_sums(lowering, lowering->homes[product->accumulator].array);
    }
    touch_stages(lowering, feed, false);
}
