/* A fault in a lane that a mask or a `where` discards is harmless. So each value that may stem from one gets a
 * companion, an i32 a lane: 0, or the fault_code of the operation at fault. Stores, addresses and branches report it.
 */
#include <math.h>

#include "compiler/passes/check/probing.h"

/* Ascend computes the remainder of 64-bit integers in floats. */
enum { EXACT_REMAINDER_LIMIT = 1 << 24 };

typedef struct {
    Prober *prober;
    Rewrite rewrite;
    FindingKind fault;
    bool *suspect; /* by old value: it may have a companion */
    Value *codes;
    Value has_happened; /* a variable that spares the program all tests until then; 0 to test always */
} Pass;

static bool may_fault(const Pass *pass, Value value) {
    const Function *old = pass->rewrite.old;
    const Inst *inst = ir_inst(old, value);
    int64_t divisor = 0;
    if (!inst->type || type_is_float(inst->type) != (pass->fault == FOUND_NON_FINITE)) return false;
    if (pass->fault == FOUND_WIDE_REMAINDER) return inst->op == OP_REM && inst->type->dtype == LL_I64;
    if (pass->fault == FOUND_DIVISION_BY_ZERO)
        return (inst->op == OP_DIV || inst->op == OP_REM) &&
               !(ir_constant(old, inst->operands[1], &divisor) && divisor);
    switch (inst->op) {
    case OP_REDUCE: return inst->imm[0] == OP_ADD || inst->imm[0] == OP_MUL;
    case OP_CAST:
        return type_size(inst->type) <= type_size(ir_type_of(old, inst->operands[0])) && inst->type->dtype != LL_F64;
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_REM:
    case OP_FMA:
    case OP_MATH:
    case OP_DOT:
    case OP_RESULT: return true;
    default: return false;
    }
}

/* A combining function counts as one operation. */
static bool find_suspects(const Pass *pass) {
    const Function *old = pass->rewrite.old;
    bool any = false;
    for (bool changed = true; changed; any |= changed) {
        changed = false;
        for (Value value = 1; value < old->count; value++) {
            const Inst *inst = ir_inst(old, value);
            bool is_suspect = may_fault(pass, value);
            for (uint32_t slot = inst->op == OP_LOAD ? 2 : 0; slot < inst->operand_count; slot++)
                is_suspect |= pass->suspect[inst->operands[slot]];
            Value target = inst->op == OP_SET ? inst->operands[0] : value;
            bool hands_on = op_is(inst->op, PURE) || op_is(inst->op, COMBINES) || inst->op == OP_LOAD ||
                            inst->op == OP_GET || inst->op == OP_SET;
            if (is_suspect && hands_on && !pass->suspect[target] && !ir_innermost(old, inst->region, COMBINES))
                changed = pass->suspect[target] = true;
        }
    }
    return any;
}

static const Type *code_type(const Pass *pass, Value value) {
    return ir_with_dtype(pass->rewrite.new, ir_type_of(pass->rewrite.old, value), LL_I32);
}

static Value code_of(const Pass *pass, Value value) {
    return pass->suspect[value] ? pass->codes[value] : ir_int(pass->rewrite.new, code_type(pass, value), 0);
}

/* 0 for a finite number, 1 for an infinity and 2 for NaN. */
static Value severity_of(const Pass *pass, Value value) {
    Function *new = pass->rewrite.new;
    const Type *type = ir_type_of(pass->rewrite.old, value), *codes = code_type(pass, value);
    if (!type_is_float(type)) return ir_int(new, codes, 0);
    Value number = ir_cast(new, pass->rewrite.map[value], type->dtype == LL_F64 ? LL_F64 : LL_F32);
    Value infinity = ir_float(new, ir_type_of(new, number), INFINITY);
    return ir_select(new, ir_binary(new, OP_NE, number, number), ir_int(new, codes, 2),
                     ir_cast(new, ir_binary(new, OP_EQ, ir_unary(new, OP_ABS, number), infinity), LL_I32));
}

static Value larger(Function *new, Value left, Value right) {
    if (!left || ir_is_constant(new, left, 0)) return right;
    return ir_is_constant(new, right, 0) ? left : ir_binary(new, OP_MAX, left, right);
}

