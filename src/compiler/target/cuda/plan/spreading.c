/* Layouts spread from the largest tiles outwards. A tile takes the layout of a neighbour unless that would stop its own
 * accesses from coalescing; where two layouts meet, lowering passes the tile through shared memory. */
#include <stdlib.h>

#include "compiler/target/cuda/plan/planner.h"

enum { FEW_SLOTS = 8, SECTOR_BYTES = 32, OLDEST_ARCH_TO_ADD_VECTORS = 90 };

/* An atomic that can move vectors, as a store does. */
static bool only_adds_floats(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->tiles, value);
    return inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_ADD && !planner->plan.values[value].uses &&
           type_is_float(inst->type) && (type_size(inst->type) == 2 || type_size(inst->type) == 4) &&
           planner->plan.arch >= OLDEST_ARCH_TO_ADD_VECTORS;
}

static const Type *swept_type(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->tiles, value);
    if (node_of(planner, value) != value) return NULL;
    if ((inst->op >= OP_LOAD && inst->op <= OP_ASM) || inst->op == OP_REDUCE || inst->op == OP_HISTOGRAM ||
        inst->op == OP_ASSERT || (op_is(inst->op, COMBINES) && !made_in_memory(planner, inst)))
        return ir_type_of(planner->tiles, inst->operands[0]);
    return planner->plan.values[value].kept ? inst->type : NULL;
}

static void connect(Planner *planner, Value reader, Value value, const int8_t *along) {
    const Inst *inst = ir_inst(planner->tiles, value);
    Node *node = &planner->nodes[value];
    if (!planner->plan.values[value].reads_kept || node->visitor == reader || made_in_memory(planner, inst)) return;
    node->visitor = reader;
    if (planner->plan.values[value].kept) {
        Edge *edge = ARENA_NEW(planner->arena, Edge, 1);
        *edge = (Edge){node_of(planner, reader), node_of(planner, value), inst->type->count};
        for (int axis = 0; axis < inst->type->rank; axis++)
            edge->along[axis] = (int8_t)(inst->type->shape[axis] == 1 ? NO_AXIS : along[axis]);
        edge->next_of_user = planner->nodes[edge->user].sources;
        edge->next_of_source = planner->nodes[edge->source].users;
        planner->nodes[edge->user].sources = planner->nodes[edge->source].users = edge;
        return;
    }
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        int8_t inner[IR_MAX_RANK] = {0};
        int source_axes[IR_MAX_RANK];
        bool is_viewed = !slot && op_is(inst->op, VIEW);
        if (is_viewed && !follow_axes(inst, ir_type_of(planner->tiles, inst->operands[0]), source_axes)) continue;
        for (int axis = 0; is_viewed && axis < inst->type->rank; axis++)
            if (source_axes[axis] >= 0) inner[source_axes[axis]] = along[axis];
        connect(planner, reader, inst->operands[slot], is_viewed ? inner : along);
    }
}

static void connect_all(Planner *planner) {
    const int8_t *contiguous_axes = find_contiguous_axes(planner->tiles, planner->plan.facts);
    int8_t straight[IR_MAX_RANK];
    for (int axis = 0; axis < IR_MAX_RANK; axis++) straight[axis] = (int8_t)axis;
    for (Value value = 1; value < planner->tiles->count; value++) {
        const Inst *inst = ir_inst(planner->tiles, value);
        Node *node = &planner->nodes[value];
        Placement *placement = &planner->plan.values[value];
        bool moves_memory = inst->op == OP_LOAD || inst->op == OP_STORE || only_adds_floats(planner, value);
        node->value = value;
        node->swept = swept_type(planner, value);
        placement->contiguous_axis = moves_memory ? contiguous_axes[inst->operands[0]] : NO_AXIS;
        node->urgency = inst->op == OP_DOT ? 2 : placement->contiguous_axis != NO_AXIS;
        uint32_t first = inst->op == OP_DOT ? 2 : inst->op == OP_SET;
        for (uint32_t slot = first; slot < inst->operand_count && (node->swept || inst->op == OP_SET); slot++)
            connect(planner, value, inst->operands[slot], straight);
    }
}

/* Every thread goes through the totals of all the warps in its lines, which should not be far more than its elements.
 */
static bool suits_combining(const Layout *layout, int axis) {
    const AxisLayout *along = &layout->axes[axis];
    int warps = 1 << __builtin_popcount(axis_thread_mask(along) / WARP_SIZE);
    for (int other = 0; other < layout->rank; other++)
        if (axis_padded(&layout->axes[other])) return false;
    return axis_is_nested(along) && layout_slots(layout) <= MAX_ORDERED_SLOTS &&
           (warps <= axis_run(along) || layout_slots(layout) == axis_run(along));
}

static bool drops_axis(Op op) { return op == OP_REDUCE || op == OP_FOLD; }

static bool accepts(const Planner *planner, Value value, const Layout *layout) {
    const Inst *inst = ir_inst(planner->tiles, value);
    int axis = planner->plan.values[value].contiguous_axis;
    if (planner->plan.values[value].sweep || inst->op == OP_DOT) return false;
    if (inst->op == OP_SORT) return made_in_memory(planner, inst);
    if (op_is(inst->op, COMBINES)) return suits_combining(layout, (int)inst->imm[0]);
    if (axis == NO_AXIS) return true;
    bool replicated = layout_thread_mask(layout) != (uint32_t)planner->plan.threads - 1;
    if (replicated && layout_slots(layout) <= FEW_SLOTS) return true;
    int32_t run = axis_warp_run(&layout->axes[axis]);
    return run >= layout->axes[axis].extent || run * accessed_size(planner->tiles, inst) >= SECTOR_BYTES;
}

