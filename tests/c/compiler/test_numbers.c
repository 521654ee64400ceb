/* Every value of every narrow float survives the trip through a double, and each midpoint rounds to the even side. */
#include <math.h>

#include "check.h"
#include "compiler/ir/numbers.h"

static void check_format(ll_dtype dtype, double largest) {
    NarrowFormat format = narrow_format(dtype);
    CHECK(float_from_bits(dtype, format.largest) == largest);
    for (int64_t bits = 0; bits < format.largest; bits++) {
        double here = float_from_bits(dtype, bits), middle = (here + float_from_bits(dtype, bits + 1)) / 2;
        CHECK(float_to_bits(dtype, here) == bits);
        CHECK(float_from_bits(dtype, float_to_bits(dtype, -here)) == -here);
        CHECK(float_to_bits(dtype, middle) == bits + bits % 2);
        CHECK(float_to_bits(dtype, nextafter(middle, 0)) == bits);
        CHECK(float_to_bits(dtype, nextafter(middle, INFINITY)) == bits + 1);
    }
    CHECK(isnan(float_from_bits(dtype, float_to_bits(dtype, NAN))));
    CHECK(float_from_bits(dtype, float_to_bits(dtype, 1e300)) == (format.saturates ? largest : INFINITY));
}

int main(void) {
    check_format(LL_F16, 65504);
    check_format(LL_BF16, 0x1.fep127);
    check_format(LL_F8E4M3, 448);
    check_format(LL_F8E5M2, 57344);
    check_format(LL_F8E4M3B15, 1.75);
    CHECK(wrap_integer(LL_I8, 200) == -56 && wrap_integer(LL_U16, UINT64_MAX) == 65535);
    CHECK(integer_min(LL_I64) == INT64_MIN && integer_max(LL_U32) == UINT32_MAX && integer_max(LL_BOOL) == 1);
    return 0;
}
