#include "compiler/analysis/facts.h"
#include "compiler/passes/lowered.h"

enum { MAX_BLOCK_LENGTH = 1024 };

const Function *break_long_blocks(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    Facts facts = {function};
    for (Value value = 1, start = 0; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        if (inst.op == OP_IF || inst.op == OP_LOOP) start = value;
        Op around = ir_inst(rewrite.new, rewrite.new->region)->op;
        if (value - start > MAX_BLOCK_LENGTH && around != OP_RUNS && around != OP_VECTORS) {
            IR(rewrite.new, OP_BOUNDARY);
            start = value;
        }
        rewrite.map[value] = ir_add(rewrite.new, inst);
        if (around != OP_VECTORS && fact_of(&facts, value).is_cut)
            rewrite.map[value] = IR(rewrite.new, OP_OPAQUE, .type = inst.type, OPERANDS(rewrite.map[value]));
    }
    return rewrite.new;
}
