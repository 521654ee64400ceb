/* Gives each pointer a companion value, its origin, that follows it through arithmetic, views and variables. */
#include "compiler/passes/check/probing.h"

static const Type *origin_type(const Origins *origins, Value value) {
    Function *new = origins->rewrite->new;
    return origins->of[value].by_lane ? ir_with_dtype(new, ir_type_of(origins->rewrite->old, value), LL_I64)
                                      : ir_scalar_type(new, LL_I64);
}

static Value selected(const Origins *origins, const Inst *inst, const Type *type) {
    const Rewrite *rewrite = origins->rewrite;
    Value first = origins->origins[inst->operands[1]], second = origins->origins[inst->operands[2]];
    Value condition = type->rank ? inst->operands[0] : ir_splat_source(rewrite->old, inst->operands[0]);
    if (!condition) return first; /* both come from one argument */
    return ir_select(rewrite->new, rewrite->map[condition], ir_splat(rewrite->new, first, type),
                     ir_splat(rewrite->new, second, type));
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
    if (!inherits_origin(rewrite->old, inst)) {
        int64_t probe = add_probe(origins->prober, new, type, (Probe){0});
        return CALL_CHECKER(origins->prober, new, find_origins, probe, type, rewrite->map[value]);
    }
    Value source = origins->origins[inst->operands[0]];
    if (inst->op == OP_GET) return ir_get(new, source);
    if (op_is(inst->op, MAP) || !origins->of[inst->operands[0]].by_lane) return source;
    Inst view = rewrite_inst(rewrite, value);
    ((Value *)view.operands)[0] = source;
    view.type = type;
    return ir_add(new, view);
}

void follow_origin(Origins *origins, Value value) {
    const Function *old = origins->rewrite->old;
    const Inst *inst = ir_inst(old, value);
    if (inst->op == OP_SET && ir_is_pointer(old, inst->operands[0])) {
        Function *new = origins->rewrite->new;
        Value origin = ir_splat(new, origins->origins[inst->operands[1]], origin_type(origins, inst->operands[0]));
        ir_set(new, origins->origins[inst->operands[0]], origin);
    } else if (ir_is_pointer(old, value)) {
        /* A constant may be used outside its region, so what stands for its origin must be one too. */
        origins->origins[value] = inst->op == OP_CONST ? ir_i64(origins->rewrite->new, 0) : origin_of(origins, value);
    }
}
