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

/* The instructions are overloads, told apart by Shape<columns, dtype, left transposed, right transposed>. */
static const char *shape_of(const Issue *issue, bool transposed[2]) {
    for (int side = 0; side < 2; side++) {
        const Factor *factor = &issue->product->factors[side];
        transposed[side] = issue->product->width && !factor->in_registers && factor->inner != factor->depth_axis;
    }
    return SAY(issue->lowering, "Shape<%d, %d, %d, %d>", issue->product->width ? issue->product->width : 8,
               issue->product->dtype, transposed[0], transposed[1]);
}

static const char *factor_type(ll_dtype dtype) {
    static const char *const own_names[LL_DTYPE_COUNT] = {
        [LL_I8] = "s8", [LL_F32] = "tf32", [LL_F8E4M3] = "e4m3", [LL_F8E5M2] = "e5m2"};
    return own_names[dtype] ? own_names[dtype] : ll_dtype_name(dtype);
}

static void define_instruction(const Issue *issue) {
    Lowering *lowering = issue->lowering;
    const Product *product = issue->product;
    bool transposed[2], by_group = product->width, exact = product->dtype == LL_I8,
                        by_registers = !by_group || issue->left;
    int columns = by_group ? product->width : 8, next = columns / 2;
    const char *type = factor_type(product->dtype);
    const char *sum = exact ? "s32" : "f32", *shape = shape_of(issue, transposed);
    Text sums = {lowering->arena}, bound = {lowering->arena}, line = {lowering->arena};
    for (int index = 0; index < next; index++) {
        text_printf(&sums, "%s%%%d", index ? ", " : "", index);
        text_printf(&bound, "%s\"+%c\"(%s[%d])", index ? ", " : "", exact ? 'r' : 'f', index & 2 ? "lower" : "upper",
                    index / 4 * 2 + index % 2);
    }
    text_printf(&line, "INLINE void %s(%s, %s *upper, %s *lower, %s, %s) { asm volatile(\"", by_group ? "wgmma" : "mma",
                shape, exact ? "i32" : "f32", exact ? "i32" : "f32",
                by_registers ? "const u32 *a_upper, const u32 *a_lower" : "u64 a", by_group ? "u64 b" : "const u32 *b");
    if (by_group)
        text_printf(&line, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s", columns, issue->step_length, sum, type,
                    type);
    else
        text_printf(&line, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s", issue->step_length, sum, type, type, sum);
    text_printf(&line, " {%s}, ", text_string(&sums));
    if (by_registers)
        text_printf(&line, "{%%%d, %%%d, %%%d, %%%d}", next, next + 1, next + 2, next + 3);
    else
        text_printf(&line, "%%%d", next);
    next += by_registers ? 4 : 1;
    if (by_group)
        text_printf(&line, ", %%%d, 1%s", next, exact ? "" : ", 1, 1");
    else
        text_printf(&line, ", {%%%d, %%%d}, {%s}", next, next + 1, text_string(&sums));
    for (int side = by_registers; by_group && ll_dtype_size(product->dtype) == 2 && side < 2; side++)
        text_printf(&line, ", %d", transposed[side]);
    text_printf(&line, ";\" : %s : %s, %s); }\n", text_string(&bound),
                by_registers ? "\"r\"(a_upper[0]), \"r\"(a_lower[0]), \"r\"(a_upper[1]), \"r\"(a_lower[1])"
                             : "\"l\"(a)",
                by_group ? "\"l\"(b)" : "\"r\"(b[0]), \"r\"(b[1])");
    define_once(lowering, text_string(&line));
}

static const Array *pack_left(Lowering *lowering, const Product *product) {
    Value source = product->factors[0].source;
    const Layout *layout = lowering->plan->values[source].home;
    const Array *packed = new_array(lowering, scalar_type(lowering, product->dtype), layout_slots(layout), true, 1);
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
    return with_constant(issue->lowering, OP_AND, index_of_slot(issue->lowering, &issue->matrix[side], slot), -unit);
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
    return TARGET_READ(lowering, scalar_type(lowering, LL_U64),
                       SAY(lowering, "describe_panels<%d>(%s + $0, %d, $1)", panel_width(stage->panels), stage->name,
                           spans_panels ? stage->panels.rows * panel_width(stage->panels) : 0),
                       start, further);
}

/* Each lane names one 16-byte row of one of the fragment's 8 by 8 matrices. They come in the order in which the
 * instruction wants its registers, and the array gets those of the upper rows first. */
static const Array *load_fragment(const Issue *issue, int side, Value slot, Value depth) {
    Lowering *lowering = issue->lowering;
    const Factor *factor = &issue->product->factors[side];
    bool transposed = factor->inner != factor->depth_axis;
    int words = side ? 2 : 4;
    Value outer = piece_start(issue, side, slot, 8), *along_rows = transposed ? &depth : &outer;
    if (!side) outer = times_plus(lowering, thread_bits(lowering, 8), 8, outer);
    depth = times_plus(lowering, thread_bits(lowering, side ? 8 : 16), issue->step_length / 2, depth);
    *along_rows = ir_binary(lowering->code, OP_ADD, *along_rows, thread_bits(lowering, 7));
    const Array *fragment = new_array(lowering, scalar_type(lowering, LL_U32), words, false, NO_AXIS);
    TARGET_DO(lowering,
              SAY(lowering, "load_%smatrices_x%d(%s + $0, %s)", transposed ? "transposed_" : "", words,
                  (*stage_of(lowering, issue->product, side))->name, fragment->name),
              staged_at(issue, side, outer, depth));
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
    Value depth = with_constant(lowering, OP_MUL, step, issue->step_length), left_at = zero, right_at = zero;
    Value row = with_constant(lowering, OP_MUL, open_repeat(lowering, issue->matrix[0].slots / 2, 0), 2);
    const char *left = NULL, *right = NULL;
    if (issue->left) {
        left = SAY(lowering, "%s + $1, %s + $1 + %d", issue->left->name, issue->left->name, 2 * issue->depth_steps);
        left_at = times_plus(lowering, row, 2 * issue->depth_steps, with_constant(lowering, OP_MUL, step, 2));
    } else if (width) {
        left = "$1";
        left_at = descriptor(issue, 0, row, depth);
    } else {
        const char *name = load_fragment(issue, 0, row, depth)->name;
        left = SAY(lowering, "%s, %s + 2", name, name);
    }
    Value column = with_constant(lowering, OP_MUL, open_repeat(lowering, column_slots / each, 0), each);
    if (width) right_at = descriptor(issue, 1, column, depth);
    right = width ? "$2" : load_fragment(issue, 1, column, depth)->name;
    bool transposed[2];
    const char *sums = issue->sums->name;
    TARGET_DO(lowering,
              SAY(lowering, "%s(%s{}, %s + $0, %s + $0 + %d, %s, %s)", width ? "wgmma" : "mma",
                  shape_of(issue, transposed), sums, sums, column_slots, left, right),
              times_plus(lowering, times_plus(lowering, member, issue->matrix[0].slots, row), column_slots, column),
              left_at, right_at);
    close_to(lowering, region);
}

/* Keeps the compiler from moving accesses to these registers past the statements around it. */
static void pin(Lowering *lowering, const Array *array) {
    Value region = lowering->code->region;
    TARGET_DO(lowering, SAY(lowering, "pin(%s[$0])", array->name),
              open_repeat(lowering, array->packed ? array->length / 2 : array->length, 0));
    close_to(lowering, region);
}

void await_sums(Lowering *lowering, const Array *sums) {
    target_line(lowering, "await_wgmma<0>()");
    pin(lowering, sums);
}

static void read_stages(Lowering *lowering, const Product *product) {
    begin_step(lowering);
    for (int side = product->factors[0].in_registers; side < 2; side++)
        note_access(lowering, *stage_of(lowering, product, side), false);
}

void cuda_lower_tensor_product(Lowering *lowering, const Product *product) {
    const Factor *left = &product->factors[0];
    Issue issue = {lowering, product, lowering->plan->values[product->dot].home};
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
        make_home(lowering, product->dot);
        sweep_all(lowering, &sweep, issue.layout);
        write_home(lowering, product->dot, sweep.index,
                   swept_element(lowering, ir_inst(lowering->tiles, product->dot)->operands[2]));
        sweep_end(lowering);
    }
    issue.sums = lowering->homes[product->accumulator ? product->accumulator : product->dot].array;
    define_instruction(&issue);
    if (product->width) {
        if (!product->accumulator) pin(lowering, issue.sums);
        if (issue.left) pin(lowering, issue.left);
        target_line(lowering, "begin_wgmma()");
    }
    issue_all(&issue);
    if (product->width) target_line(lowering, "commit_wgmma()");
    feed_while_multiplying(lowering, product->dot);
    if (product->accumulator) {
        target_line(lowering, "await_wgmma<1>()");
        return;
    }
    if (product->width) {
        await_sums(lowering, issue.sums);
        read_stages(lowering, product); /* they were in use until now */
    }
    finish_home(lowering, product->dot);
}
