/* A dot in a loop packs its right factors one below the other, in a panel. That serves two ends:
 *
 * - A thread's next program often loads the same blocks, and finds them packed already. Programs run in any order, so
 * one that has written nothing and waits for nothing cannot expect to see another's stores.
 * - AMX spends longer moving the sum than multiplying a shallow pair of factors. So a loop that only accumulates
 *   multiplies a batch of trips at once. */
#include "compiler/target/cpu/lower/products.h"

enum { BATCH_ROW_BYTES = 512, MAX_PANEL_BYTES = 1 << 19, MAX_SLOTS = 64 };

typedef struct Panel {
    Method method;
    int slots, batch; /* in trips. The last batch's slots serve all later trips. */
    const Type *slot_type;
    const Buffer *right, *left; /* `left` only if it batches */
    const Buffer *tags;         /* if it is kept between programs: the address and the stride of each slot's block */
    Value next;                 /* a variable: the slot of the next trip */
} Panel;

/* Whether the loop around a dot uses its sum for nothing but to add to it. */
static bool only_accumulates(const Lowering *lowering, Value dot) {
    const Function *tiles = lowering->tiles;
    const Inst *inst = ir_inst(tiles, dot);
    Value variable = lowering->plans[dot].location, start = inst->operands[2];
    if (!variable || lowering->plans[start].location != variable || lowering->plans[start].uses != 1 ||
        lowering->plans[dot].uses != 1 || ir_inst(tiles, start)->region != inst->region)
        return false;
    int accesses = 0;
    for (Value value = inst->region; value < ir_inst(tiles, inst->region)->end; value++) {
        const Inst *other = ir_inst(tiles, value);
        if (other->op == OP_LEAVE && other->operands[0] < inst->region) return false;
        accesses += (other->op == OP_GET || other->op == OP_SET) && other->operands[0] == variable;
    }
    return accesses == 2;
}

static bool may_reuse_loads(const Lowering *lowering, Value dot) {
    const Function *tiles = lowering->tiles;
    Value source = ir_inst(tiles, dot)->operands[1];
    while (!lowering->plans[source].kept &&
           (ir_inst(tiles, source)->op == OP_PERMUTE || ir_inst(tiles, source)->op == OP_CAST))
        source = ir_inst(tiles, source)->operands[0];
    const Inst *load = ir_inst(tiles, source);
    if (load->op != OP_LOAD || lowering->plans[source].kept || !lowering->plans[load->operands[0]].index_cost)
        return false;
    for (Value value = 1; value < ir_inst(tiles, ir_outermost(tiles, dot))->end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (op_is(inst->op, WRITES) || inst->op == OP_LOOP || (inst->op == OP_LOAD && inst->imm[0])) return false;
    }
    return true;
}

static const Buffer *matrix_buffer(Lowering *lowering, ll_dtype dtype, int32_t rows, int32_t columns, Value from,
                                   Value until) {
    return new_buffer(lowering, ir_type(lowering->out, dtype, 0, 2, (int32_t[]){rows, columns}), 1, from, until);
}

static Panel *plan_panel(Lowering *lowering, Value value) {
    const Inst *dot = ir_inst(lowering->tiles, value);
    if (dot->op != OP_DOT || dot->type->rank != 2 || ir_inst(lowering->tiles, dot->region)->op != OP_FOR) return NULL;
    Panel plan = {choose_method(lowering, dot), .batch = 1};
    const Method *method = &plan.method;
    plan.slot_type = packed_type(lowering->out, method, ir_type_of(lowering->tiles, dot->operands[1]));
    int room = MAX_PANEL_BYTES / (plan.slot_type->count * type_size(plan.slot_type));
    if (room > MAX_SLOTS) room = MAX_SLOTS;
    int row_bytes = method->depth * (int)ll_dtype_size(method->factor);
    if (method->engine == ENGINE_MATRICES && only_accumulates(lowering, value))
        while (2 * plan.batch <= room && 2 * plan.batch * row_bytes <= BATCH_ROW_BYTES &&
               method->rows * BATCH_ROW_BYTES <= MAX_PANEL_BYTES)
            plan.batch *= 2;
    bool is_kept = method->rows > MAX_UNPACKED_ROWS && room >= 2 && may_reuse_loads(lowering, value);
    if (!is_kept && plan.batch == 1) return NULL;
    plan.slots = is_kept ? room / plan.batch * plan.batch : plan.batch;
    if (is_kept) plan.tags = matrix_buffer(lowering, LL_I64, plan.slots, 2, 0, lowering->tiles->count);
    Panel *panel = ARENA_NEW(&lowering->out->context->arena, Panel, 1);
    *panel = plan;
    return panel;
}

