/* Index arithmetic is computed where it is used, and NVRTC moves what does not change out of loops. It leaves a
 * division by a number that it does not know. So such a quotient is computed here, before its loop,
 * into an array with an element for each step of the unrolled loops around it. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/lower/lowering.h"

enum { MAX_QUOTIENTS = 32, MAX_COUNTERS = 5 };

typedef struct {
    Value loop;
    bool *needed; /* by value */
    Value counters[MAX_COUNTERS];
    int counter_count;
    int64_t length;
    const Array *array;
} Hoist;

static bool is_unrolled(const Inst *inst) { return inst->op == OP_REPEAT && !inst->imm[1]; }
static bool repeats(const Inst *inst) { return inst->op == OP_FOR || inst->op == OP_LOOP || inst->op == OP_REPEAT; }

/* False if the value changes from one trip to the next. */
static bool mark_needed(const Function *code, Hoist *hoist, Value value) {
    const Inst *inst = ir_inst(code, value);
    if (value < hoist->loop || hoist->needed[value]) return true;
    hoist->needed[value] = true;
    if (is_unrolled(inst) && hoist->counter_count < MAX_COUNTERS) {
        hoist->counters[hoist->counter_count++] = value;
        return (hoist->length *= inst->imm[0]) <= MAX_QUOTIENTS;
    }
    if (!op_is(inst->op, PURE) && inst->op != OP_OPAQUE) return false;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (!mark_needed(code, hoist, inst->operands[slot])) return false;
    return true;
}

/* Out of the innermost loop that is not unrolled; or null. */
static Hoist *plan_hoist(Lowering *lowering, const Function *code, Value value) {
    const Inst *inst = ir_inst(code, value);
    if ((inst->op != OP_DIV && inst->op != OP_REM) || type_is_float(inst->type) ||
        ir_inst(code, inst->operands[1])->op == OP_CONST)
        return NULL;
    Value loop = inst->region;
    while (loop && (!repeats(ir_inst(code, loop)) || is_unrolled(ir_inst(code, loop))))
        loop = ir_inst(code, loop)->region;
    if (!loop) return NULL;
    Hoist *hoist = ARENA_NEW(lowering->arena, Hoist, 1);
    *hoist = (Hoist){loop, ARENA_NEW(lowering->arena, bool, value + 1), .length = 1};
    if (!mark_needed(code, hoist, value)) return NULL;
    hoist->array = new_array(lowering, inst->type, hoist->length, false, NO_AXIS);
    return hoist;
}

static Value position(Rewrite *rewrite, const Hoist *hoist) {
    Value flat = ir_i32(rewrite->new, 0);
    for (int which = 0; which < hoist->counter_count; which++) {
        Value counter = hoist->counters[which];
        flat = ir_with_int(rewrite->new, OP_MUL, flat, ir_inst(rewrite->old, counter)->imm[0]);
        flat = ir_binary(rewrite->new, OP_ADD, flat, rewrite->map[counter]);
    }
    return flat;
}

static void fill_array(Lowering *lowering, Rewrite *rewrite, const Hoist *hoist, Value quotient) {
    for (Value value = hoist->loop; value <= quotient; value++)
        if (hoist->needed[value]) rewrite->map[value] = ir_add(rewrite->new, rewrite_inst(rewrite, value));
    IR(rewrite->new, OP_TARGET_DO, .string = SAY(lowering, "%s[$0] = $1", hoist->array->name),
       OPERANDS(position(rewrite, hoist), rewrite->map[quotient]));
    for (int which = 0; which < hoist->counter_count; which++) IR(rewrite->new, OP_END);
}

const Function *hoist_divisions(const Function *code, Compilation *compilation) {
    Lowering *lowering = compilation->threads;
    const Hoist **hoists = ARENA_NEW(lowering->arena, const Hoist *, code->count);
    for (Value value = 1; value < code->count; value++) hoists[value] = plan_hoist(lowering, code, value);
    Rewrite rewrite = rewrite_start(code);
    for (Value value = 1; value < code->count; value++) {
        const Inst *inst = ir_inst(code, value);
        for (Value inner = value + 1; repeats(inst) && inner < inst->end; inner++)
            if (hoists[inner] && hoists[inner]->loop == value) fill_array(lowering, &rewrite, hoists[inner], inner);
        rewrite.map[value] = !hoists[value] ? ir_add(rewrite.new, rewrite_inst(&rewrite, value))
                                            : IR(rewrite.new, OP_TARGET_READ, .type = inst->type,
                                                 .string = SAY(lowering, "%s[$0]", hoists[value]->array->name),
                                                 OPERANDS(position(&rewrite, hoists[value])));
    }
    return rewrite.new;
}
