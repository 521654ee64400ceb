#include "compiler/passes/lowered.h"

static Value to_bf16(Function *code, Value single) {
    Value bits = ir_bitcast(code, single, LL_U32);
    Value odd = ir_with_int(code, OP_AND, ir_with_int(code, OP_SHR, bits, 16), 1);
    Value rounded = ir_binary(code, OP_ADD, ir_with_int(code, OP_ADD, bits, 0x7fff), odd);
    Value is_nan = ir_binary(code, OP_NE, single, single);
    rounded = ir_select(code, is_nan, ir_int(code, ir_type_of(code, bits), 0x7fc00000), rounded);
    return ir_bitcast(code, ir_cast(code, ir_with_int(code, OP_SHR, rounded, 16), LL_U16), LL_BF16);
}

Value high_half_source(const Function *code, Value value) {
    const Inst *shift = ir_inst(code, value);
    bool is_high_half =
        shift->op == OP_SHR && shift->type->dtype == LL_U32 && ir_is_constant(code, shift->operands[1], 16);
    return is_high_half ? shift->operands[0] : 0;
}

/* There and back, between two operations, it need not get narrow. */
static Value from_bf16(Function *code, Value half) {
    Value bits = ir_bitcast(code, half, LL_U16);
    Value wide = ir_inst(code, bits)->op == OP_CAST ? high_half_source(code, ir_inst(code, bits)->operands[0]) : 0;
    wide =
        wide ? ir_with_int(code, OP_AND, wide, 0xffff0000) : ir_with_int(code, OP_SHL, ir_cast(code, bits, LL_U32), 16);
    return ir_bitcast(code, wide, LL_F32);
}

Value expand_half_casts(Function *code, Inst inst) {
    if (inst.op != OP_CAST) return ir_add(code, inst);
    Value source = inst.operands[0];
    ll_dtype from = ir_type_of(code, source)->dtype, to = inst.type->dtype;
    if (from == LL_BF16 || to == LL_BF16) return (from == LL_BF16 ? from_bf16 : to_bf16)(code, source);
    if (code->context->target.isa != LL_ISA_PORTABLE || (from != LL_F16 && to != LL_F16)) return ir_add(code, inst);
    return from == LL_F16 ? widen_by_arithmetic(code, source) : narrow_by_arithmetic(code, source, to);
}
