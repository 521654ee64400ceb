/* Vectors of LANES elements. A target's file defines LANES and KERNELS, includes this, defines the conversions that it
 * declares, and includes floats.h and others.h. */
#pragma once

#include <string.h>

#include "collective/reducer.h"

#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

INLINE Floats load_int8(const unsigned char *bytes);
INLINE Halves load_sign_extended(const unsigned char *bytes);
INLINE Floats look_up(const float *table, const unsigned char *bytes);
INLINE Floats from_float16(Halves halves);
INLINE Halves to_float16(Floats floats);
INLINE Words widen(Halves halves);
INLINE Halves narrow(Words words); /* each below 65536 */

INLINE Words choose(Words mask, Words if_set, Words if_clear) { return (mask & if_set) | (~mask & if_clear); }

static Kernel reduce_floats, reduce_others, sum_quantised;
const Kernels KERNELS = {reduce_floats, reduce_others, sum_quantised};
