/* Gives each pointer a companion value, its origin, that follows it through arithmetic, views and variables. */
#include "compiler/check/probing.h"

static bool is_pointer(const Function *function, Value value) {
    return ir_type_of(function, value) && ir_type_of(function, value)->pointer_depth;
}

/* Whether the pointer comes from the same memory as its first operand. */
static bool inherits(const Function *function, const Inst *inst) {
    bool keeps = inst->op == OP_ADDPTR || inst->op == OP_BITCAST || inst->op == OP_GET || op_is(inst->op, VIEW);
    return keeps && is_pointer(function, inst->operands[0]);
}

static bool is_one_argument(Roots roots) { return !(roots & (roots - 1)) && roots <= root_of_slot(LAST_OWN_SLOT); }

static bool merge(const Origins *origins, Value value, Roots roots, bool by_lane) {
    bool changes = (roots & ~origins->roots[value]) || (by_lane && !origins->by_lane[value]);
    origins->roots[value] |= roots;
    origins->by_lane[value] |= by_lane;
    return changes;
}

static bool merge_from(const Origins *origins, Value value, Value source) {
    const Type *type = ir_type_of(origins->rewrite->old, value);
    return merge(origins, value, origins->roots[source], origins->by_lane[source] && type->rank);
}

static bool learn(const Origins *origins, Value value) {
    const Function *old = origins->rewrite->old;
    const Inst *inst = ir_inst(old, value);
    if (inst->op == OP_SET) return merge_from(origins, inst->operands[0], inst->operands[1]);
    if (!is_pointer(old, value) || inst->op == OP_VAR) return false;
    if (inst->op == OP_PARAM) return merge(origins, value, root_of_slot(inst->imm[0]), false);
    if (inherits(old, inst)) return merge_from(origins, value, inst->operands[0]);
    if (inst->op != OP_SELECT) return merge(origins, value, UINT64_C(1) << ROOT_OF_INTEGERS, inst->type->rank);
    Value first = inst->operands[1], second = inst->operands[2];
    Roots roots = origins->roots[first] | origins->roots[second];
    bool mixes = !ir_splat_source(old, inst->operands[0]) && !is_one_argument(roots);
    return merge(origins, value, roots, mixes || origins->by_lane[first] || origins->by_lane[second]);
}

Origins find_origins(Prober *prober, Rewrite *rewrite) {
    Arena *arena = &rewrite->old->context->arena;
    uint32_t count = rewrite->old->count;
    Origins origins = {prober, rewrite, ARENA_NEW(arena, Roots, count), ARENA_NEW(arena, bool, count),
                       ARENA_NEW(arena, Value, count)};
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = 1; value < count; value++) changed |= learn(&origins, value);
    }
    return origins;
}

static const Type *origin_type(const Origins *origins, Value value) {
    Function *new = origins->rewrite->new;
    return origins->by_lane[value] ? ir_with_dtype(new, ir_type_of(origins->rewrite->old, value), LL_I64)
                                   : ir_scalar_type(new, LL_I64);
}

static Value selected(const Origins *origins, const Inst *inst, const Type *type) {
    const Rewrite *rewrite = origins->rewrite;
    Value first = origins->origins[inst->operands[1]], second = origins->origins[inst->operands[2]];
    Value condition = type->rank ? inst->operands[0] : ir_splat_source(rewrite->old, inst->operands[0]);
    if (!condition) return first; /* both come from one argument */
    return ir_select(rewrite->new, rewrite->map[condition], spread(rewrite->new, first, type),
                     spread(rewrite->new, second, type));
}

static Value origin_of(const Origins *origins, Value value) {
    Rewrite *rewrite = origins->rewrite;
    Function *new = rewrite->new;
    const Inst *inst = ir_inst(rewrite->old, value);
    const Type *type = origin_type(origins, value);
    if (inst->op == OP_VAR) return IR(new, OP_VAR, .type = type);
    if (inst->op == OP_SELECT) return selected(origins, inst, type);
    if (inst->op == OP_PARAM) {
        Value table = read_word(new, header_address(origins->prober, new), offsetof(CheckHeader, origins));
        return read_word(new, table, (size_t)inst->imm[0] * sizeof(Window *));
    }
    if (!inherits(rewrite->old, inst)) {
        int64_t probe = add_probe(origins->prober, new, type, (Probe){0});
        return CALL_CHECKER(origins->prober, new, find_origins, probe, type, rewrite->map[value]);
    }
    Value source = origins->origins[inst->operands[0]];
    if (inst->op == OP_GET) return ir_unary(new, OP_GET, source);
    if (op_is(inst->op, MAP) || !origins->by_lane[inst->operands[0]]) return source;
    Inst view = rewrite_inst(rewrite, value);
    ((Value *)view.operands)[0] = source;
    view.type = type;
    return ir_add(new, view);
}

void follow_origin(Origins *origins, Value value) {
    const Function *old = origins->rewrite->old;
    const Inst *inst = ir_inst(old, value);
    if (inst->op == OP_SET && is_pointer(old, inst->operands[0])) {
        Function *new = origins->rewrite->new;
        Value origin = spread(new, origins->origins[inst->operands[1]], origin_type(origins, inst->operands[0]));
        ir_binary(new, OP_SET, origins->origins[inst->operands[0]], origin);
    } else if (is_pointer(old, value)) {
        /* A constant may be used outside its region, so what stands for its origin must be one too. */
        origins->origins[value] = inst->op == OP_CONST ? ir_i64(origins->rewrite->new, 0) : origin_of(origins, value);
    }
}
