#include "runtime/reciprocals.h"

/* Exact for dividends up to 2^31: Granlund and Montgomery, "Division by invariant integers using multiplication". */
static uint64_t reciprocal_of(uint32_t divisor) {
    uint32_t size = divisor >> 31 ? -divisor : divisor;
    if (!size) return 0;
    uint64_t shift = size == 1 ? 31 : 63 - (uint64_t)__builtin_clz(size - 1);
    return shift << 32 | (((UINT64_C(1) << shift) - 1) / size + 1);
}

void append_reciprocals(uint64_t *arguments, uint32_t count, const ll_divisor *divisors, uint32_t divisor_count) {
    for (uint32_t index = 0; index < divisor_count; index++) {
        uint32_t divisor = divisors[index].constant;
        for (int factor = 0; factor < divisors[index].argument_count; factor++)
            divisor *= (uint32_t)arguments[divisors[index].arguments[factor]];
        arguments[count + LL_GROUP_ARGUMENTS + index] = reciprocal_of(divisor);
    }
}
