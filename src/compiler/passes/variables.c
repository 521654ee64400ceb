/* Finds each variable's root: the one value that it always holds, up to added scalars. */
#include "compiler/passes/passes.h"

typedef struct {
    Value root;    /* 0 until a `set` is seen */
    bool advances; /* a scalar is added somewhere */
    bool general;  /* it has no root */
    bool lent;     /* the root of another was traced through it */
} Variable;

typedef struct {
    Rewrite rewrite;
    Variable *variables;
} Pass;

/* If `value` is an integer or pointer tile plus or minus a scalar: the slot of that tile. Otherwise -1. */
static int advanced_slot(const Function *function, Value value) {
    const Inst *inst = ir_inst(function, value);
    if (inst->op != OP_ADD && inst->op != OP_SUB && inst->op != OP_ADDPTR) return -1;
    if (!inst->type->rank || type_is_float(inst->type)) return -1;
    if (ir_splat_source(function, inst->operands[1])) return 0;
    return inst->op == OP_ADD && ir_splat_source(function, inst->operands[0]) ? 1 : -1;
}

/* For a value that is assigned to `target`. */
static Variable trace(Pass *pass, Value value, Value target) {
    const Function *function = pass->rewrite.old;
    const Inst *inst = ir_inst(function, value);
    int slot = advanced_slot(function, value);
    if (slot >= 0) return (Variable){trace(pass, inst->operands[slot], target).root, .advances = true};
    if (inst->op != OP_GET || pass->variables[inst->operands[0]].general) return (Variable){value};
    pass->variables[inst->operands[0]].lent |= inst->operands[0] != target;
    return pass->variables[inst->operands[0]];
}

static bool reaches(const Function *function, Value root, Value user) {
    const Inst *inst = ir_inst(function, root);
    Value scope = op_is(inst->op, OPENS) ? root : inst->region;
    return root < user && (inst->op == OP_CONST || ir_encloses(function, scope, ir_inst(function, user)->region));
}

/* One sweep. Returns whether it learnt anything. */
static bool refine(Pass *pass) {
    const Function *function = pass->rewrite.old;
    bool changed = false;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op != OP_SET && inst->op != OP_GET) continue;
        Variable *variable = &pass->variables[inst->operands[0]];
        if (variable->general) continue;
        Variable seen = inst->op == OP_SET ? trace(pass, inst->operands[1], inst->operands[0]) : *variable;
        if (!seen.root || (variable->root && variable->root != seen.root) || !reaches(function, seen.root, value)) {
            bool was_lent = variable->lent;
            *variable = (Variable){.general = true};
            if (!was_lent) continue;
            for (Value other = 1; other < function->count; other++)
                pass->variables[other] = (Variable){.general = pass->variables[other].general};
            return true;
        }
        changed |= !variable->root || (seen.advances && !variable->advances);
        variable->root = seen.root;
        variable->advances |= seen.advances;
    }
    return changed;
}

static const Type *offset_type(const Function *function, const Type *tile) {
    return ir_scalar_type(function, type_storage(tile));
}

/* How far an old value is from its root. `offsets` holds what each `get` read. */
static Value offset_of(Pass *pass, const Value *offsets, Value value) {
    const Function *old = pass->rewrite.old;
    Function *new = pass->rewrite.new;
    const Inst *inst = ir_inst(old, value);
    int slot = advanced_slot(old, value);
    if (slot < 0) return offsets[value] ? offsets[value] : ir_int(new, offset_type(new, inst->type), 0);
    return ir_binary(new, inst->op == OP_SUB ? OP_SUB : OP_ADD, offset_of(pass, offsets, inst->operands[slot]),
                     pass->rewrite.map[ir_splat_source(old, inst->operands[1 - slot])]);
}

const Function *simplify_variables(const Function *function) {
    Arena *arena = &function->context->arena;
    Pass pass = {rewrite_start(function), ARENA_NEW(arena, Variable, function->count)};
    while (refine(&pass)) continue;
    Function *new = pass.rewrite.new;
    Value *map = pass.rewrite.map, *offsets = ARENA_NEW(arena, Value, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&pass.rewrite, value);
        Variable variable = pass.variables[old->op == OP_GET || old->op == OP_SET ? old->operands[0] : value];
        if (!variable.root) {
            map[value] = ir_add(new, inst);
        } else if (!variable.advances) {
            map[value] = map[variable.root];
        } else if (old->op == OP_VAR) {
            map[value] = IR(new, OP_VAR, .type = offset_type(new, inst.type));
        } else if (old->op == OP_SET) {
            ir_set(new, inst.operands[0], offset_of(&pass, offsets, old->operands[1]));
        } else {
            offsets[value] = ir_get(new, inst.operands[0]);
            const Type *spread = ir_with_dtype(new, inst.type, type_storage(inst.type));
            map[value] = ir_binary(new, inst.type->pointer_depth ? OP_ADDPTR : OP_ADD, map[variable.root],
                                   IR(new, OP_BROADCAST, .type = spread, OPERANDS(offsets[value])));
        }
    }
    return new;
}
