/* Every step starts with a barrier. This keeps those whose step conflicts with something done since the last barrier:
 * a write after any access, or a read after a write. Any two pointers of the kernel may overlap. */
#include "compiler/target/cuda/lower/lowering.h"

typedef struct {
    uint64_t reads, writes;
} Accesses;

typedef struct {
    const Function *code;
    Accesses *of_step, *at_exit; /* by value */
    bool *needed;
} Placer;

static Accesses join(Accesses left, Accesses right) {
    return (Accesses){left.reads | right.reads, left.writes | right.writes};
}

static Accesses walk(Placer *placer, Value first, Value end, Accesses pending);

static Accesses walk_region(Placer *placer, Value opener, Accesses before) {
    const Inst *inst = ir_inst(placer->code, opener);
    Accesses after = walk(placer, opener + 1, inst->end, before);
    if (inst->op == OP_IF && ir_inst(placer->code, inst->end)->op == OP_ELSE)
        return join(after, walk(placer, inst->end + 1, ir_inst(placer->code, inst->end)->end, before));
    bool loops = inst->op != OP_IF && inst->op != OP_BLOCK;
    /* One more trip, in which the body meets what it left behind. */
    if (loops && ((after.reads & ~before.reads) || (after.writes & ~before.writes)))
        after = join(after, walk(placer, opener + 1, inst->end, join(before, after)));
    return join(join(before, after), placer->at_exit[opener]);
}

static Accesses walk(Placer *placer, Value first, Value end, Accesses pending) {
    for (Value value = first; value < end; value++) {
        const Inst *inst = ir_inst(placer->code, value);
        if (inst->op == OP_BARRIER) {
            Accesses step = placer->of_step[value];
            placer->needed[value] |= inst->imm[0] == ALWAYS_NEEDED ||
                                     (step.writes & (pending.reads | pending.writes)) || (step.reads & pending.writes);
            pending = placer->needed[value] ? step : join(pending, step);
        } else if (inst->op == OP_LEAVE) {
            placer->at_exit[inst->operands[0]] = join(placer->at_exit[inst->operands[0]], pending);
        } else if (op_is(inst->op, OPENS)) {
            pending = walk_region(placer, value, pending);
            while (ir_inst(placer->code, value)->op != OP_END) value = ir_inst(placer->code, value)->end;
        }
    }
    return pending;
}

void place_barriers(Lowering *lowering) {
    Function *code = lowering->code;
    Placer placer = {code, ARENA_NEW(lowering->arena, Accesses, code->count),
                     ARENA_NEW(lowering->arena, Accesses, code->count), ARENA_NEW(lowering->arena, bool, code->count)};
    for (const Touch *touch = lowering->touches; touch; touch = touch->older) {
        Accesses *step = &placer.of_step[touch->step];
        *(touch->writes ? &step->writes : &step->reads) |= touch->buffer ? touch->buffer->ranges : 1;
    }
    walk(&placer, 1, code->count, (Accesses){0});
    for (Value value = 1; value < code->count; value++)
        if (code->insts[value].op == OP_BARRIER && !placer.needed[value]) code->insts[value].op = OP_NONE;
}
