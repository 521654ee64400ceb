#define LANES 4
#define KERNELS portable_kernels
#include "collective/kernels/vectors.h"

typedef int8_t Bytes __attribute__((vector_size(LANES)));

enum { FLOAT_INFINITY = 0x7f800000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, DROPPED_BITS = 13 };

INLINE Bytes load_bytes(const unsigned char *bytes) {
    Bytes loaded;
    memcpy(&loaded, bytes, sizeof loaded);
    return loaded;
}

INLINE Floats load_int8(const unsigned char *bytes) { return __builtin_convertvector(load_bytes(bytes), Floats); }
INLINE Halves load_sign_extended(const unsigned char *bytes) {
    return __builtin_convertvector(load_bytes(bytes), Halves);
}
INLINE Floats look_up(const float *table, const unsigned char *bytes) {
    return (Floats){table[bytes[0]], table[bytes[1]], table[bytes[2]], table[bytes[3]]};
}
INLINE Words widen(Halves halves) { return __builtin_convertvector(halves, Words); }
INLINE Halves narrow(Words words) { return __builtin_convertvector(words, Halves); }

INLINE Floats from_float16(Halves halves) {
    Words bits = widen(halves), magnitude = bits & 0x7fff;
    /* In a float's place the exponent is 112 too small; multiplying also normalises a subnormal. */
    Words scaled = (Words)((Floats)(magnitude << DROPPED_BITS) * 0x1p112F);
    return (Floats)(scaled | ((Words)(magnitude >= HALF_INFINITY) & FLOAT_INFINITY) | (bits & 0x8000) << 16);
}

INLINE Halves to_float16(Floats floats) {
    Words bits = (Words)floats, magnitude = bits & 0x7fffffff;
    /* Floats from 0.5 up are spaced as float16's subnormals are, so the addition rounds as the conversion must. */
    Words subnormal = (Words)((Floats)magnitude + 0.5F) & 0x7ff;
    Words normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    Words halves = choose((Words)((Floats)magnitude < 0x1p-14F), subnormal, normal);
    halves = choose((Words)((Floats)magnitude >= 65536.0F), (Words){0} + HALF_INFINITY, halves);
    halves = choose((Words)(magnitude > FLOAT_INFINITY), (Words){0} + HALF_NAN, halves);
    return narrow(halves | (bits >> 16 & 0x8000));
}

#include "collective/kernels/floats.h"
#include "collective/kernels/others.h"
