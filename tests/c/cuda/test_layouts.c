/* Whatever the shape, a layout holds each element once for each set of values of the unused thread bits. */
#include "check.h"
#include "compiler/target/cuda/plan/layout.h"

static int32_t index_of(const AxisLayout *axis, int thread, int32_t slot) {
    int32_t index = 0;
    for (int bit = 0; bit < axis->bit_count; bit++) {
        bool from_slot = axis->source[bit] == FROM_SLOT;
        index |= ((from_slot ? slot : thread >> axis->source[bit]) & 1) << bit;
        slot >>= from_slot;
    }
    return index | slot << axis->bit_count;
}

static void check_covers(const Type *type, const Layout *layout, int threads) {
    int *holders = calloc((size_t)type->count, sizeof *holders);
    CHECK(holders);
    for (int thread = 0; thread < threads; thread++)
        for (int64_t slot = 0; slot < layout_slots(layout); slot++) {
            int64_t rest = slot, flat = 0;
            bool valid = true;
            for (int axis = 0; axis < type->rank; axis++) {
                int32_t index = index_of(&layout->axes[axis], thread, (int32_t)(rest % layout->axes[axis].slots));
                CHECK(index < type->shape[axis] || axis_padded(&layout->axes[axis]));
                valid &= index < type->shape[axis];
                flat = flat * type->shape[axis] + index;
                rest /= layout->axes[axis].slots;
            }
            if (valid) holders[flat]++;
        }
    for (int32_t flat = 0; flat < type->count; flat++)
        CHECK(holders[flat] == threads >> __builtin_popcount(layout_thread_mask(layout)));
    free(holders);
}

int main(void) {
    uint64_t seed = 7;
    for (int trial = 0; trial < 400; trial++) {
        Type type = {LL_F32, .rank = 1 + (int)(next_random(&seed) % 4), .count = 1};
        for (int axis = 0; axis < type.rank; axis++)
            type.count *= type.shape[axis] = 1 + (int32_t)(next_random(&seed) % (1U << 14 / type.rank));
        int threads = WARP_SIZE << next_random(&seed) % 6, inner = (int)(next_random(&seed) % (uint64_t)type.rank);
        Layout layout = layout_blocked(&type, threads, inner, 1 << next_random(&seed) % 5);
        check_covers(&type, &layout, threads);
        int run = axis_run(&layout.axes[inner]);
        CHECK(layout.axes[inner].slots % run == 0);
        for (int slot = 0; slot < run; slot++) CHECK(index_of(&layout.axes[inner], 0, slot) == slot);
    }
    return 0;
}
