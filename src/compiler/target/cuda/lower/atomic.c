/* Atomics: the GPU's own where it has them, and otherwise a compare-and-swap loop on the word around the element. */
#include "compiler/ir/numbers.h"
#include "compiler/target/cuda/lower/lowering.h"

static Value call_builtin(Lowering *lowering, const char *name, ll_dtype dtype, Value address, Value first,
                          Value second) {
    Function *code = lowering->code;
    Value operand = ir_bitcast(code, first, dtype);
    /* A statement, since an expression whose value is unused would be dropped. */
    const char *type = ll_dtype_name(dtype);
    TARGET_DO(lowering,
              SAY(lowering, "%s a%d = %s(global_at<%s>($0), $1%s)", type, ++lowering->name_count, name, type,
                  second ? ", $2" : ""),
              address, operand, second ? ir_bitcast(code, second, dtype) : operand);
    return IR(code, OP_TARGET_READ, .type = scalar_type(lowering, dtype),
              .string = SAY(lowering, "a%d", lowering->name_count));
}

/* The function that does it and the type that it works on; null if there is none. */
static const char *native(const Lowering *lowering, const Inst *inst, ll_dtype *dtype) {
    static const char *const names[ATOMIC_COUNT] = {
        [ATOMIC_ADD] = "atomicAdd", [ATOMIC_MIN] = "atomicMin", [ATOMIC_MAX] = "atomicMax",  [ATOMIC_AND] = "atomicAnd",
        [ATOMIC_OR] = "atomicOr",   [ATOMIC_XOR] = "atomicXor", [ATOMIC_XCHG] = "atomicExch"};
    int size = type_size(inst->type);
    *dtype = integer_dtype(size, false);
    if (inst->op == OP_CAS) return size >= 4 ? "atomicCAS" : NULL;
    AtomicKind kind = (AtomicKind)inst->imm[0];
    bool orders = kind == ATOMIC_MIN || kind == ATOMIC_MAX, is_float = type_is_float(inst->type);
    if (orders || (is_float && kind == ATOMIC_ADD)) *dtype = type_storage(inst->type);
    if (kind == ATOMIC_ADD && *dtype == LL_F16) return "atomic_add_f16";
    if (kind == ATOMIC_ADD && *dtype == LL_BF16 && lowering->plan->arch >= 90) return "atomic_add_bf16";
    return size >= 4 && !(orders && is_float) ? names[kind] : NULL;
}

static Value updated(Lowering *lowering, const Inst *inst, Value old, Value expected, Value operand) {
    static const Op ops[ATOMIC_COUNT] = {[ATOMIC_ADD] = OP_ADD, [ATOMIC_MIN] = OP_MIN, [ATOMIC_MAX] = OP_MAX,
                                         [ATOMIC_AND] = OP_AND, [ATOMIC_OR] = OP_OR,   [ATOMIC_XOR] = OP_XOR};
    Function *code = lowering->code;
    if (inst->op == OP_ATOMIC)
        return inst->imm[0] == ATOMIC_XCHG ? operand : ir_binary(code, ops[inst->imm[0]], old, operand);
    ll_dtype bits = integer_dtype(type_size(inst->type), false);
    return ir_select(code, ir_binary(code, OP_EQ, ir_bitcast(code, old, bits), ir_bitcast(code, expected, bits)),
                     operand, old);
}

static void swap_until_done(Lowering *lowering, const Inst *inst, Value address, Value expected, Value operand,
                            Value result) {
    Function *code = lowering->code;
    const Type *type = ir_element_type(code, inst->type);
    int size = type_size(type), word_size = size < 4 ? 4 : size;
    ll_dtype bits = integer_dtype(size, false), word = integer_dtype(word_size, false);
    Value raw = ir_bitcast(code, address, LL_I64), word_address = with_constant(lowering, OP_AND, raw, -word_size);
    Value shift =
        with_constant(lowering, OP_MUL, ir_cast(code, with_constant(lowering, OP_AND, raw, word_size - size), word), 8);
    Value guess =
        var_new(lowering, TARGET_READ(lowering, scalar_type(lowering, word),
                                      SAY(lowering, "*(volatile %s *)$0", ll_dtype_name(word)), word_address));
    Value region = code->region, loop = IR(code, OP_LOOP), seen = var_get(lowering, guess);
    Value old_bits = ir_cast(code, ir_binary(code, OP_SHR, seen, shift), bits);
    Value old = IR(code, OP_BITCAST, .type = type, OPERANDS(old_bits));
    Value change =
        ir_binary(code, OP_XOR, old_bits, ir_bitcast(code, updated(lowering, inst, old, expected, operand), bits));
    Value wanted = ir_binary(code, OP_XOR, seen, ir_binary(code, OP_SHL, ir_cast(code, change, word), shift));
    Value found = call_builtin(lowering, "atomicCAS", word, word_address, seen, wanted);
    var_set(lowering, result, old);
    var_set(lowering, guess, found);
    only_if(lowering, ir_binary(code, OP_EQ, found, seen));
    ir_unary(code, OP_LEAVE, loop);
    close_to(lowering, region);
}

