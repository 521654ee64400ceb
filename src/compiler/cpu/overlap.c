/* The run-time test that lets a load be fused into a store: the two must touch no common byte. */
#include "compiler/cpu/ranges.h"

void guard_loads(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    Function *out = lowering->out;
    Value store = lowering->position, target = ir_inst(tiles, store)->operands[0];
    Bounds bounds = {0};
    for (Value load = 1; load < store; load++) {
        if (lowering->plans[load].guarded_by != store) continue;
        if (!bounds.ranges) bounds = start_bounds(lowering);
        Range written = range_of(&bounds, target), read = range_of(&bounds, ir_inst(tiles, load)->operands[0]);
        Value apart = ranges_apart(&bounds, written, type_pointee_size(ir_type_of(tiles, target)), read,
                                   type_size(ir_type_of(tiles, load)));
        lowering->scalars[load] = ir_not(out, ir_binary(out, OP_AND, apart, bounds.trusted));
        ir_unary(out, OP_IF, lowering->scalars[load]);
        copy_load(lowering, lowering->buffers[load], load);
        IR(out, OP_END);
    }
}