size_t plan_panels(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    lowering->panels = ARENA_NEW(&tiles->context->arena, Panel *, tiles->count);
    for (Value value = 1; value < tiles->count && !lowering->plain; value++)
        lowering->panels[value] = plan_panel(lowering, value);
    size_t tag_bytes = lowering->scratch_bytes;
    for (Value value = 1; value < tiles->count; value++) {
        Panel *panel = lowering->panels[value];
        if (!panel) continue;
        Value loop = ir_inst(tiles, value)->region, end = ir_inst(tiles, loop)->end;
        const Type *slot = panel->slot_type;
        panel->right = matrix_buffer(lowering, slot->dtype, panel->slots * slot->shape[0], slot->shape[1],
                                     panel->tags ? 0 : loop, panel->tags ? tiles->count : end);
        if (panel->batch > 1)
            panel->left = matrix_buffer(lowering, panel->method.factor, panel->method.rows,
                                        panel->batch * panel->method.depth, loop, end);
    }
    return tag_bytes;
}

static View slot_view(Lowering *lowering, const Panel *panel, Value slot) {
    Function *out = lowering->out;
    View view = view_of_buffer(lowering, panel->right);
    view.first = view_address(lowering, &view,
                              (Value[]){ir_with_int(out, OP_MUL, slot, panel->slot_type->shape[0]), ir_i32(out, 0)});
    view.type = panel->slot_type;
    return view;
}

/* Whether the slot holds this block already. From now on it is said to. */
static Value claim(Lowering *lowering, const Panel *panel, Value slot, const View *right) {
    Function *out = lowering->out;
    if (!panel->tags || right->buffer) return ir_bool(out, false);
    Value address = ir_select(out, right->in_tensor, ir_bitcast(out, right->first, LL_I64), ir_i64(out, 0));
    Value tag[] = {address, right->strides[1 - right->inner_axis]}, holds = right->in_tensor;
    for (int part = 0; part < 2; part++) {
        Value index[] = {slot, ir_i32(out, part)};
        holds = ir_and(out, holds, ir_binary(out, OP_EQ, buffer_read(lowering, panel->tags, index), tag[part]));
        buffer_write(lowering, panel->tags, index, tag[part]);
    }
    return holds;
}

/* Gives the slot, and adds to the call's prefetches what the next batch is likely to read. */
static Value fill_slot(Lowering *lowering, const Panel *panel, Call *call, const View *right) {
    Function *out = lowering->out;
    Value slot = ir_get(out, panel->next), was_there = claim(lowering, panel, slot, right);
    View packed = slot_view(lowering, panel, slot);
    ir_unary(out, OP_IF, ir_not(out, was_there));
    pack_right(lowering, &panel->method, &packed, right);
    IR(out, OP_END);
    Value next = ir_with_int(out, OP_ADD, slot, 1);
    next = ir_select(out, ir_with_int(out, OP_EQ, next, panel->slots), ir_i32(out, panel->slots - panel->batch), next);
    ir_set(out, panel->next, next);
    Value *ahead = fetch_ahead(lowering, call, right, 0, panel->batch * panel->method.depth);
    if (ahead) {
        Value kept = IR(out, OP_BITCAST, .type = ir_type_of(out, ahead[AHEAD_ADDRESS]),
                        OPERANDS(slot_view(lowering, panel, next).first));
        ahead[AHEAD_ADDRESS] = ir_select(out, was_there, kept, ahead[AHEAD_ADDRESS]);
        ahead[AHEAD_STRIDE] = ir_select(out, was_there, ir_cast(out, ahead[AHEAD_BYTES], LL_I64), ahead[AHEAD_STRIDE]);
    }
    return slot;
}

