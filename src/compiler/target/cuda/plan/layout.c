#include "compiler/target/cuda/plan/layout.h"

#include <string.h>

static int thread_bit_count(const AxisLayout *axis) { return __builtin_popcount(axis_thread_mask(axis)); }

AxisLayout axis_whole(int32_t extent) { return (AxisLayout){.extent = extent, .slots = extent}; }

void axis_spread(AxisLayout *axis, int position, int thread_bit) {
    while (axis->bit_count < position) axis->source[axis->bit_count++] = FROM_SLOT;
    axis->source[axis->bit_count++] = (int16_t)thread_bit;
    int32_t spans = ((axis->extent - 1) >> axis->bit_count) + 1;
    axis->slots = spans << (axis->bit_count - thread_bit_count(axis));
}

bool axis_equal(const AxisLayout *left, const AxisLayout *right) { return !memcmp(left, right, sizeof *left); }

uint32_t axis_thread_mask(const AxisLayout *axis) {
    uint32_t mask = 0;
    for (int bit = 0; bit < axis->bit_count; bit++)
        if (axis->source[bit] != FROM_SLOT) mask |= 1U << axis->source[bit];
    return mask;
}

int32_t axis_padded_extent(const AxisLayout *axis) { return axis->slots << thread_bit_count(axis); }
bool axis_padded(const AxisLayout *axis) { return axis_padded_extent(axis) != axis->extent; }

int axis_run(const AxisLayout *axis) {
    for (int bit = 0; bit < axis->bit_count; bit++)
        if (axis->source[bit] != FROM_SLOT) return 1 << bit;
    return axis->slots & -axis->slots;
}

int32_t axis_warp_run(const AxisLayout *axis) {
    for (int bit = 0, lanes = 0; bit < axis->bit_count; bit++) {
        if (axis->source[bit] >= WARP_BITS || (axis->source[bit] == FROM_SLOT && lanes)) return 1 << bit;
        lanes += axis->source[bit] != FROM_SLOT;
    }
    return axis->bit_count ? 1 << axis->bit_count : axis->extent;
}

int64_t layout_slots(const Layout *layout) {
    int64_t slots = 1;
    for (int axis = 0; axis < layout->rank; axis++) slots *= layout->axes[axis].slots;
    return slots;
}

uint32_t layout_thread_mask(const Layout *layout) {
    uint32_t mask = 0;
    for (int axis = 0; axis < layout->rank; axis++) mask |= axis_thread_mask(&layout->axes[axis]);
    return mask;
}

Layout layout_without_axis(const Layout *layout, int axis) {
    Layout smaller = {layout->rank - 1};
    for (int kept = 0; kept < smaller.rank; kept++) smaller.axes[kept] = layout->axes[kept + (kept >= axis)];
    return smaller;
}

/* The axis with one more thread bit, and what fraction of its slots is left then. */
static double try_spreading(AxisLayout *axis, int run, int thread_bit) {
    int32_t before = axis->slots;
    int position = axis->bit_count ? axis->bit_count : __builtin_ctz((unsigned)run);
    if (1 << position >= axis->extent) return 1;
    axis_spread(axis, position, thread_bit);
    return (double)axis->slots / before;
}

Layout layout_blocked(const Type *type, int threads, int inner, int run) {
    static const double halved = 0.6; /* near enough, with padding */
    Layout layout = {type->rank};
    for (int axis = 0; axis < type->rank; axis++) layout.axes[axis] = axis_whole(type->shape[axis]);
    if (!type->rank) return layout;
    /* Short rows that are no multiple of the run would start at every alignment. */
    int32_t row = type->shape[inner];
    while (run > 1 && (run * threads > type->count || (row % run && row < run * WARP_SIZE * 4))) run /= 2;
    for (int thread_bit = 0; 1 << thread_bit < threads; thread_bit++) {
        int best = -1;
        double best_fraction = 1;
        AxisLayout best_spread = {0};
        for (int turn = type->rank; turn >= 0 && best_fraction > halved; turn--) {
            int axis = turn == type->rank ? inner : turn;
            AxisLayout spread = layout.axes[axis];
            double fraction = try_spreading(&spread, axis == inner ? run : 1, thread_bit);
            if (fraction < best_fraction) best = axis, best_fraction = fraction, best_spread = spread;
        }
        if (best >= 0) layout.axes[best] = best_spread;
    }
    return layout;
}

Layout layout_in_runs(const Type *type, int threads, int axis, bool lowest) {
    Layout layout = {type->rank};
    int32_t length = type->shape[axis], lines = type->count / length, parts = threads > lines ? threads / lines : 1;
    if (parts > length) parts = length;
    int part_bits = __builtin_ctz(parts), thread_bit = lowest ? part_bits : 0;
    for (int other = type->rank - 1; other >= 0; other--) {
        layout.axes[other] = axis_whole(type->shape[other]);
        for (int bit = 0; other != axis && 1 << bit < type->shape[other] && 1 << thread_bit < threads; bit++)
            axis_spread(&layout.axes[other], bit, thread_bit++);
    }
    for (int bit = 0; bit < part_bits; bit++)
        axis_spread(&layout.axes[axis], __builtin_ctz(length / parts) + bit, (lowest ? 0 : thread_bit) + bit);
    return layout;
}

bool axis_is_nested(const AxisLayout *axis) {
    for (int bit = 1; bit < axis->bit_count; bit++) {
        int before = axis->source[bit - 1], source = axis->source[bit];
        if (before != FROM_SLOT && source != before + 1 && (source < WARP_BITS || source < before)) return false;
    }
    return true;
}

/* Each axis as its index's bits from the lowest, `s` for the slot's and a digit for the thread's, then its slots. */
const char *layout_text(Arena *arena, const Layout *layout) {
    Text text = {arena};
    for (int axis = 0; axis < layout->rank; axis++) {
        const AxisLayout *spread = &layout->axes[axis];
        text_printf(&text, "%s", axis ? ", " : "");
        for (int bit = 0; bit < spread->bit_count; bit++)
            text_printf(&text, "%c", spread->source[bit] == FROM_SLOT ? 's' : '0' + spread->source[bit]);
        text_printf(&text, "*%d", spread->slots);
    }
    return text_string(&text);
}
