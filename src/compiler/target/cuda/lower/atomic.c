/* Atomics: the GPU's own where it has them, and otherwise a compare-and-swap loop on the word around the element. */
#include "compiler/target/cuda/lower/lowering.h"

enum { WORD_BYTES = 4, OLDEST_ARCH_TO_ADD_BF16 = 90 };

static Op native_atomic(const Lowering *lowering, const Inst *inst) {
    bool is_word = type_size(inst->type) >= WORD_BYTES;
    if (inst->op == OP_CAS) return is_word ? OP_SWAP : OP_NONE;
    ll_dtype dtype = type_storage(inst->type);
    if (inst->imm[0] == ATOMIC_ADD &&
        (dtype == LL_F16 || (dtype == LL_BF16 && lowering->plan->arch >= OLDEST_ARCH_TO_ADD_BF16)))
        return OP_ADD_HALF;
    bool orders_floats = (inst->imm[0] == ATOMIC_MIN || inst->imm[0] == ATOMIC_MAX) && type_is_float(inst->type);
    return is_word && !orders_floats ? OP_FETCH : OP_NONE;
}

Value update_atomically(Lowering *lowering, const Inst *inst, Value live, Value address, Value expected,
                        Value operand) {
    Inst element = {inst->op, OPERANDS(address, expected, operand), .imm = {inst->imm[0]}};
    return atomic_element(lowering->code, element, live, native_atomic(lowering, inst), WORD_BYTES);
}

/* Unless it is relaxed, an atomic releases what the program stored before it, and acquires if the program looks at its
 * result. */
void cuda_lower_atomic(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Placement *placement = &lowering->plan->values[value];
    Value owner = is_owner(lowering, layout_thread_mask(placement->sweep));
    bool orders = inst->op == OP_CAS || !(inst->imm[1] & RELAXED);
    bool releases = ir_has(lowering->tiles, OP_STORE) || (inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_XCHG);
    Sweep sweep;
    begin_step(lowering);
    note_access(lowering, NULL, true);
    make_location(lowering, value);
    if (orders && releases) DO(lowering, OP_ORDER_ACCESSES, owner);
    if (placement->contiguous_axis != NO_AXIS) {
        cuda_lower_store(lowering, value);
        return;
    }
    sweep_all(lowering, &sweep, placement->sweep);
    Value address = swept_element(lowering, inst->operands[0]), second = swept_element(lowering, inst->operands[1]);
    Value operand = swept_element(lowering, inst->operands[2]),
          live = ir_and(lowering->code, owner, sweep_valid(lowering));
    if (inst->op == OP_ATOMIC) live = ir_and(lowering->code, live, second);
    Value old = update_atomically(lowering, inst, live, address, second, operand);
    if (placement->uses) write_location(lowering, value, sweep.index, old);
    sweep_end(lowering);
    if (!placement->uses) return;
    if (orders) DO(lowering, OP_ORDER_ACCESSES, owner);
    finish_location(lowering, value);
}
