#include <string.h>

#include "compiler/passes/speed.h"

static bool add_factors(const Function *function, const ll_source *source, Value value, ll_divisor *divisor) {
    const Inst *inst = ir_inst(function, value);
    if (inst->type != ir_scalar_type(function, LL_I32)) return false;
    if (inst->op == OP_CONST) divisor->constant *= (uint32_t)inst->imm[0];
    if (inst->op == OP_PARAM) {
        if (divisor->argument_count == LL_MAX_FACTORS || inst->imm[0] >= source->argument_count) return false;
        divisor->arguments[divisor->argument_count++] = (uint8_t)inst->imm[0];
    }
    if (inst->op != OP_MUL) return inst->op == OP_CONST || inst->op == OP_PARAM;
    return add_factors(function, source, inst->operands[1], divisor) &&
           add_factors(function, source, inst->operands[0], divisor);
}

/* The argument that will hold the reciprocal of an old value, or -1. */
static int64_t find_slot(const Function *function, ll_source *source, Value value) {
    ll_divisor divisor = {1};
    if (!add_factors(function, source, value, &divisor) || !divisor.argument_count) return -1;
    uint32_t index = 0;
    while (index < source->divisor_count && memcmp(&source->divisors[index], &divisor, sizeof divisor) != 0) index++;
    if (index == LL_MAX_DIVISORS) return -1;
    source->divisors[index] = divisor;
    source->divisor_count += index == source->divisor_count;
    return source->argument_count + LL_GROUP_ARGUMENTS + index;
}

static Value divided(Function *function, Op op, Value dividend, Value divisor, int64_t slot) {
    Value reciprocal = IR(function, OP_PARAM, .type = ir_scalar_type(function, LL_U64), .imm = {slot, 1});
    Value factor = ir_cast(function, ir_cast(function, reciprocal, LL_U32), LL_U64);
    Value shift = ir_with_int(function, OP_AND, ir_with_int(function, OP_SHR, reciprocal, 32), 63);
    Value size = ir_cast(function, ir_cast(function, ir_unary(function, OP_ABS, dividend), LL_U32), LL_U64);
    size = ir_cast(function, ir_binary(function, OP_SHR, ir_binary(function, OP_MUL, size, factor), shift), LL_I32);
    Value is_negative = ir_with_int(function, OP_LT, ir_binary(function, OP_XOR, dividend, divisor), 0);
    Value quotient = ir_select(function, is_negative, ir_unary(function, OP_NEG, size), size);
    return op == OP_DIV ? quotient
                        : ir_binary(function, OP_SUB, dividend, ir_binary(function, OP_MUL, quotient, divisor));
}

/* A 64-bit index mostly fits in 32. */
static Value divided_if_short(Function *function, Inst inst, Value divisor, int64_t slot) {
    Value result = IR(function, OP_VAR, .type = inst.type), dividend = inst.operands[0];
    ir_unary(function, OP_IF, ir_with_int(function, OP_LE, ir_cast(function, dividend, LL_U64), INT32_MAX));
    Value narrow = divided(function, inst.op, ir_cast(function, dividend, LL_I32), divisor, slot);
    ir_binary(function, OP_SET, result, ir_cast(function, narrow, LL_I64));
    IR(function, OP_ELSE);
    ir_binary(function, OP_SET, result, ir_add(function, inst));
    IR(function, OP_END);
    return ir_unary(function, OP_GET, result);
}

const Function *multiply_by_reciprocals(const Function *function, Compilation *compilation) {
    ll_source *source = &compilation->result.source;
    /* A kernel that bulk copies feed divides only outside its loop, and has no registers to spare in it. */
    if (source->argument_count > LL_MAX_EXTENDED_ARGUMENTS || source->tile_map_count) return function;
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&rewrite, value);
        bool divides = (old->op == OP_DIV || old->op == OP_REM) && ir_inst(function, old->region)->op != OP_VECTORS;
        Value divisor = divides ? old->operands[1] : 0;
        bool is_long = divides && source->target.backend == LL_BACKEND_CUDA && old->type->dtype == LL_I64 &&
                       ir_inst(function, divisor)->op == OP_CAST;
        if (is_long) divisor = ir_inst(function, divisor)->operands[0];
        int64_t slot = divides ? find_slot(function, source, divisor) : -1;
        rewrite.map[value] = slot < 0  ? ir_add(rewrite.new, inst)
                             : is_long ? divided_if_short(rewrite.new, inst, rewrite.map[divisor], slot)
                                       : divided(rewrite.new, inst.op, inst.operands[0], inst.operands[1], slot);
    }
    return rewrite.new;
}
