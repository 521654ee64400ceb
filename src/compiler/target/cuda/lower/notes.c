/* Leaves the plan's choices in the lowered code, for `lowland explain`. An access notes its own form as it is made. */
#include "compiler/target/cuda/lower/lowering.h"

static void note_product(Lowering *lowering, const Inst *dot, const Product *product) {
    const Type *factor = ir_type_of(lowering->tiles, dot->operands[0]);
    if (product)
        NOTE(lowering, "tensor", "product of %s by %s%s", ll_dtype_name(product->dtype),
             product->width ? "wgmma" : "mma.sync",
             product->accumulator ? "; the sum stays in flight between trips" : "");
    else if (lowering->plan->effort == PLAIN_PRODUCTS)
        NOTE(lowering, "scalar", "product by multiply-adds, since its factors do not fit in shared memory");
    else
        NOTE(lowering, "scalar",
             "product of %s by multiply-adds: tensor cores do not take this type, precision or size",
             ll_dtype_name(factor->dtype));
}

static void note_pipeline(Lowering *lowering, const Pipeline *pipeline) {
    uint32_t site = lowering->code->site;
    NOTE(lowering, "ahead", "a pipeline of %d stages", pipeline->stages);
    for (const Stream *stream = pipeline->streams; stream; stream = stream->next) {
        lowering->code->site = ir_inst(lowering->tiles, stream->load)->site;
        int bytes = stream->width * type_size(ir_type_of(lowering->tiles, stream->load));
        NOTE(lowering, "ahead", "load to shared memory %sby cp.async of %d bytes",
             stream->map ? "by the copy engine if the tile is regular, and otherwise " : "", bytes);
    }
    lowering->code->site = site;
}

void note_placement(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Placement *placement = &lowering->plan->values[value];
    const char *name = op_info[inst->op].text;
    bool orders = inst->op == OP_SORT || op_is(inst->op, COMBINES);
    if (placement->pipeline) note_pipeline(lowering, placement->pipeline);
    if (inst->op == OP_DOT) note_product(lowering, inst, placement->product);
    if (inst->op == OP_REDUCE || (orders && placement->in_registers))
        NOTE(lowering, "vector", "`%s` in registers, with shuffles between threads", name);
    else if (orders)
        NOTE(lowering, "memory", "`%s` in memory, since its tile is very large or not a power of two", name);
    else if (placement->in_memory && placement->in_registers)
        NOTE(lowering, "memory", "the result of `%s` is wanted in another layout, and goes through shared memory",
             name);
    else if (placement->in_memory && !placement->stream && placement->sweep &&
             !plan_unrolls(lowering->plan, placement->sweep))
        NOTE(lowering, "memory", "the result of `%s` is too large for registers", name);
    else if (op_is(inst->op, MAP) && inst->type->rank && placement->reads_kept)
        NOTE(lowering, "vector", "in registers");
    else if (op_is(inst->op, MAP))
        NOTE(lowering, "index", "%s",
             inst->type->rank ? "folded into addresses and masks" : "a scalar, in every thread");
}
