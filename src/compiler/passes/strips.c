/* Where the program's number only says at which column a strip starts, the strips of neighbours are one wider strip.
 *
 * An index is `pending` while it holds a multiple of the program's number that no lane offset has been added to. Once
 * it holds `number * width + lane`, it and all that is computed from it lie `along` the strip, and are the same
 * function of a column whichever program has it. A kernel that makes any other use of the number is left alone. */
#include "compiler/analysis/contiguity.h"
#include "compiler/passes/speed.h"

enum { MAX_RANK = 3, UNKNOWN = INT32_MIN, MAX_SLOPE = 1 << 16 };
enum { WIDEST_ROW = 64, WIDEST_STRIP = 256, MAX_WIDTH = 4096, MAX_TILE = 1 << 17, MAX_VARIABLE_BYTES = 1 << 16 };

typedef struct {
    int32_t pending;          /* what it gains from one program to the next */
    int32_t slopes[MAX_RANK]; /* what it gains from one element to the next, if it is not along the strip */
    bool is_along, is_set;
    bool may_have_wrapped; /* before it was widened, so it is good for an address alone */
    int axis;
    Value wide[MAX_RANK]; /* the new form of a value that is not along the strip, lengthened along each axis */
} Column;

typedef struct {
    Rewrite rewrite;
    Facts facts;
    int grid_axis;
    int32_t width, new_width;
    Column *columns;
} Strip;

static int32_t small(int64_t slope) { return slope < -MAX_SLOPE || slope > MAX_SLOPE ? UNKNOWN : (int32_t)slope; }

/* Of an integer operation, given what its operands gain. */
static int32_t gain_of(const Function *function, const Inst *inst, int32_t left, int32_t right) {
    int64_t factor = 0;
    if (left == UNKNOWN || right == UNKNOWN || (!left && !right)) return left || right ? UNKNOWN : 0;
    if (type_is_float(inst->type) || type_size(inst->type) < 4) return UNKNOWN;
    if (inst->op == OP_ADD || inst->op == OP_ADDPTR) return small((int64_t)left + right);
    if (inst->op == OP_SUB) return small((int64_t)left - right);
    if (inst->op == OP_CAST) return left;
    bool scales = inst->op == OP_MUL && ir_constant(function, inst->operands[1], &factor) && small(factor) != UNKNOWN;
    return scales ? small(left * factor) : UNKNOWN;
}

/* The axis of a view's operand that runs along this one of the view. NO_AXIS if none does, UNKNOWN if several do. */
static int source_axis(const Function *function, const Inst *view, int axis) {
    const Type *source = ir_type_of(function, view->operands[0]);
    if (view->op == OP_TAKE) return UNKNOWN;
    if (view->type->shape[axis] == 1 || !source->rank) return NO_AXIS;
    if (view->op == OP_PERMUTE) return view->list[axis];
    if (view->op == OP_BROADCAST) return source->shape[axis] == 1 ? NO_AXIS : axis;
    int32_t before = 1;
    for (int other = 0; other < axis; other++) before *= view->type->shape[other];
    for (int other = 0, passed = 1; other < source->rank; passed *= source->shape[other++])
        if (passed == before && source->shape[other] == view->type->shape[axis]) return other;
    return UNKNOWN;
}

static int32_t slope_of(Strip *strip, Value value, int axis) {
    const Function *function = strip->rewrite.old;
    const Inst *inst = ir_inst(function, value);
    if (inst->op == OP_IOTA) return 1;
    if (fact_of(&strip->facts, value).is_cut || (!op_is(inst->op, VIEW) && !op_is(inst->op, MAP))) return UNKNOWN;
    int32_t of[3] = {0};
    if (op_is(inst->op, VIEW)) {
        int from = source_axis(function, inst, axis);
        return from == NO_AXIS ? 0 : from == UNKNOWN ? UNKNOWN : strip->columns[inst->operands[0]].slopes[from];
    }
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Column *operand = &strip->columns[inst->operands[slot]];
        bool is_address = inst->op == OP_ADDPTR || !operand->slopes[axis];
        of[slot] = operand->may_have_wrapped && !is_address ? UNKNOWN : operand->slopes[axis];
    }
    return of[2] ? UNKNOWN : gain_of(function, inst, of[0], of[1]);
}