bool pack_into_panel(Lowering *lowering, Call *call, View *right) {
    const Panel *panel = lowering->panels[lowering->position];
    if (!panel || right->buffer) return false;
    *right = slot_view(lowering, panel, fill_slot(lowering, panel, call, right));
    return true;
}

/* Of so many trips, up to the slot `end`. */
static void multiply_batch(Lowering *lowering, Value dot, Call *call, Value trips, Value end) {
    Function *out = lowering->out;
    const Panel *panel = lowering->panels[dot];
    View left = view_of_buffer(lowering, panel->left),
         right = slot_view(lowering, panel, ir_binary(out, OP_SUB, end, trips));
    call->at[DOT_DEPTH] = ir_with_int(out, OP_MUL, trips, panel->method.depth);
    call->at[DOT_FRESH] = ir_bool(out, false);
    multiply(lowering, call, &panel->method, &left, &right, lowering->buffers[dot]);
}

bool add_to_batch(Lowering *lowering, const View *left, const View *right) {
    Function *out = lowering->out;
    const Panel *panel = lowering->panels[lowering->position];
    if (!panel || !panel->left) return false;
    Call call = {.count = DOT_AHEAD};
    fetch_ahead(lowering, &call, left, 1, panel->batch * panel->method.depth);
    Value slot = fill_slot(lowering, panel, &call, right), turn = ir_with_int(out, OP_AND, slot, panel->batch - 1);
    View part = view_of_buffer(lowering, panel->left);
    part.first =
        view_address(lowering, &part, (Value[]){ir_i32(out, 0), ir_with_int(out, OP_MUL, turn, panel->method.depth)});
    part.type = ir_with_dtype(out, left->type, panel->method.factor);
    copy_view(lowering, &part, left);
    ir_unary(out, OP_IF, ir_with_int(out, OP_EQ, turn, panel->batch - 1));
    multiply_batch(lowering, lowering->position, &call, ir_i32(out, panel->batch), ir_with_int(out, OP_ADD, slot, 1));
    IR(out, OP_END);
    return true;
}

void start_panels(Lowering *lowering) {
    Value loop = lowering->position;
    for (Value dot = loop; dot < ir_inst(lowering->tiles, loop)->end; dot++)
        if (lowering->panels[dot] && ir_inst(lowering->tiles, dot)->region == loop)
            lowering->panels[dot]->next = ir_accumulator(lowering->out, OP_ADD, ir_scalar_type(lowering->out, LL_I32));
}

void finish_panels(Lowering *lowering) {
    Function *out = lowering->out;
    Value loop = ir_inst(lowering->tiles, lowering->position - 1)->region;
    if (ir_inst(lowering->tiles, loop)->end != lowering->position) return; /* the region is empty */
    for (Value dot = loop; dot < lowering->position; dot++) {
        const Panel *panel = lowering->panels[dot];
        if (!panel || !panel->left || ir_inst(lowering->tiles, dot)->region != loop) continue;
        Value end = ir_get(out, panel->next), trips = ir_with_int(out, OP_AND, end, panel->batch - 1);
        ir_unary(out, OP_IF, ir_with_int(out, OP_NE, trips, 0));
        multiply_batch(lowering, dot, &(Call){.count = DOT_AHEAD}, trips, end);
        IR(out, OP_END);
    }
}
