#include "compiler/emit/c/atomics.h"

#define SAY(...) arena_printf(emitter->arena, __VA_ARGS__)

void emit_hold(Emitter *emitter, const Inst *hold) {
    if (emitter_needs(emitter, "atomic_locks"))
        text_printf(&emitter->helpers, "static u32 own_locks[16 << %d];\nu32 *atomic_locks = own_locks;\n",
                    LL_LOCK_BITS);
    if (ir_is_constant(emitter->function, hold->operands[0], 0))
        emit_line(emitter, "held = release_lock(held);");
    else
        emit_line(emitter, "held = hold_lock(held, atomic_locks, %d, (u64)%s / %d, scratch);", LL_LOCK_BITS,
                  scalar_name(emitter, hold->operands[0]), LL_LOCKED_BYTES);
}

void emit_atomic(Emitter *emitter, Value value) {
    static const char *const builtins[ATOMIC_COUNT] = {
        [ATOMIC_ADD] = "fetch_add", [ATOMIC_AND] = "fetch_and", [ATOMIC_OR] = "fetch_or", [ATOMIC_XOR] = "fetch_xor"};
    const Inst *inst = ir_inst(emitter->function, value);
    const char *type = c_type(inst->type), *address = SAY("(%s *)%s", type, scalar_name(emitter, inst->operands[0]));
    const char *second = scalar_name(emitter, inst->operands[1]), *operand = scalar_name(emitter, inst->operands[2]);
    emit_line(emitter, "%s v%u = %s, new%u = %s;", type, value, inst->op == OP_CAS ? second : "0", value, operand);
    if (inst->op == OP_CAS)
        emit_line(emitter, "__atomic_compare_exchange(%s, &v%u, &new%u, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);",
                  address, value, value);
    else if (inst->imm[0] == ATOMIC_XCHG)
        emit_line(emitter, "if (%s) __atomic_exchange(%s, &new%u, &v%u, __ATOMIC_SEQ_CST);", second, address, value,
                  value);
    else
        emit_line(emitter, "if (%s) v%u = __atomic_%s(%s, new%u, __ATOMIC_SEQ_CST);", second, value,
                  builtins[inst->imm[0]], address, value);
}