/* For a value with no operand along the strip. */
static bool follow_index(Strip *strip, Value value) {
    const Function *function = strip->rewrite.old;
    const Inst *inst = ir_inst(function, value);
    Column *column = &strip->columns[value];
    int32_t of[2] = {0};
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Column *operand = &strip->columns[inst->operands[slot]];
        bool is_view = op_is(inst->op, VIEW) && inst->op != OP_TAKE;
        if (is_view) column->may_have_wrapped = operand->may_have_wrapped;
        if (!operand->pending) continue;
        if (slot > 1 || (operand->may_have_wrapped && !is_view && inst->op != OP_ADDPTR)) return false;
        if (is_view || inst->op == OP_GET)
            column->pending = operand->pending;
        else if (op_is(inst->op, MAP))
            of[slot] = operand->pending;
        else
            return false;
    }
    if (of[0] || of[1]) column->pending = gain_of(function, inst, of[0], of[1]);
    if (inst->op == OP_PROGRAM_ID) column->pending = inst->imm[0] == strip->grid_axis;
    if (inst->op == OP_CAST) {
        Op source = ir_inst(function, inst->operands[0])->op;
        column->may_have_wrapped = source != OP_PROGRAM_ID && source != OP_IOTA;
    }
    for (int axis = 0; inst->type && axis < inst->type->rank; axis++) {
        int32_t slope = column->slopes[axis] = slope_of(strip, value, axis), length = inst->type->shape[axis];
        if (!column->pending || slope == UNKNOWN || (int64_t)slope * length != column->pending) continue;
        if (length == 1 || (strip->width && strip->width != length)) continue;
        strip->width = length;
        *column = (Column){.is_along = true, .axis = axis};
        break;
    }
    return column->pending != UNKNOWN && inst->op != OP_STORE;
}

/* Whether a value can be an operand beside one that is along the strip. */
static bool fits_along(const Strip *strip, Value value, int axis) {
    const Column *column = &strip->columns[value];
    return column->is_along ? column->axis == axis : !column->pending && !column->slopes[axis];
}

static bool follow_column(Strip *strip, Value value, int axis) {
    const Function *function = strip->rewrite.old;
    const Inst *inst = ir_inst(function, value);
    Column *column = &strip->columns[value];
    *column = (Column){.is_along = true, .axis = axis};
    if (op_is(inst->op, VIEW)) {
        if (!inst->type->rank) return false;
        column->axis = inst->type->rank - 1;
        while (column->axis > 0 && source_axis(function, inst, column->axis) != axis) column->axis--;
        return source_axis(function, inst, column->axis) == axis;
    }
    bool fits = true;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) fits &= fits_along(strip, inst->operands[slot], axis);
    if (inst->op == OP_RESULT) inst = ir_inst(function, inst->operands[0]);
    bool combines = inst->op == OP_REDUCE || op_is(inst->op, COMBINES);
    int across = combines ? (int)inst->imm[inst->op == OP_REDUCE] : MAX_RANK;
    if (ir_inst(function, value)->type && inst->op != OP_SCAN) column->axis -= across < axis;
    return fits && across != axis;
}

/* A variable is what its assignments are. False if they disagree. */
static bool follow_set(Strip *strip, Value value, bool *changed) {
    const Inst *set = ir_inst(strip->rewrite.old, value);
    Column *variable = &strip->columns[set->operands[0]];
    const Column *given = &strip->columns[set->operands[1]];
    if (given->is_along && !variable->is_along && !variable->pending) {
        *variable = (Column){.is_along = true, .axis = given->axis};
        *changed = true;
    }
    if (!variable->is_set && !variable->is_along) variable->pending = given->pending;
    variable->is_set = true;
    strip->columns[value] = (Column){.is_along = variable->is_along, .axis = variable->axis};
    if (variable->is_along) return fits_along(strip, set->operands[1], variable->axis);
    return !given->is_along && variable->pending == given->pending && !(given->pending && given->may_have_wrapped);
}

static bool follow_all(Strip *strip) {
    const Function *function = strip->rewrite.old;
    bool fits = true;
    /* Until it is known which variables are along the strip, a misfit says nothing. */
    for (bool changed = true; changed;) {
        changed = false, fits = true;
        for (Value value = 1; value < function->count; value++) {
            const Inst *inst = ir_inst(function, value);
            int axis = NO_AXIS;
            if (inst->op == OP_VAR) continue;
            strip->columns[value] = (Column){0};
            for (uint32_t slot = 0; slot < inst->operand_count && inst->op != OP_ARGUMENT; slot++)
                if (strip->columns[inst->operands[slot]].is_along) axis = strip->columns[inst->operands[slot]].axis;
            fits &= inst->op == OP_SET ? follow_set(strip, value, &changed)
                    : axis == NO_AXIS  ? follow_index(strip, value)
                                       : follow_column(strip, value, axis);
        }
    }
    return fits && strip->width;
}

