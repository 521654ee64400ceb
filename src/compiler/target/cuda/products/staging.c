/* Brings the factors of products to shared memory, from registers or from other buffers. */
#include "compiler/target/cuda/lower/lowering.h"

Buffer **stage_of(Lowering *lowering, const Product *product, int side) {
    const Factor *factor = &product->factors[side];
    return factor->streamed ? &lowering->locations[factor->source].buffer
                            : &lowering->locations[product->dot].stages[side];
}

void publish_writes(Lowering *lowering) {
    const Product *product = lowering->plan->products;
    while (product && !product->width) product = product->next;
    if (product) IR(lowering->code, OP_FENCE_FOR_WGMMA);
}

/* For transposing: a thread reads words across the rows and writes vectors along them, with its neighbours across. */
static Layout crossing_layout(const Type *type, int threads, int inner) {
    Layout layout = {2, {axis_whole(type->shape[0]), axis_whole(type->shape[1])}};
    int axes[2] = {1 - inner, inner}, runs[2] = {(int)sizeof(uint32_t), VECTOR_BYTES}, thread_bit = 0;
    for (int turn = 0; turn < 2; turn++) {
        AxisLayout *axis = &layout.axes[axes[turn]];
        for (int bit = __builtin_ctz(runs[turn] / type_size(type));
             1 << bit < axis->extent && 1 << thread_bit < threads; bit++)
            axis_spread(axis, bit, thread_bit++);
    }
    return layout;
}

void stage_factor(Lowering *lowering, const Product *product, int side) {
    const Factor *factor = &product->factors[side];
    const Placement *placement = &lowering->plan->values[factor->source];
    const Type *type = ir_with_dtype(lowering->tiles, ir_type_of(lowering->tiles, factor->source), product->dtype);
    Buffer *buffer = *stage_of(lowering, product, side) =
        new_panel_buffer(lowering, type, factor_panels(product, factor));
    Value region = lowering->code->region;
    if (factor->padded[factor->depth_axis] != type->shape[type->rank - 2 + factor->depth_axis]) {
        begin_step(lowering);
        note_access(lowering, buffer, true);
        Value offset = ir_with_int(lowering->code, OP_MUL, deal_out(lowering, (int64_t)buffer->bytes / 8), 8);
        DO(lowering, OP_WRITE, ir_bool(lowering->code, true), buffer->address, offset, ir_i64(lowering->code, 0));
        close_to(lowering, region);
    }
    bool crosses =
        placement->stream && placement->stream->panels.rows && placement->stream->panels.inner != factor->inner;
    Layout layout = placement->in_registers ? *placement->location
                    : crosses
                        ? crossing_layout(type, lowering->plan->threads, factor->inner)
                        : layout_blocked(type, lowering->plan->threads, buffer->inner, VECTOR_BYTES / type_size(type));
    spill_tile(lowering, buffer, factor->source, &layout);
    publish_writes(lowering);
}

static bool staged_alike(const Factor *left, const Factor *right) {
    return left->inner == right->inner && left->depth_axis == right->depth_axis &&
           left->padded[0] == right->padded[0] && left->padded[1] == right->padded[1] &&
           left->matrices == right->matrices;
}

/* Attention often has one loop for the masked keys and one for the rest, which read the same query. */
void stage_hoisted_factors(Lowering *lowering, Value source) {
    for (int side = 0; side < 2; side++) {
        const Product *staged = NULL;
        for (const Product *product = lowering->plan->products; product; product = product->next) {
            const Factor *factor = &product->factors[side];
            if (!factor->hoisted || factor->source != source) continue;
            if (staged && staged->dtype == product->dtype && staged_alike(&staged->factors[side], factor))
                *stage_of(lowering, product, side) = *stage_of(lowering, staged, side);
            else
                stage_factor(lowering, staged = product, side);
        }
    }
}
