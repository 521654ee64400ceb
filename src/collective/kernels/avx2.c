#include <immintrin.h>

#define LANES 8
#define KERNELS avx2_kernels
#include "collective/kernels/vectors.h"

INLINE __m128i load_bytes(const unsigned char *bytes) { return _mm_loadl_epi64((const __m128i_u *)bytes); }

INLINE Floats load_int8(const unsigned char *bytes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_bytes(bytes)));
}
INLINE Halves load_sign_extended(const unsigned char *bytes) { return (Halves)_mm_cvtepi8_epi16(load_bytes(bytes)); }
INLINE Floats look_up(const float *table, const unsigned char *bytes) {
    return _mm256_i32gather_ps(table, _mm256_cvtepu8_epi32(load_bytes(bytes)), 4);
}
INLINE Floats from_float16(Halves halves) { return _mm256_cvtph_ps((__m128i)halves); }
INLINE Halves to_float16(Floats floats) { return (Halves)_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT); }
INLINE Words widen(Halves halves) { return (Words)_mm256_cvtepu16_epi32((__m128i)halves); }
INLINE Halves narrow(Words words) {
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                    _mm256_extracti128_si256((__m256i)words, 1));
}

#include "collective/kernels/floats.h"
#include "collective/kernels/others.h"
