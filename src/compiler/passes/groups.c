/* What the passes that merge programs share. */
#include "compiler/passes/speed.h"

bool can_merge(const Function *function, const Compilation *compilation) {
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        bool may_wait = inst->op == OP_LOOP || inst->op == OP_CAS || (inst->op == OP_LOAD && inst->imm[0]) ||
                        (inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_XCHG);
        if (may_wait || inst->op == OP_PRINT || inst->op == OP_HOST || inst->op == OP_ASM) return false;
    }
    const ll_source *source = &compilation->result.source;
    return !source->merging.most && source->argument_count <= LL_MAX_EXTENDED_ARGUMENTS;
}

Group number_group(Function *function, const ll_source *source) {
    ll_merging merging = source->merging;
    Value size = ir_i32(function, merging.most), all = IR(function, OP_NUM_PROGRAMS, .imm = {merging.axis});
    if (source->target.backend == LL_BACKEND_CPU) {
        const Type *type = ir_type_of(function, size);
        all = IR(function, OP_PARAM, .type = type, .imm = {source->argument_count, 1});
        if (merging.least < merging.most)
            size = IR(function, OP_PARAM, .type = type, .imm = {source->argument_count + 1, 1});
    }
    return (Group){ir_binary(function, OP_MUL, IR(function, OP_PROGRAM_ID, .imm = {merging.axis}), size), size, all};
}
