#include "compiler/passes/passes.h"

/* An f32's bits, with the nearest bf16 in the high half. */
static Value rounded_bits(Function *function, Value single) {
    Value bits = ir_bitcast(function, single, LL_U32);
    Value odd = ir_with_int(function, OP_AND, ir_with_int(function, OP_SHR, bits, 16), 1);
    Value rounded = ir_binary(function, OP_ADD, ir_with_int(function, OP_ADD, bits, 0x7fff), odd);
    return ir_select(function, ir_binary(function, OP_NE, single, single),
                     ir_int(function, ir_type_of(function, bits), 0x7fc00000), rounded);
}

static bool is_cast_to_bf16(const Inst *inst) { return inst->op == OP_CAST && inst->type->dtype == LL_BF16; }

const Function *expand_bf16_casts(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    Function *new = rewrite.new;
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        const Inst *source = ir_inst(function, inst.op == OP_CAST ? ir_inst(function, value)->operands[0] : 0);
        if (is_cast_to_bf16(&inst)) {
            Value high = ir_with_int(new, OP_SHR, rounded_bits(new, inst.operands[0]), 16);
            rewrite.map[value] = ir_bitcast(new, ir_cast(new, high, LL_U16), LL_BF16);
        } else if (is_cast_to_bf16(source)) { /* there and back, between two operations: it need not get narrow */
            Value high = ir_with_int(new, OP_AND, rounded_bits(new, rewrite.map[source->operands[0]]), 0xffff0000);
            rewrite.map[value] = ir_bitcast(new, high, LL_F32);
        } else if (source->type && source->type->dtype == LL_BF16) {
            Value low = ir_cast(new, ir_bitcast(new, inst.operands[0], LL_U16), LL_U32);
            rewrite.map[value] = ir_bitcast(new, ir_with_int(new, OP_SHL, low, 16), LL_F32);
        } else {
            rewrite.map[value] = ir_add(new, inst);
        }
    }
    return new;
}