static bool has_op(const Function *function, Op op) {
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == op) return true;
    return false;
}

Value atomic_element(Lowering *lowering, const Inst *inst, Value live, Value address, Value expected, Value operand) {
    Function *code = lowering->code;
    const Type *type = ir_element_type(code, inst->type);
    Value result = var_new(lowering, ir_int(code, type, 0)), region = code->region;
    only_if(lowering, live);
    ll_dtype dtype = LL_I32;
    const char *name = native(lowering, inst, &dtype);
    if (name) {
        Value old = inst->op == OP_CAS ? call_builtin(lowering, name, dtype, address, expected, operand)
                                       : call_builtin(lowering, name, dtype, address, operand, 0);
        var_set(lowering, result, IR(code, OP_BITCAST, .type = type, OPERANDS(old)));
    } else {
        swap_until_done(lowering, inst, address, expected, operand, result);
    }
    close_to(lowering, region);
    return var_get(lowering, result);
}

const char *define_vector_addition(Lowering *lowering, ll_dtype dtype, int words) {
    Text registers = {lowering->arena}, bound = {lowering->arena};
    for (int word = 0; word < words; word++) {
        text_printf(&registers, "%s%%%d", word ? ", " : "", 2 + word);
        text_printf(&bound, ", \"r\"(w[%d])", word);
    }
    const char *shape = SAY(lowering, "Shape<%d, %d>", words, dtype), *values = text_string(&registers);
    define_once(lowering,
                SAY(lowering,
                    "INLINE void add_words(%s, i64 at, u32 live, const u32 *w) { asm volatile(\"{ .reg .pred p; "
                    "setp.ne.u32 p, %%1, 0; @p red.global.add%s%s.%s%s [%%0], %s; }\" :: \"l\"(at), \"r\"(live)%s : "
                    "\"memory\"); }\n",
                    shape, dtype == LL_F32 ? "" : ".noftz", words > 1 ? SAY(lowering, ".v%d", words) : "",
                    ll_dtype_name(dtype), dtype == LL_F32 ? "" : "x2",
                    words > 1 ? SAY(lowering, "{%s}", values) : values, text_string(&bound)));
    return SAY(lowering, "add_words(%s{}, ", shape);
}

/* Unless it is relaxed, an atomic releases what the program stored before it, and acquires if the program looks at its
 * result. */
void cuda_lower_atomic(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Placement *placement = &lowering->plan->values[value];
    Value owner = is_owner(lowering, layout_thread_mask(placement->sweep));
    bool orders = inst->op == OP_CAS || !(inst->imm[1] & RELAXED);
    bool releases = has_op(lowering->tiles, OP_STORE) || (inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_XCHG);
    Sweep sweep;
    begin_step(lowering);
    note_access(lowering, NULL, true);
    make_home(lowering, value);
    if (orders && releases) TARGET_DO(lowering, "if ($0) order_accesses()", owner);
    if (placement->contiguous_axis != NO_AXIS) {
        cuda_lower_store(lowering, value);
        return;
    }
    sweep_all(lowering, &sweep, placement->sweep);
    Value address = swept_element(lowering, inst->operands[0]), second = swept_element(lowering, inst->operands[1]);
    Value operand = swept_element(lowering, inst->operands[2]),
          live = both_true(lowering, owner, sweep_valid(lowering));
    if (inst->op == OP_ATOMIC) live = both_true(lowering, live, second);
    Value old = atomic_element(lowering, inst, live, address, second, operand);
    if (placement->uses) write_home(lowering, value, sweep.index, old);
    sweep_end(lowering);
    if (!placement->uses) return;
    if (orders) TARGET_DO(lowering, "if ($0) order_accesses()", owner);
    finish_home(lowering, value);
}
