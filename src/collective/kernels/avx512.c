#include <immintrin.h>

#define LANES 16
#define KERNELS avx512_kernels
#include "collective/kernels/vectors.h"

INLINE __m128i load_bytes(const unsigned char *bytes) { return _mm_loadu_si128((const __m128i_u *)bytes); }

INLINE Floats load_int8(const unsigned char *bytes) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load_bytes(bytes)));
}
INLINE Halves load_sign_extended(const unsigned char *bytes) { return (Halves)_mm256_cvtepi8_epi16(load_bytes(bytes)); }
INLINE Floats look_up(const float *table, const unsigned char *bytes) {
    return _mm512_i32gather_ps(_mm512_cvtepu8_epi32(load_bytes(bytes)), table, 4);
}
INLINE Floats from_float16(Halves halves) { return _mm512_cvtph_ps((__m256i)halves); }
INLINE Halves to_float16(Floats floats) { return (Halves)_mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT); }
INLINE Words widen(Halves halves) { return (Words)_mm512_cvtepu16_epi32((__m256i)halves); }
INLINE Halves narrow(Words words) { return (Halves)_mm512_cvtepi32_epi16((__m512i)words); }

#include "collective/kernels/floats.h"
#include "collective/kernels/others.h"
