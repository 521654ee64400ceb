/* Hopper's copy engine brings a whole tile to its stage, at one thread's word. A kernel never says that its tile is a
 * plain rectangle of memory, so each trip tests that. */
#include "compiler/target/cuda/lower/lowering.h"

enum { UNIT_BITS = 4, POSITION_BITS = 31 };

void make_arrivals(Lowering *lowering) {
    Value zero = ir_i32(lowering->code, 0), region = lowering->code->region;
    for (Value loop = 1; loop < lowering->tiles->count; loop++) {
        const Pipeline *pipeline = lowering->plan->values[loop].pipeline;
        if (!pipeline || !pipeline->in_bulk) continue;
        Arrivals *arrivals = ARENA_NEW(lowering->arena, Arrivals, 1);
        *arrivals = (Arrivals){new_flat_buffer(lowering, ir_scalar_type(lowering->code, LL_U64), pipeline->stages),
                               ir_variable(lowering->code, zero), ir_variable(lowering->code, zero)};
        arrivals->barriers->is_reserved = true;
        lowering->locations[loop].arrivals = arrivals;
        begin_step(lowering);
        note_access(lowering, arrivals->barriers, true);
        ir_only_if(lowering->code, is_owner(lowering, 0));
        DO(lowering, OP_MAKE_ARRIVAL, arrivals->barriers->address, open_repeat(lowering, pipeline->stages, 0));
        close_to(lowering, region);
    }
}

BulkCopy test_bulk_copy(Lowering *lowering, const Stream *stream) {
    Function *code = lowering->code;
    const Inst *load = ir_inst(lowering->tiles, stream->load);
    elements_forget(&lowering->elements);
    Box box = open_box(code, &lowering->facts, load->type->rank, load->type->shape);
    Form addresses = form_of(&box, element_at(&lowering->elements, load->operands[0], box.index));
    Value possible = true_everywhere(&box, element_at(&lowering->elements, load->operands[1], box.index));
    if (!addresses.holds) return (BulkCopy){ir_bool(code, false), ir_i32(code, 0)};
    uint32_t pointer = lowering->plan->tile_maps[stream->map - 1].pointer;
    Value base = IR(code, OP_PARAM, ir_scalar_type(code, LL_I64), .imm = {pointer, 1});
    Value stride = IR(code, OP_MAP_STRIDE, .imm = {stream->map - 1});
    Value offset = ir_binary(code, OP_SUB, ir_bitcast(code, addresses.first, LL_I64), base);
    int64_t reachable = ((INT64_C(1) << POSITION_BITS) - 1) << UNIT_BITS;
    Value tests[] = {addresses.holds,
                     ir_with_int(code, OP_EQ, step_along(&box, addresses, stream->panels.inner), type_size(load->type)),
                     ir_binary(code, OP_EQ, step_along(&box, addresses, 1 - stream->panels.inner), stride),
                     ir_with_int(code, OP_NE, stride, -1),
                     ir_with_int(code, OP_EQ, ir_with_int(code, OP_AND, offset, ~reachable), 0)};
    for (size_t index = 0; index < sizeof tests / sizeof *tests; index++)
        possible = ir_and(code, possible, tests[index]);
    return (BulkCopy){possible, ir_cast(code, ir_with_int(code, OP_SHR, offset, UNIT_BITS), LL_I32)};
}

void issue_bulk_copy(Lowering *lowering, const Stream *stream, BulkCopy copy, const Arrivals *arrivals, Value stage) {
    const Buffer *ring = lowering->locations[stream->load].buffer;
    IR(lowering->code, OP_COPY_TILE,
       OPERANDS(ring->address, ring->shift, copy.position, arrivals->barriers->address, stage),
       .imm = {stream->map - 1});
}
