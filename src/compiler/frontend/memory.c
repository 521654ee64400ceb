/* Loads, stores and atomics. */
#include <string.h>

#include "compiler/frontend/operations.h"

Value mask_of(Builder *builder, const ll_operand *mask) {
    if (mask->kind == LL_OPERAND_NONE) return ir_bool(builder->function, true);
    Value value = value_of(builder, mask);
    if (!type_is_integer(type_of(builder, value)))
        reject(builder, "a mask must be boolean, not %s", value_text(builder, value));
    return truth_of(builder, value);
}

typedef struct {
    Value pointer;
    ll_element element; /* what it points to */
    bool holds_bools;   /* which are accessed as int8 */
} Target;

static Target target_of(Builder *builder, const char *action, const ll_operand *operand) {
    Value pointer = value_of(builder, operand);
    const Type *type = type_of(builder, pointer);
    if (!type->pointer_depth) reject(builder, "%s needs a pointer, but got %s", action, value_text(builder, pointer));
    if (type->dtype == LL_BOOL && type->pointer_depth == 1)
        return (Target){convert(builder, pointer, (ll_element){LL_I8, 1}), {LL_I8}, true};
    return (Target){pointer, {type->dtype, type->pointer_depth - 1}};
}

/* A number for a bool is compared with zero before it is narrowed to the byte. */
static Value element_for(Builder *builder, const Target *target, const ll_operand *operand) {
    if (!target->holds_bools) return value_as(builder, operand, target->element);
    return convert(builder, value_as(builder, operand, (ll_element){LL_BOOL}), target->element);
}

Value build_load(Builder *builder, int is_volatile, const ll_operand *operands) {
    Target target = target_of(builder, "a load", &operands[0]);
    const ll_operand *other = operands[2].kind == LL_OPERAND_NONE ? &(ll_operand){LL_OPERAND_INT} : &operands[2];
    Value values[3] = {target.pointer, mask_of(builder, &operands[1]), element_for(builder, &target, other)};
    stretch_together(builder, values, 3);
    Value loaded = IR(builder->function, OP_LOAD, .type = type_of(builder, values[2]), .operands = values,
                      .operand_count = 3, .imm = {is_volatile});
    return target.holds_bools ? truth_of(builder, loaded) : loaded;
}

/* A write has its pointer's shape: stretching the pointer would make its lanes race. */
static Inst write_to(Builder *builder, Op op, const Target *target, Value second, const ll_operand *written) {
    const Type *shape = type_of(builder, target->pointer);
    Value *values = ARENA_NEW(&builder->context.arena, Value, 3);
    values[0] = target->pointer;
    values[1] = stretch_to(builder, second, shape);
    values[2] = element_for(builder, target, written);
    const Type *given = type_of(builder, values[2]);
    if (given->count > 1 && given->rank != shape->rank)
        reject(builder, "Cannot broadcast, rank mismatch: a value of shape %s is written through pointers of shape %s",
               shape_text(builder, given), shape_text(builder, shape));
    values[2] = stretch_to(builder, values[2], shape);
    return (Inst){op, op == OP_STORE ? NULL : type_of(builder, values[2]), 3, values};
}

static Value old_value(Builder *builder, const Target *target, Inst inst) {
    Value old = ir_add(builder->function, inst);
    return target->holds_bools ? truth_of(builder, old) : old;
}

Value build_store(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Target target = target_of(builder, "a store", &operands[0]);
    ir_add(builder->function, write_to(builder, OP_STORE, &target, mask_of(builder, &operands[1]), &operands[2]));
    return 0;
}

Value build_atomic(Builder *builder, int flags, const ll_operand *operands) {
    int kind = 0;
    while (kind < ATOMIC_COUNT && strcmp(atomic_info[kind].text, operands[0].as.string) != 0) kind++;
    if (kind == ATOMIC_COUNT) reject(builder, "there is no atomic `%s`", operands[0].as.string);
    Target target = target_of(builder, "an atomic", &operands[1]);
    if (target.holds_bools && kind == ATOMIC_ADD) kind = ATOMIC_OR;
    Inst inst = write_to(builder, OP_ATOMIC, &target, mask_of(builder, &operands[2]), &operands[3]);
    bool is_bitwise = kind == ATOMIC_AND || kind == ATOMIC_OR || kind == ATOMIC_XOR;
    if ((is_bitwise && type_is_float(inst.type)) || (inst.type->pointer_depth && kind != ATOMIC_XCHG))
        reject(builder, "atomic_%s does not support %s", atomic_info[kind].text, element_text(builder, inst.type));
    inst.imm[0] = kind;
    inst.imm[1] = flags;
    return old_value(builder, &target, inst);
}

Value build_cas(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Target target = target_of(builder, "an atomic", &operands[0]);
    Value expected = element_for(builder, &target, &operands[1]);
    return old_value(builder, &target, write_to(builder, OP_CAS, &target, expected, &operands[2]));
}

Value build_asm(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    uint32_t count = operands[1].count;
    if (!count) reject(builder, "assembly needs an operand, which gives it a shape");
    Value *values = ARENA_NEW(&builder->context.arena, Value, count);
    for (uint32_t index = 0; index < count; index++)
        values[index] = value_as(builder, &operands[1].as.items[index], (ll_element){LL_U64});
    stretch_together(builder, values, (int)count);
    return IR(builder->function, OP_ASM, .operands = values, .operand_count = count, .string = operands[0].as.string);
}