static Value only_where(Function *new, Value condition, Value codes) {
    return ir_select(new, condition, codes, ir_int(new, ir_type_of(new, codes), 0));
}

static Value reduced(Function *new, Value codes, int64_t axis) {
    return IR(new, OP_REDUCE, OPERANDS(codes), .imm = {OP_MAX, axis});
}

/* The largest along an axis, repeated along that axis of another shape. */
static Value smeared(Function *new, Value codes, int axis, const Type *result) {
    Type line = *result;
    line.shape[axis] = 1;
    Value largest =
        IR(new, OP_RESHAPE, .type = ir_shaped_like(new, result, &line), OPERANDS(reduced(new, codes, axis)));
    return ir_splat(new, largest, result);
}

static Value scanned(Function *new, Value codes, const Inst *scan) {
    Value opener = IR(new, OP_SCAN, OPERANDS(codes), .imm = {scan->imm[0], scan->imm[1]});
    Value earlier = IR(new, OP_ARGUMENT, OPERANDS(opener), .imm = {0}),
          later = IR(new, OP_ARGUMENT, OPERANDS(opener), .imm = {1});
    ir_unary(new, OP_YIELD, ir_binary(new, OP_MAX, earlier, later));
    IR(new, OP_END);
    return IR(new, OP_RESULT, OPERANDS(opener), .imm = {0});
}

typedef Value Measure(const Pass *pass, Value value);

/* For each element of a value, the largest measure among the elements that it is computed from. */
static Value inherited(Pass *pass, Value value, Measure *measure) {
    Function *new = pass->rewrite.new;
    const Inst *inst = ir_inst(pass->rewrite.old, value);
    const Type *type = code_type(pass, value);
    Value largest = 0;
    if (inst->op == OP_RESULT) inst = ir_inst(pass->rewrite.old, inst->operands[0]);
    if (op_is(inst->op, VIEW)) {
        Inst view = rewrite_inst(&pass->rewrite, value);
        ((Value *)view.operands)[0] = measure(pass, inst->operands[0]);
        view.type = type;
        largest = ir_add(new, view);
    }
    for (uint32_t slot = largest != 0; slot < inst->operand_count; slot++) {
        Value codes = measure(pass, inst->operands[slot]);
        if (inst->op == OP_DOT && slot < 2) codes = smeared(new, codes, type->rank - 1 - (int)slot, type);
        largest = larger(new, largest, codes);
    }
    switch (inst->op) {
    case OP_REDUCE: return reduced(new, largest, inst->imm[1]);
    case OP_FOLD: return reduced(new, largest, inst->imm[0]);
    case OP_SCAN: return scanned(new, largest, inst);
    case OP_SORT: return smeared(new, largest, (int)inst->imm[0], type);
    default: return largest;
    }
}

/* The codes of one operand of `and`, `or` or a product, less the lanes where the other decides the result alone. */
static Value unless_absorbed(const Pass *pass, const Inst *inst, int slot) {
    Function *new = pass->rewrite.new;
    Value other = inst->operands[1 - slot];
    Value matters = ir_with_int(new, OP_NE, pass->rewrite.map[other], inst->op == OP_OR ? -1 : 0);
    matters = ir_binary(new, OP_OR, matters, ir_with_int(new, OP_NE, code_of(pass, other), 0));
    return only_where(new, matters, code_of(pass, inst->operands[slot]));
}

static Value handed_on(Pass *pass, Value value) {
    Function *new = pass->rewrite.new;
    const Inst *inst = ir_inst(pass->rewrite.old, value);
    const Value *operands = inst->operands, *map = pass->rewrite.map;
    switch (inst->op) {
    case OP_VAR: return IR(new, OP_VAR, .type = code_type(pass, value));
    case OP_GET: return ir_get(new, pass->codes[operands[0]]);
    case OP_LOAD: return only_where(new, ir_not(new, map[operands[1]]), code_of(pass, operands[2]));
    case OP_SELECT:
        return larger(new, code_of(pass, operands[0]),
                      ir_select(new, map[operands[0]], code_of(pass, operands[1]), code_of(pass, operands[2])));
    case OP_HISTOGRAM: {
        Value counted =
            larger(new, only_where(new, map[operands[1]], code_of(pass, operands[0])), code_of(pass, operands[1]));
        return ir_splat(new, reduce_all(new, OP_MAX, counted), inst->type);
    }
    case OP_AND:
    case OP_OR:
    case OP_MUL:
        if (type_is_float(inst->type)) break;
        return larger(new, unless_absorbed(pass, inst, 0), unless_absorbed(pass, inst, 1));
    default: break;
    }
    return inherited(pass, value, code_of);
}

