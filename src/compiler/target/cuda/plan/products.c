#include "compiler/target/cuda/plan/products.h"

#include "compiler/passes/passes.h"
#include "compiler/target/cuda/cuda.h"

enum { GROUP_THREADS = 128, GROUP_ROWS = 64, WARP_ROWS = 16, TILE_COLUMNS = 8, PANEL_COLUMNS = 64, MAX_WIDTH = 256 };
enum { MAX_SUMS_A_THREAD = 128, MAX_LIVE_SUMS_A_THREAD = 192 };

static int32_t round_up(int32_t size, int32_t unit) { return (size + unit - 1) / unit * unit; }

ll_dtype tensor_dtype(const Function *tiles, const Inst *inst, int arch) {
    if (inst->op != OP_DOT || arch < 80 || inst->type->count > 2 * GROUP_THREADS * MAX_SUMS_A_THREAD) return LL_BOOL;
    ll_dtype dtype = ir_type_of(tiles, inst->operands[0])->dtype;
    if (inst->type->dtype == LL_I32) return dtype == LL_I8 ? LL_I8 : LL_BOOL;
    if (inst->type->dtype != LL_F32 || dtype == LL_F64 || (dtype == LL_F32 && !inst->imm[0])) return LL_BOOL;
    /* fp8's own instructions keep their sums in less than float32. f16 holds every fp8 value. */
    bool is_native = inst->imm[0] && arch >= OLDEST_ARCH_WITH_FP8 && is_standard_fp8(dtype);
    return ll_dtype_size(dtype) == 1 && !is_native ? LL_F16 : dtype;
}

void choose_threads_for_products(Plan *plan, int hinted_warps) {
    if (plan->effort < TENSOR_CORES) return;
    int64_t *sums = ARENA_NEW(&plan->tiles->context->arena, int64_t, plan->tiles->count), most = 0; /* by region */
    bool large = false, tall = false, chained = false;
    for (Value value = 1; value < plan->tiles->count; value++) {
        const Inst *inst = ir_inst(plan->tiles, value);
        if (tensor_dtype(plan->tiles, inst, plan->arch) == LL_BOOL) continue;
        chained |= sums[inst->region] != 0;
        sums[inst->region] += inst->type->count;
        if (sums[inst->region] > most) most = sums[inst->region];
        large |= inst->type->count > GROUP_THREADS * MAX_SUMS_A_THREAD;
        tall |= inst->type->rank == 2 && inst->type->shape[0] > GROUP_ROWS;
    }
    if (!most) return;
    /* Two blocks drift apart, so one multiplies while the other does the work between products. */
    bool two_fit = chained && most <= GROUP_THREADS * MAX_LIVE_SUMS_A_THREAD;
    plan->paired = two_fit && tall && !large && plan->arch == 90;
    bool one_group = !plan->paired && (two_fit || hinted_warps == GROUP_THREADS / WARP_SIZE);
    plan->threads = large || (tall && !one_group) ? 2 * GROUP_THREADS : GROUP_THREADS;
}

/* How a warp holds 16 rows by 8 columns of sums. */
static Layout fragment_layout(const Type *type) {
    Layout layout = {type->rank};
    for (int axis = 0; axis < type->rank; axis++) layout.axes[axis] = axis_whole(type->shape[axis]);
    AxisLayout *rows = &layout.axes[type->rank - 2], *columns = rows + 1;
    for (int bit = 0; bit < 3; bit++) axis_spread(rows, bit, 2 + bit);
    rows->slots = round_up(rows->slots, 2);
    for (int bit = 0; bit < 2; bit++) axis_spread(columns, 1 + bit, bit);
    return layout;
}

/* Gives the width of an instruction, or 0. Where there are several across, each takes whole panels. */
static int spread_over_groups(const Plan *plan, Layout *layout) {
    AxisLayout *rows = &layout->axes[0], *columns = &layout->axes[1];
    if (plan->arch != 90 || layout->rank != 2 || rows->extent <= GROUP_ROWS / 2) return 0;
    for (int bit = 0; bit < 2; bit++) axis_spread(rows, 4 + bit, WARP_BITS + bit);
    int width = round_up(columns->extent, TILE_COLUMNS);
    if (plan->threads > GROUP_THREADS && rows->extent > GROUP_ROWS) {
        axis_spread(rows, 6, WARP_BITS + 2);
    } else if (plan->threads > GROUP_THREADS && width > PANEL_COLUMNS) {
        for (width = PANEL_COLUMNS; 2 * width < columns->extent && width < MAX_WIDTH;) width *= 2;
        axis_spread(columns, __builtin_ctz((unsigned)width), WARP_BITS + 2);
    }
    if (width <= MAX_WIDTH) return width % (2 * TILE_COLUMNS) ? 0 : width;
    return width % PANEL_COLUMNS ? 0 : width % (2 * PANEL_COLUMNS) ? PANEL_COLUMNS : 2 * PANEL_COLUMNS;
}

