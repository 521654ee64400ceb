/* Issues a product's tensor core instructions: wgmma, where four warps read their factors from shared memory, or mma,
 * where one warp brings them to registers first. Both keep a thread's sums as an upper and a lower row. */
#include "compiler/target/cuda/lower/lowering.h"

enum { MAX_UNROLLED_INSTRUCTIONS = 64 };

typedef struct {
    Lowering *lowering;
    const Product *product;
    const Layout *layout;
    const AxisLayout *matrix; /* its rows and columns */
    Value member;             /* of a batch */
    const Array *sums, *left; /* the left factor, if it is in registers */
    int depth_steps, step_length;
} Issue;

static const Array *pack_left(Lowering *lowering, const Product *product) {
    Value source = product->factors[0].source;
    const Layout *layout = lowering->plan->values[source].location;
    const Array *packed =
        new_array(lowering, ir_scalar_type(lowering->code, product->dtype), layout_slots(layout), true, 1);
    Sweep sweep;
    sweep_all(lowering, &sweep, layout);
    array_set(lowering, packed, sweep_slot(lowering, 1),
              ir_cast(lowering->code, swept_element(lowering, source), product->dtype));
    sweep_end(lowering);
    return packed;
}

/* Where a factor's element is, by its row or column of the result and its depth. */
static Value staged_at(const Issue *issue, int side, Value outer, Value depth) {
    Value index[3] = {issue->member, outer, outer};
    index[1 + issue->product->factors[side].depth_axis] = depth;
    return buffer_offset(issue->lowering, *stage_of(issue->lowering, issue->product, side),
                         index + 3 - issue->layout->rank);
}

/* The first row or column of the piece, `unit` long, in which one of this thread's slots lies. */
static Value piece_start(const Issue *issue, int side, Value slot, int unit) {
    return ir_with_int(issue->lowering->code, OP_AND, index_of_slot(issue->lowering, &issue->matrix[side], slot),
                       -unit);
}

/* Descriptors live in uniform registers. As a fixed one plus a constant they cost nothing between two instructions. */
static Value descriptor(const Issue *issue, int side, Value slot, Value depth) {
    Lowering *lowering = issue->lowering;
    const Buffer *stage = *stage_of(lowering, issue->product, side);
    Function *code = lowering->code;
    Value thread = lowering->thread, zero = ir_i32(code, 0), shift = stage->shift ? stage->shift : zero;
    lowering->thread = lowering->warp_start;
    Value start = staged_at(issue, side, piece_start(issue, side, zero, 64), zero);
    lowering->thread = zero;
    Value further = ir_binary(code, OP_SUB, staged_at(issue, side, piece_start(issue, side, slot, 64), depth), shift);
    lowering->thread = thread;
    bool spans_panels = stage->inner != issue->product->factors[side].depth_axis;
    int width = panel_width(stage->panels);
    return DO(lowering, OP_DESCRIBE_PANELS, stage->address, start, further, ir_i32(code, width),
              ir_i32(code, spans_panels ? stage->panels.rows * width : 0));
}

/* Each lane names one 16-byte row of one of the fragment's 8 by 8 matrices. They come in the order in which the
 * instruction wants its registers, and the array gets those of the upper rows first. */
static Value load_fragment(const Issue *issue, int side, Value slot, Value depth) {
    Lowering *lowering = issue->lowering;
    const Factor *factor = &issue->product->factors[side];
    bool transposed = factor->inner != factor->depth_axis;
    int words = side ? 2 : 4;
    Value outer = piece_start(issue, side, slot, 8), *along_rows = transposed ? &depth : &outer;
    if (!side) outer = times_plus(lowering, thread_bits(lowering, 8), 8, outer);
    depth = times_plus(lowering, thread_bits(lowering, side ? 8 : 16), issue->step_length / 2, depth);
    *along_rows = ir_binary(lowering->code, OP_ADD, *along_rows, thread_bits(lowering, 7));
    Value fragment = IR(lowering->code, OP_VAR, ir_vector_type(lowering->code, LL_U32, words));
    DO(lowering, transposed ? OP_LOAD_TRANSPOSED : OP_LOAD_MATRICES,
       (*stage_of(lowering, issue->product, side))->address, staged_at(issue, side, outer, depth), fragment,
       ir_i32(lowering->code, words));
    return fragment;
}

