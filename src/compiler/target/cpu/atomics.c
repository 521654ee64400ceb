/* A tile's atomics are plain vector code under the lock of the memory that they touch, so all others take that lock
 * too. One at most is held, and none from one operation to the next, so none can deadlock. */
#include "compiler/analysis/origins.h"
#include "compiler/target/cpu/cpu.h"

enum { TRIPS_BETWEEN_POLLS = 256 };

/* An exchange keeps the order of its lanes, and other processes know nothing of our locks. */
bool is_lockable(const Inst *inst) {
    return inst->op == OP_ATOMIC && inst->type->rank && inst->imm[0] != ATOMIC_XCHG &&
           !(inst->imm[1] & AMONG_PROCESSES);
}

uint64_t find_lockable_slots(const Function *function) {
    const Origin *origins = find_origins(function);
    uint64_t slots = 0;
    for (Value value = 1; value < function->count; value++) {
        if (!is_lockable(ir_inst(function, value))) continue;
        Origin origin = origins[ir_inst(function, value)->operands[0]];
        if (origin.elsewhere || !origin.count || origin.slots[origin.count - 1] >= 64) return 0;
        for (uint32_t index = 0; index < origin.count; index++) slots |= UINT64_C(1) << origin.slots[index];
    }
    return slots;
}

static Value locked_atomic(Function *code, Inst inst) {
    bool is_native = inst.imm[0] >= ATOMIC_AND || (inst.imm[0] == ATOMIC_ADD && !type_is_float(inst.type));
    ir_unary(code, OP_HOLD, inst.operands[0]);
    Value old = inst.op == OP_CAS ? atomic_element(code, inst, ir_bool(code, true), OP_SWAP, 1)
                                  : atomic_element(code, inst, inst.operands[1], is_native ? OP_FETCH : OP_NONE, 1);
    IR(code, OP_RELEASE);
    return old;
}

static Value open_polling_loop(Function *code) {
    Value trips = ir_variable(code, ir_i32(code, 0)), loop = IR(code, OP_LOOP);
    Value count = ir_with_int(code, OP_AND, ir_with_int(code, OP_ADD, ir_get(code, trips), 1), TRIPS_BETWEEN_POLLS - 1);
    ir_set(code, trips, count);
    IR(code, OP_IF, OPERANDS(ir_with_int(code, OP_EQ, count, 0)), .imm = {1});
    IR(code, OP_POLL);
    IR(code, OP_END);
    return loop;
}

const Function *expand_atomics(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        rewrite.map[value] = inst.op == OP_ATOMIC || inst.op == OP_CAS ? locked_atomic(rewrite.new, inst)
                             : inst.op == OP_LOOP && may_communicate(function, value, inst.end)
                                 ? open_polling_loop(rewrite.new)
                                 : ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
