#include "compiler/cpu/atomics.h"

#define SAY(...) arena_printf(emitter->arena, __VA_ARGS__)

static const char locks[] =
    "int sched_yield(void);\n"
    "static u32 own_locks[16 << LOCK_BITS];\n"
    "u32 *atomic_locks = own_locks;\n"
    "INLINE int take(u32 *lock, u32 owner) {\n"
    "  return __atomic_compare_exchange_n(lock, &(u32){0}, owner, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);\n"
    "}\n"
    "static __attribute__((noinline, cold)) void wait_for_lock(u32 *lock, u32 owner) {\n"
    "  for (u32 spins = 1; __atomic_load_n(lock, __ATOMIC_RELAXED) || !take(lock, owner); spins++) {\n"
    "    if (spins % 4096 == 0) sched_yield();\n"
    "#ifdef __x86_64__\n"
    "    __builtin_ia32_pause();\n"
    "#endif\n"
    "  }\n"
    "}\n"
    "INLINE u32 *release(u32 *held) { if (held) __atomic_store_n(held, 0, __ATOMIC_RELEASE); return 0; }\n"
    "INLINE u32 *hold(u32 *held, u64 address, void *scratch) {\n"
    "  u32 *lock = atomic_locks + 16 * (address / LOCKED_BYTES * 0x9e3779b97f4a7c15 >> (64 - LOCK_BITS));\n"
    "  if (lock == held) return lock;\n"
    "  release(held);\n"
    "  u32 owner = (u64)scratch >> 11 | 1;\n"
    "  if (SELDOM(!take(lock, owner))) wait_for_lock(lock, owner);\n"
    "  return lock;\n"
    "}\n";

void emit_hold(Emitter *emitter, const Inst *hold) {
    if (emitter_needs(emitter, "hold"))
        text_printf(&emitter->helpers, "enum { LOCKED_BYTES = %d, LOCK_BITS = %d };\n%s", LL_LOCKED_BYTES, LL_LOCK_BITS,
                    locks);
    if (ir_is_constant(emitter->function, hold->operands[0], 0))
        emit_line(emitter, "held = release(held);");
    else
        emit_line(emitter, "held = hold(held, %s, scratch);", scalar_name(emitter, hold->operands[0]));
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
