#include <string.h>

#include "compiler/target/cpu/calls.h"
#include "compiler/target/cpu/vectors/widening.h"

#define SAY(...) arena_printf(&self->code->context->arena, __VA_ARGS__)

static void note(const Widening *self, const Inst *inst, const char *form, const char *why) {
    self->code->site = inst->site;
    if (why) IR(self->code, OP_NOTE, .string = SAY("%s\t%s", form, why));
}

static const char *name_of(const Inst *inst) {
    return inst->op == OP_MATH ? math_info[inst->imm[0]].text : op_info[inst->op].text;
}

/* Finds the first step on the way to an address that spoils its even spacing. */
static const char *why_varied(const Widening *self, Value value) {
    const Inst *inst = ir_inst(self->old, value);
    if (inst->op == OP_LOAD) return "its addresses depend on a tile of data";
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (self->lanes[inst->operands[slot]].kind == VARIED) return why_varied(self, inst->operands[slot]);
    bool divides = inst->op == OP_DIV || inst->op == OP_REM || inst->op == OP_SHR || inst->op == OP_AND;
    if (divides && constant_period(self->old, inst))
        return SAY("its index has a period of %lld, too short for a vector",
                   (long long)constant_period(self->old, inst));
    return SAY("`%s` leaves its indices unevenly spaced", name_of(inst));
}

static void explain_access(const Widening *self, const Inst *inst, int width) {
    Value address = inst->operands[0], mask = inst->operands[1];
    Lane seen = self->lanes[address], *lane = &seen;
    if (lane->step_at_run_time) { /* an access that may overlap another has a copy to turn to */
        const Inst *ramp = ir_inst(self->old, address), *first = ir_inst(self->old, ramp->operands[0]);
        const Inst *step = ir_inst(self->old, ramp->operands[1]);
        if (first->op == OP_SELECT && self->lanes[first->operands[1]].in_scratch && step->op == OP_SELECT)
            lane->step_at_run_time = !ir_constant(self->old, step->operands[2], &lane->step);
    }
    int size = type_size(ir_type_of(self->old, inst->operands[2]));
    const char *verb = name_of(inst), *masking = ir_is_constant(self->old, mask, 1) ? ""
                                                 : self->lanes[mask].kind == SAME   ? "; its mask is a loop bound"
                                                                                    : "; masked lane by lane";
    if (lane->kind == VARIED)
        note(self, inst, inst->op == OP_LOAD ? "gather" : "scatter",
             SAY("%s: %s%s", verb, why_varied(self, address), masking));
    else if (lane->in_scratch)
        return;
    else if (lane->step_at_run_time)
        note(self, inst, "strided",
             SAY("%s: its step is known only at run time, and it is contiguous if that is 1%s", verb, masking));
    else if (lane->step == size)
        note(self, inst, "vector", SAY("contiguous %s of %d lanes%s", verb, width, masking));
    else
        note(self, inst, "strided",
             SAY("%s: the innermost loop steps by %lld elements%s", verb, (long long)lane->step / size, masking));
}

static void explain_in_vector_loop(const Widening *self, Value value, Value loop) {
    const Inst *inst = ir_inst(self->old, value);
    const Lane *lane = &self->lanes[value];
    int width = self->lanes[loop].width;
    if (lane->kind != VARIED)
        note(self, inst, "index", "folded into addresses and loop bounds");
    else if (inst->op == OP_LOAD || inst->op == OP_STORE)
        explain_access(self, inst, width);
    else if (op_is(inst->op, PURE) && !has_vector_form(self->old, inst, width))
        note(self, inst, "scalar",
             SAY("`%s` on %s has no vector form here, and goes lane by lane", name_of(inst),
                 ll_dtype_name(inst->type->dtype)));
    else
        note(self, inst, "vector", SAY("%d lanes", width));
}

static const char *why_scalar(const Widening *self, const Inst *loop) {
    if (loop->op == OP_LANES) /* one that is seldom run only stands in where an index wraps */
        return loop->imm[1] ? NULL : "the atomic's addresses are not contiguous, so two may be the same";
    if (!strcmp(loop->string, "scan") || !strcmp(loop->string, "fold"))
        return "a function of the user's runs in order along its axis, and no other axis fills a vector";
    static const char *const in_order[] = {"atomic", "cas", "histogram", "print"};
    for (size_t index = 0; index < sizeof in_order / sizeof *in_order; index++)
        if (!strcmp(loop->string, in_order[index])) return SAY("`%s` takes its elements in order", loop->string);
    /* A longer one only measures an index for a test of overlap. */
    return ir_inst(self->old, loop->operands[1])->imm[0] < 4 ? "the innermost axis has fewer than 4 elements" : NULL;
}

static void explain_call(const Widening *self, const Inst *call) {
    static const char *const engines[] = {[ENGINE_VECTORS] = "in register tiles",
                                          [ENGINE_COLUMNS] = "as sums along the columns of the right factor",
                                          [ENGINE_WORDS] = "in register tiles, two products a lane",
                                          [ENGINE_MATRICES] = "on AMX tiles"};
    if (!strcmp(call->string, "dot"))
        note(self, call, "vector",
             SAY("product of %s %s", ll_dtype_name(ir_type_of(self->old, call->operands[DOT_LEFT])->dtype),
                 engines[ir_inst(self->old, call->operands[DOT_ENGINE])->imm[0]]));
    else if (!strcmp(call->string, "sort"))
        note(self, call, "scalar", "a merge sort, since the padded tile is too large for a network");
    else
        note(self, call, "vector",
             !strcmp(call->string, "transpose") ? "transposed in registers" : "a sorting network");
}

static bool is_tile_loop(const Inst *inst) {
    return inst->op == OP_LANES || inst->op == OP_VECTORS || (inst->op == OP_FOR && inst->string);
}

static bool is_innermost(const Function *function, Value loop) {
    for (Value value = loop + 1; value < ir_inst(function, loop)->end; value++)
        if (is_tile_loop(ir_inst(function, value)) || ir_inst(function, value)->op == OP_CALL) return false;
    return true;
}

void note_forms(const Widening *self, bool is_plain) {
    const Function *function = self->old;
    Value loop = 0;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value), *opener = ir_inst(function, loop);
        if (loop && value == opener->end)
            loop = 0;
        else if (is_tile_loop(inst) && is_innermost(function, value))
            loop = value;
        else if (is_plain && (loop || inst->op == OP_CALL))
            note(self, inst, "scalar", "the plain lowering was asked for");
        else if (inst->op == OP_CALL)
            explain_call(self, inst);
        else if (inst->op == OP_CONST || inst->op == OP_END || inst->op == OP_SCRATCH)
            continue;
        else if (inst->op == OP_HOLD && ir_inst(function, inst->region)->op == OP_RUNS)
            note(self, inst, "vector", "atomic, under one lock for each page");
        else if (!loop && ir_inst(function, inst->region)->op == OP_RUNS)
            note(self, inst, "index", "folded into addresses and loop bounds");
        else if (!loop)
            note(self, inst, "once", "outside the loops over elements");
        else if (opener->op != OP_VECTORS)
            note(self, inst, "scalar", why_scalar(self, opener));
        else if (!opener->imm[1])
            explain_in_vector_loop(self, value, loop);
        else if (inst->op == OP_LOAD && !self->lanes[inst->operands[0]].in_scratch)
            note(self, inst, "index", "read where it lies, or copied first if a test at run time fails");
    }
}