static Layout whole_layout(const Type *type) { return layout_blocked(type, 1, 0, 1); }

static void assign(Planner *planner, Value value, const Layout *layout) {
    const Inst *inst = ir_inst(planner->tiles, value);
    Layout *copies = ARENA_NEW(planner->arena, Layout, 1 + drops_axis(inst->op));
    copies[0] = *layout;
    if (drops_axis(inst->op)) copies[1] = layout_without_axis(layout, (int)inst->imm[inst->op == OP_REDUCE]);
    planner->plan.values[value].sweep = copies;
    planner->plan.values[value].location = copies + drops_axis(inst->op);
}

static bool offer_to_source(Planner *planner, const Edge *edge) {
    const Layout *sweep = planner->plan.values[edge->user].sweep;
    const Type *type = planner->nodes[edge->source].swept;
    if (drops_axis(ir_inst(planner->tiles, edge->source)->op)) return false;
    if (type->count < planner->nodes[edge->user].swept->count && !plan_unrolls(&planner->plan, sweep)) return false;
    Layout layout = whole_layout(type);
    for (int axis = 0; axis < type->rank; axis++)
        if (edge->along[axis] != NO_AXIS) layout.axes[axis] = sweep->axes[edge->along[axis]];
    if (!accepts(planner, edge->source, &layout)) return false;
    assign(planner, edge->source, &layout);
    return true;
}

static bool offer_to_user(Planner *planner, const Edge *edge) {
    const Layout *location = planner->plan.values[edge->source].location;
    const Type *type = planner->nodes[edge->user].swept;
    if (type->count != edge->count) return false;
    Layout layout = whole_layout(type);
    for (int axis = 0; axis < location->rank; axis++)
        if (edge->along[axis] != NO_AXIS) layout.axes[edge->along[axis]] = location->axes[axis];
    if (!accepts(planner, edge->user, &layout)) return false;
    assign(planner, edge->user, &layout);
    return true;
}

static void spread_from(Planner *planner, Value seed, Value *queue) {
    size_t head = 0, tail = 0;
    for (queue[tail++] = seed; head < tail; head++) {
        const Node *node = &planner->nodes[queue[head]];
        for (const Edge *edge = node->users; edge; edge = edge->next_of_source)
            if (!planner->plan.values[edge->user].sweep && offer_to_user(planner, edge)) queue[tail++] = edge->user;
        for (const Edge *edge = node->sources; edge; edge = edge->next_of_user)
            if (!planner->plan.values[edge->source].sweep && offer_to_source(planner, edge))
                queue[tail++] = edge->source;
    }
}

/* One vector of the widest element among the accesses of this size, so that none of them splits a sector. */
static int choose_run(Planner *planner, const Type *type) {
    if (planner->run_count == type->count) return planner->run;
    int widest = 1;
    for (Value value = 1; value < planner->tiles->count; value++) {
        if (planner->plan.values[value].contiguous_axis == NO_AXIS || planner->nodes[value].swept->count != type->count)
            continue;
        int size = accessed_size(planner->tiles, ir_inst(planner->tiles, value));
        if (size > widest) widest = size;
    }
    planner->run_count = type->count;
    return planner->run = VECTOR_BYTES / widest;
}

static Layout preferred_layout(Planner *planner, const Node *node) {
    const Type *type = node->swept;
    int inner = planner->plan.values[node->value].contiguous_axis;
    Layout layout;
    if (plan_product(&planner->plan, node->value, &layout)) return layout;
    const Inst *inst = ir_inst(planner->tiles, node->value);
    if ((op_is(inst->op, COMBINES) || inst->op == OP_SORT) && !made_in_memory(planner, inst))
        return layout_in_runs(type, planner->plan.threads, (int)inst->imm[0],
                              inst->op == OP_SORT || inst->imm[0] == type->rank - 1);
    if (inner != NO_AXIS && node->is_factor)
        return layout_blocked(type, planner->plan.threads, inner,
                              VECTOR_BYTES / type_size(ir_type_of(planner->tiles, node->value)));
    if (inner != NO_AXIS) return layout_blocked(type, planner->plan.threads, inner, choose_run(planner, type));
    return layout_blocked(type, planner->plan.threads, type->rank - 1, inst->op == OP_DOT ? 4 : 1);
}

/* Products first, then larger tiles, then contiguous accesses. */
static int compare_seeds(const void *left_item, const void *right_item) {
    const Node *left = *(const Node *const *)left_item, *right = *(const Node *const *)right_item;
    if (left->urgency / 2 != right->urgency / 2) return right->urgency - left->urgency;
    if (left->swept->count != right->swept->count) return right->swept->count - left->swept->count;
    return left->urgency != right->urgency ? right->urgency - left->urgency : left->value < right->value ? -1 : 1;
}

void choose_layouts(Planner *planner) {
    connect_all(planner);
    size_t seed_count = 0;
    const Node **seeds = ARENA_NEW(planner->arena, const Node *, planner->tiles->count);
    Value *queue = ARENA_NEW(planner->arena, Value, planner->tiles->count);
    for (Value value = 1; value < planner->tiles->count; value++)
        if (planner->nodes[value].swept) seeds[seed_count++] = &planner->nodes[value];
    qsort(seeds, seed_count, sizeof *seeds, compare_seeds);
    for (size_t index = 0; index < seed_count; index++) {
        if (planner->plan.values[seeds[index]->value].sweep) continue;
        Layout layout = preferred_layout(planner, seeds[index]);
        assign(planner, seeds[index]->value, &layout);
        spread_from(planner, seeds[index]->value, queue);
    }
}