static void issue_all(Issue *issue) {
    Lowering *lowering = issue->lowering;
    int width = issue->product->width, column_slots = issue->matrix[1].slots, each = width ? width / 4 : 2;
    Value region = lowering->code->region, zero = ir_i32(lowering->code, 0);
    bool few = layout_slots(issue->layout) / 4 * issue->depth_steps <= MAX_UNROLLED_INSTRUCTIONS;
    Value step = open_repeat(lowering, issue->depth_steps, width || issue->left || few ? 0 : 2), member = zero;
    if (issue->layout->rank == 3) {
        member = open_repeat(lowering, issue->layout->axes[0].slots, 0);
        issue->member = index_of_slot(lowering, &issue->layout->axes[0], member);
    }
    Value depth = ir_with_int(lowering->code, OP_MUL, step, issue->step_length);
    Value row = ir_with_int(lowering->code, OP_MUL, open_repeat(lowering, issue->matrix[0].slots / 2, 0), 2);
    Value left = 0, left_upper = zero, left_lower = ir_i32(lowering->code, 2);
    if (issue->left) {
        left = issue->left->variable;
        left_upper = times_plus(lowering, row, 2 * issue->depth_steps, ir_with_int(lowering->code, OP_MUL, step, 2));
        left_lower = ir_with_int(lowering->code, OP_ADD, left_upper, 2 * issue->depth_steps);
    } else {
        left = (width ? descriptor : load_fragment)(issue, 0, row, depth);
    }
    Value column = ir_with_int(lowering->code, OP_MUL, open_repeat(lowering, column_slots / each, 0), each);
    Value right = (width ? descriptor : load_fragment)(issue, 1, column, depth);
    Value upper = times_plus(lowering, times_plus(lowering, member, issue->matrix[0].slots, row), column_slots, column);
    Value operands[] = {issue->sums->variable,
                        upper,
                        ir_with_int(lowering->code, OP_ADD, upper, column_slots),
                        ir_i32(lowering->code, width ? width : 8),
                        right,
                        left,
                        left_upper,
                        left_lower};
    Op op = !width ? OP_MMA : issue->left ? OP_WGMMA_OF_REGISTERS : OP_WGMMA;
    int transposed = 0;
    for (int side = issue->left != NULL; width && side < 2; side++)
        transposed |= (issue->product->factors[side].inner != issue->product->factors[side].depth_axis) << side;
    IR(lowering->code, op, NULL, op == OP_WGMMA ? 6 : 8, operands, .imm = {issue->product->dtype, transposed});
    close_to(lowering, region);
}

/* Keeps the compiler from moving accesses to these registers past the statements around it. */
static void pin(Lowering *lowering, const Array *array) {
    Value region = lowering->code->region;
    DO(lowering, OP_PIN, array->variable, open_repeat(lowering, ir_type_of(lowering->code, array->variable)->count, 0));
    close_to(lowering, region);
}

void await_sums(Lowering *lowering, const Array *sums) {
    IR(lowering->code, OP_AWAIT_WGMMA);
    pin(lowering, sums);
}

static void read_stages(Lowering *lowering, const Product *product) {
    begin_step(lowering);
    for (int side = product->factors[0].in_registers; side < 2; side++)
        note_access(lowering, *stage_of(lowering, product, side), false);
}

void cuda_lower_tensor_product(Lowering *lowering, const Product *product) {
    const Factor *left = &product->factors[0];
    Issue issue = {lowering, product, lowering->plan->values[product->dot].location};
    issue.matrix = &issue.layout->axes[issue.layout->rank - 2];
    issue.step_length = DEPTH_STEP_BYTES / (int)ll_dtype_size(product->dtype);
    issue.depth_steps = left->padded[left->depth_axis] / issue.step_length;
    for (int side = 0; side < 2; side++) {
        const Factor *factor = &product->factors[side];
        if (!factor->in_registers && !factor->hoisted && !factor->streamed) stage_factor(lowering, product, side);
    }
    read_stages(lowering, product);
    if (left->in_registers) issue.left = pack_left(lowering, product);
    if (!product->accumulator) {
        Sweep sweep;
        make_location(lowering, product->dot);
        sweep_all(lowering, &sweep, issue.layout);
        write_location(lowering, product->dot, sweep.index,
                       swept_element(lowering, ir_inst(lowering->tiles, product->dot)->operands[2]));
        sweep_end(lowering);
    }
    issue.sums = lowering->locations[product->accumulator ? product->accumulator : product->dot].array;
    if (product->width) {
        if (!product->accumulator) pin(lowering, issue.sums);
        if (issue.left) pin(lowering, issue.left);
        IR(lowering->code, OP_BEGIN_WGMMA);
    }
    issue_all(&issue);
    if (product->width) IR(lowering->code, OP_COMMIT_WGMMA);
    feed_while_multiplying(lowering, product->dot);
    if (product->accumulator) {
        IR(lowering->code, OP_AWAIT_WGMMA, .imm = {1});
        return;
    }
    if (product->width) {
        await_sums(lowering, issue.sums);
        read_stages(lowering, product); /* they were in use until now */
    }
    finish_location(lowering, product->dot);
}
