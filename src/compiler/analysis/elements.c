#include "compiler/analysis/elements.h"

#include <string.h>

struct ElementMemo {
    const ElementMemo *older;
    Value element;
    Value index[];
};

static Value flatten(Function *scalars, const int32_t *shape, const Value *index, int rank) {
    Value flat = ir_i32(scalars, 0);
    for (int axis = 0; axis < rank; axis++)
        flat = ir_binary(scalars, OP_ADD, ir_binary(scalars, OP_MUL, flat, ir_i32(scalars, shape[axis])), index[axis]);
    return flat;
}

Value flat_index(Function *scalars, const Type *type, const Value *index) {
    return flatten(scalars, type->shape, index, type->rank);
}

/* Pairs off the shortest runs of axes with equal sizes, so that only axes that really merge need a division. */
static void reshape_index(Function *scalars, const Type *result, const Value *index, const Type *source, Value *inner) {
    int taken = 0, given = 0;
    for (int axis = 0; axis < source->rank; axis++) inner[axis] = ir_i32(scalars, 0);
    while (given < source->rank) {
        if (source->shape[given] == 1) {
            given++;
            continue;
        }
        int first_taken = taken, first_given = given;
        int64_t taken_size = 1, given_size = source->shape[given++];
        while (taken_size != given_size) {
            if (taken_size < given_size)
                taken_size *= result->shape[taken++];
            else
                given_size *= source->shape[given++];
        }
        Value flat = flatten(scalars, result->shape + first_taken, index + first_taken, taken - first_taken);
        for (int axis = given - 1; axis > first_given; axis--) {
            Value length = ir_i32(scalars, source->shape[axis]);
            inner[axis] = ir_binary(scalars, OP_REM, flat, length);
            flat = ir_binary(scalars, OP_DIV, flat, length);
        }
        inner[first_given] = flat;
    }
}

static Value element_of_view(Elements *elements, const Inst *inst, const Value *index) {
    const Type *source = ir_type_of(elements->tiles, inst->operands[0]);
    Value inner[IR_MAX_RANK] = {0};
    if (inst->op == OP_RESHAPE) reshape_index(elements->scalars, inst->type, index, source, inner);
    for (int axis = 0; axis < source->rank; axis++) {
        if (inst->op == OP_BROADCAST)
            inner[axis] = source->shape[axis] == 1 ? ir_i32(elements->scalars, 0) : index[axis];
        if (inst->op == OP_PERMUTE) inner[inst->list[axis]] = index[axis];
        if (inst->op == OP_TAKE) inner[axis] = element_at(elements, inst->operands[axis + 1], index);
    }
    return element_at(elements, inst->operands[0], inner);
}

Value element_computed(Elements *elements, Value value, const Value *index) {
    Inst inst = *ir_inst(elements->tiles, value);
    if (inst.op == OP_IOTA) return index[0];
    if (op_is(inst.op, VIEW)) return element_of_view(elements, &inst, index);
    if (!op_is(inst.op, ELEMENTWISE) && inst.operand_count)
        ir_fail(elements->scalars, LL_UNSUPPORTED, "this back end did not keep the result of '%s'",
                op_info[inst.op].text);
    Value operands[3];
    for (uint32_t slot = 0; slot < inst.operand_count; slot++)
        operands[slot] = element_at(elements, inst.operands[slot], index);
    inst.operands = operands;
    if (inst.type) inst.type = ir_element_type(elements->scalars, inst.type);
    uint32_t user_site = elements->scalars->site;
    elements->scalars->site = inst.site;
    Value element = ir_add(elements->scalars, inst);
    elements->scalars->site = user_site;
    return element;
}

Value element_at(Elements *elements, Value value, const Value *index) {
    Arena *arena = &elements->tiles->context->arena;
    if (!elements->memos) elements->memos = ARENA_NEW(arena, ElementMemo *, elements->tiles->count);
    size_t index_bytes = (size_t)ir_type_of(elements->tiles, value)->rank * sizeof *index;
    for (const ElementMemo *memo = elements->memos[value]; memo; memo = memo->older)
        if (!index_bytes || !memcmp(memo->index, index, index_bytes)) return memo->element;
    Value element = elements->kept(elements, value, index);
    if (!element) element = element_computed(elements, value, index);
    ElementMemo *memo = arena_alloc(arena, 1, sizeof *memo + index_bytes);
    *memo = (ElementMemo){elements->memos[value], element};
    if (index_bytes) memcpy(memo->index, index, index_bytes);
    elements->memos[value] = memo;
    elements->remembered = arena_grow(arena, elements->remembered, &elements->remembered_capacity,
                                      elements->remembered_count + 1, sizeof(Value));
    elements->remembered[elements->remembered_count++] = value;
    return element;
}

void elements_forget(Elements *elements) {
    while (elements->remembered_count) elements->memos[elements->remembered[--elements->remembered_count]] = NULL;
}

Index index_without_axis(const Value *index, int rank, int axis) {
    Index rest = {0};
    for (int kept = 0; kept < rank - 1; kept++) rest.at[kept] = index[kept + (kept >= axis)];
    return rest;
}

Index index_replacing(const Value *index, int axis, Value position) {
    Index changed;
    memcpy(changed.at, index, sizeof changed.at);
    changed.at[axis] = position;
    return changed;
}

Index index_with_axis(const Value *index, int rank, int axis, Value position) {
    Index longer = {0};
    for (int own = 0; own <= rank; own++) longer.at[own] = own == axis ? position : index[own - (own > axis)];
    return longer;
}

Index unflatten(Function *scalars, const int32_t *shape, int rank, Value flat) {
    Index index = {0};
    flat = ir_cast(scalars, flat, LL_U32);
    for (int axis = rank - 1; axis >= 0; axis--) {
        index.at[axis] = ir_cast(scalars, ir_with_int(scalars, OP_REM, flat, shape[axis]), LL_I32);
        flat = ir_with_int(scalars, OP_DIV, flat, shape[axis]);
    }
    return index;
}

bool follow_axes(const Inst *view, const Type *source, int *source_axes) {
    for (int axis = 0, from = 0; axis < view->type->rank; axis++) {
        source_axes[axis] = view->op == OP_PERMUTE ? view->list[axis] : view->op == OP_RESHAPE ? -1 : axis;
        if (view->op != OP_RESHAPE || view->type->shape[axis] == 1) continue;
        while (source->shape[from] == 1) from++;
        if (source->shape[from] != view->type->shape[axis]) return false;
        source_axes[axis] = from++;
    }
    return view->op != OP_TAKE;
}