/* Rows first where there are several products: whole rows in a warp let one's result feed the next from registers. */
static void spread_over_warps(const Plan *plan, Layout *layout) {
    int dots = 0, next_bit[2] = {4, 3};
    for (Value value = 1; value < plan->tiles->count; value++) dots += ir_inst(plan->tiles, value)->op == OP_DOT;
    AxisLayout *matrix = &layout->axes[layout->rank - 2];
    int thread_bit = WARP_BITS;
    for (int bit = 0; layout->rank == 3 && 1 << bit < layout->axes[0].extent && 1 << thread_bit < plan->threads; bit++)
        axis_spread(&layout->axes[0], bit, thread_bit++);
    for (; 1 << thread_bit < plan->threads; thread_bit++) {
        int32_t left[2];
        for (int axis = 0; axis < 2; axis++) left[axis] = (matrix[axis].extent - 1) >> next_bit[axis];
        int axis = left[0] && (dots > 1 || left[0] * WARP_ROWS >= left[1] * TILE_COLUMNS) ? 0 : 1;
        if (left[axis]) axis_spread(&matrix[axis], next_bit[axis]++, thread_bit);
    }
}

bool plan_product(Plan *plan, Value dot, Layout *layout) {
    const Inst *inst = ir_inst(plan->tiles, dot);
    Product product = {dot, tensor_dtype(plan->tiles, inst, plan->arch), .next = plan->products};
    if (product.dtype == LL_BOOL || plan->effort < TENSOR_CORES) return false;
    *layout = fragment_layout(inst->type);
    product.width = spread_over_groups(plan, layout);
    if (!product.width) {
        *layout = fragment_layout(inst->type);
        spread_over_warps(plan, layout);
    }
    if (!plan_unrolls(plan, layout)) return false;
    plan->products = plan->values[dot].product = ARENA_NEW(&plan->tiles->context->arena, Product, 1);
    *plan->products = product;
    return true;
}

/* The axis of its matrices along which neighbouring threads lie. */
static int innermost_axis(const Placement *placement, int rows) {
    if (placement->contiguous_axis >= rows) return placement->contiguous_axis - rows;
    return placement->location && axis_thread_mask(&placement->location->axes[rows]) & 1 ? 0 : 1;
}

static Factor plan_factor(const Plan *plan, const Product *product, int side) {
    const Inst *dot = ir_inst(plan->tiles, product->dot), *given = ir_inst(plan->tiles, dot->operands[side]);
    const Layout *sums = plan->values[product->dot].location;
    int rows = sums->rank - 2;
    Factor factor = {dot->operands[side], 1 - side};
    if (given->op == OP_PERMUTE && (!rows || !given->list[0])) factor = (Factor){given->operands[0], side};
    const Inst *source = ir_inst(plan->tiles, factor.source);
    const Placement *placement = &plan->values[factor.source];
    const AxisLayout *outer = &sums->axes[rows + side];
    int size = (int)ll_dtype_size(product->dtype), depth = source->type->shape[rows + factor.depth_axis];
    /* Only two-byte elements can be transposed as they are read. */
    factor.inner = size == 2 ? innermost_axis(placement, rows) : factor.depth_axis;
    factor.padded[factor.depth_axis] = round_up(depth, DEPTH_STEP_BYTES / size);
    factor.padded[1 - factor.depth_axis] = axis_padded_extent(outer);
    factor.matrices = rows ? axis_padded_extent(&sums->axes[0]) : 1;
    Layout fragments = fragment_layout(source->type);
    factor.in_registers = !side && !rows && size == 2 && factor.depth_axis == 1 && factor.padded[1] == depth &&
                          placement->in_registers && axis_equal(&placement->location->axes[0], outer) &&
                          axis_equal(&placement->location->axes[1], &fragments.axes[1]);
    factor.hoisted = !factor.in_registers && placement->kept && source->region != dot->region;
    return factor;
}

void plan_factors(Plan *plan) {
    for (Product *product = plan->products; product; product = product->next)
        for (int side = 0; side < 2; side++) product->factors[side] = plan_factor(plan, product, side);
}

Panels factor_panels(const Product *product, const Factor *factor) {
    return (Panels){factor->inner, factor->padded[1 - factor->inner],
                    factor->padded[factor->inner] * (int32_t)ll_dtype_size(product->dtype), factor->matrices};
}

int panel_width(Panels panels) {
    return panels.row_bytes <= 32 ? 32 : panels.row_bytes <= 64 ? 64 : WIDEST_PANEL_BYTES;
}

int32_t matrix_bytes(Panels panels) {
    return round_up(round_up(panels.row_bytes, panel_width(panels)) * panels.rows, 8 * panel_width(panels));
}

size_t panels_bytes(Panels panels) { return (size_t)matrix_bytes(panels) * (size_t)panels.matrices; }