static bool has_length(const Function *function, int32_t length) {
    for (Value value = 1; value < function->count; value++)
        for (int axis = 0; ir_type_of(function, value) && axis < ir_type_of(function, value)->rank; axis++)
            if (ir_type_of(function, value)->shape[axis] == length) return true;
    return false;
}

/* 1 unless all its accesses are consecutive across the strip, and it is narrow enough to gain. */
static int32_t count_neighbours(Strip *strip) {
    const Function *function = strip->rewrite.old;
    const int8_t *contiguous_axes = find_contiguous_axes(function, &strip->facts);
    int32_t count = MAX_WIDTH / strip->width;
    bool has_rows = false;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        const Column *column = &strip->columns[value];
        if (!column->is_along) continue;
        if (is_access(inst->op) && contiguous_axes[inst->operands[0]] != column->axis) return 1;
        if (!inst->type) continue;
        int32_t most = (inst->op == OP_VAR ? MAX_VARIABLE_BYTES / type_size(inst->type) : MAX_TILE) / inst->type->count;
        if (most < count) count = most;
        has_rows |= inst->type->count > strip->width || inst->op == OP_VAR;
        for (Value outer = inst->region; outer; outer = ir_inst(function, outer)->region)
            has_rows |= ir_inst(function, outer)->op == OP_FOR;
    }
    while (count > 1 && has_length(function, count * strip->width)) count--;
    return strip->width <= (has_rows ? WIDEST_STRIP : WIDEST_ROW) ? count : 1;
}

static const Type *widened_type(const Strip *strip, const Type *type, int axis) {
    if (!type) return NULL;
    Type wide = *type;
    wide.shape[axis] = strip->new_width;
    return ir_shaped_like(strip->rewrite.new, type, &wide);
}

static Value widened(Strip *strip, Value value, int axis);

static Value add_widened(Strip *strip, Value value, int axis) {
    const Function *function = strip->rewrite.old;
    Function *new = strip->rewrite.new;
    const Inst *old = ir_inst(function, value);
    Value *operands = ARENA_NEW(&new->context->arena, Value, old->operand_count);
    for (uint32_t slot = 0; slot < old->operand_count; slot++) {
        int from = op_is(old->op, VIEW) ? source_axis(function, old, axis) : axis;
        Value operand = old->operands[slot];
        operands[slot] = from == NO_AXIS ? strip->rewrite.map[operand] : widened(strip, operand, from);
    }
    Inst inst = rewrite_inst(&strip->rewrite, value);
    inst.operands = operands;
    inst.type = widened_type(strip, old->type, axis);
    return ir_add(new, inst);
}

static Value widened(Strip *strip, Value value, int axis) {
    Column *column = &strip->columns[value];
    if (column->is_along) return strip->rewrite.map[value];
    if (!column->wide[axis] || !ir_visible(strip->rewrite.new, column->wide[axis]))
        column->wide[axis] = add_widened(strip, value, axis);
    return column->wide[axis];
}

const Function *widen_strips(const Function *function, Compilation *compilation) {
    ll_source *source = &compilation->result.source;
    if (!can_merge(function, compilation) || !can_limit_lanes(function)) return function;
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == OP_ATOMIC) return function;
    Strip strip = {rewrite_start(function), {function}};
    int32_t count = 1;
    for (int grid_axis = 0; grid_axis < 3 && count <= 1; grid_axis++) {
        strip = (Strip){strip.rewrite, strip.facts, grid_axis,
                        .columns = ARENA_NEW(&function->context->arena, Column, function->count)};
        if (follow_all(&strip)) count = count_neighbours(&strip);
    }
    if (count <= 1) return function;
    Function *new = strip.rewrite.new;
    strip.new_width = count * strip.width;
    source->merging = (ll_merging){strip.grid_axis, 1, count};
    Group group = number_group(new, source);
    Value present = ir_binary(new, OP_MIN, group.size, ir_binary(new, OP_SUB, group.all, group.first));
    IR(new, OP_LIMIT, OPERANDS(ir_with_int(new, OP_MUL, present, strip.width)), .imm = {strip.new_width});
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Value *made = &strip.rewrite.map[value];
        if ((old->op == OP_PROGRAM_ID || old->op == OP_NUM_PROGRAMS) && old->imm[0] == strip.grid_axis)
            *made = old->op == OP_PROGRAM_ID ? group.first : group.all;
        else if (strip.columns[value].is_along)
            *made = add_widened(&strip, value, strip.columns[value].axis);
        else
            *made = ir_add(new, rewrite_inst(&strip.rewrite, value));
    }
    return remove_dead_values(new);
}