static Value own_codes(Pass *pass, Value value) {
    Function *new = pass->rewrite.new;
    const Inst *inst = ir_inst(pass->rewrite.old, value);
    const Type *type = code_type(pass, value);
    Value code = ir_int(new, type, fault_code(inst->site, false));
    if (pass->fault == FOUND_NON_FINITE) {
        Value severity = severity_of(pass, value), before = inherited(pass, value, severity_of);
        code =
            ir_select(new, ir_with_int(new, OP_EQ, severity, 2), ir_int(new, type, fault_code(inst->site, true)), code);
        return only_where(new, ir_binary(new, OP_LT, before, severity), code);
    }
    Value left = pass->rewrite.map[inst->operands[0]], right = pass->rewrite.map[inst->operands[1]];
    Value faults = pass->fault == FOUND_DIVISION_BY_ZERO
                       ? ir_with_int(new, OP_EQ, right, 0)
                       : ir_not(new, ir_with_int(new, OP_LE, ir_unary(new, OP_ABS, left), EXACT_REMAINDER_LIMIT));
    Value so_far = ir_get(new, pass->has_happened);
    ir_set(new, pass->has_happened, ir_binary(new, OP_OR, so_far, reduce_all(new, OP_OR, faults)));
    return only_where(new, faults, code);
}

static void report_use(Pass *pass, const Inst *inst) {
    Function *new = pass->rewrite.new;
    bool is_masked = is_access(inst->op) && inst->op != OP_CAS;
    if (!is_access(inst->op) && inst->op != OP_IF && inst->op != OP_FOR && inst->op != OP_ASSERT) return;
    Value codes = 0;
    for (uint32_t slot = 0; slot < (inst->op == OP_LOAD ? 2 : inst->operand_count); slot++) {
        if (!pass->suspect[inst->operands[slot]]) continue;
        Value own = pass->codes[inst->operands[slot]];
        codes = larger(new, codes,
                       is_masked && slot != 1 ? only_where(new, pass->rewrite.map[inst->operands[1]], own) : own);
    }
    if (!codes) return;
    ir_unary(new, OP_IF,
             pass->has_happened ? ir_get(new, pass->has_happened)
                                : ir_with_int(new, OP_NE, reduce_all(new, OP_MAX, codes), 0));
    int64_t probe = add_probe(pass->prober, new, ir_type_of(new, codes), (Probe){.fault = pass->fault});
    CALL_CHECKER(pass->prober, new, use, probe, ir_scalar_type(new, LL_BOOL), codes);
    IR(new, OP_END);
}

Function *report_faults(Prober *prober, const Function *function, FindingKind fault) {
    Arena *arena = &function->context->arena;
    Pass pass = {prober, rewrite_start(function), fault, ARENA_NEW(arena, bool, function->count),
                 ARENA_NEW(arena, Value, function->count)};
    Function *new = pass.rewrite.new;
    if (find_suspects(&pass) && fault != FOUND_NON_FINITE) pass.has_happened = ir_variable(new, ir_bool(new, false));
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&pass.rewrite, value);
        if (!ir_innermost(function, old->region, COMBINES)) report_use(&pass, old);
        pass.rewrite.map[value] = ir_add(new, inst);
        if (old->op == OP_SET && pass.suspect[old->operands[0]])
            ir_set(new, pass.codes[old->operands[0]], code_of(&pass, old->operands[1]));
        if (!pass.suspect[value] || !old->type) continue;
        Value codes = handed_on(&pass, value);
        if (may_fault(&pass, value))
            codes = ir_select(new, ir_with_int(new, OP_NE, codes, 0), codes, own_codes(&pass, value));
        pass.codes[value] = codes;
    }
    return new;
}
