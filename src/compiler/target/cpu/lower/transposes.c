/* A tile that is made along one axis and read along another is turned into a buffer. If all that follows is a store of
 * it, then it is turned there instead, and straight into the tensor where that is a whole block. */
#include "compiler/target/cpu/calls.h"
#include "compiler/target/cpu/lower/views.h"

typedef struct Unturned {
    Value value;
    View source, result;
} Unturned;

/* Nothing that lies between them may need memory, since the source's is not held for it. */
static bool is_only_stored_next(const Lowering *lowering, Value value) {
    const Function *tiles = lowering->tiles;
    const TilePlan *plan = &lowering->plans[value];
    const Inst *store = ir_inst(tiles, plan->first_sink);
    if (plan->uses != 1 || plan->first_sink != plan->last_sink || store->op != OP_STORE) return false;
    for (Value other = value + 1; other < plan->first_sink; other++) {
        Op op = ir_inst(tiles, other)->op;
        if (!op_is(op, PURE) || lowering->plans[other].kept || (op > OP_TAKE && !op_is(op, MAP))) return false;
    }
    const Inst *stored = ir_inst(tiles, store->operands[2]);
    bool is_as_it_is = store->operands[2] == value || (stored->op == OP_PERMUTE && stored->operands[0] == value);
    return is_as_it_is && !lowering->plans[plan->first_sink].joins;
}

void lower_transposed(Lowering *lowering) {
    Value value = lowering->position;
    const Type *type = ir_type_of(lowering->tiles, value);
    View result = view_of_buffer(lowering, result_buffer(lowering, __builtin_ctz(lowering->plans[value].read_along)));
    View source = view_of_tile(lowering, value, type->dtype);
    if (type->rank == 2 && transposes_by_lines(lowering->target.isa, type_size(type), type->shape[0], type->shape[1]) &&
        is_only_stored_next(lowering, value))
        *(lowering->unturned = ARENA_NEW(&lowering->out->context->arena, Unturned, 1)) =
            (Unturned){value, source, result};
    else
        copy_view(lowering, &result, &source);
}

/* Whether the block's rows are apart from each other, and from a source that is still in its tensor. */
static Value is_clear(Lowering *lowering, const Unturned *unturned, const View *target, Value addresses) {
    Function *out = lowering->out;
    int size = type_size(target->type);
    Value pitch = ir_unary(out, OP_ABS, target->strides[1 - target->inner_axis]);
    Value clear = ir_binary(out, OP_LE, ir_i64(out, (int64_t)size * target->type->shape[target->inner_axis]), pitch);
    if (unturned->source.buffer) return clear;
    Range read = range_of(&lowering->ranges, ir_inst(lowering->tiles, unturned->value)->operands[0]);
    return ir_and(out, clear, ranges_apart(out, range_of(&lowering->ranges, addresses), size, read, size));
}

bool try_storing_turned(Lowering *lowering, bool alone) {
    const Unturned *unturned = lowering->unturned;
    if (!unturned) return false;
    lowering->unturned = NULL;
    Function *out = lowering->out;
    const Inst *store = ir_inst(lowering->tiles, lowering->position),
               *stored = ir_inst(lowering->tiles, store->operands[2]);
    View source =
        store->operands[2] == unturned->value ? unturned->source : permuted_view(&unturned->source, stored, out);
    Block block;
    bool tries = alone && find_block(lowering, store->operands[0], 1 - source.inner_axis, store->operands[1], &block);
    if (tries) {
        Value first = ir_bitcast_to(out, block.first, ir_type_of(out, source.first));
        View target = {source.type, 1 - source.inner_axis, first, {block.strides[0], block.strides[1]}};
        ir_unary(out, OP_IF, ir_and(out, block.holds, is_clear(lowering, unturned, &target, store->operands[0])));
        copy_view(lowering, &target, &source);
        IR(out, OP_ELSE);
    }
    copy_view(lowering, &unturned->result, &unturned->source);
    return tries;
}
