/* What CUDA gives a kernel, and host versions of the generated helpers that hold assembly. */
#include "emulator.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(...)
#define shared (*emulated_shared)
#define EMULATED_ENTRY(kernel)                                                                                         \
    extern "C" {                                                                                                       \
    void *emulated_record[4];                                                                                          \
    void emulated_entry(void *const *parameters) { call_with(kernel, parameters); }                                    \
    }
#define __grid_constant__

template <class First> static void call_with(void (*kernel)(First), void *const *parameters) {
    kernel(*(const First *)parameters[0]);
}
template <class First, class Second> static void call_with(void (*kernel)(First, Second), void *const *parameters) {
    kernel(*(const First *)parameters[0], *(const Second *)parameters[1]);
}

struct alignas(8) uint2 {
    u32 x, y;
};
struct alignas(16) uint4 {
    u32 x, y, z, w;
};

template <class To, class From> static To reinterpreted(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

/* Maths */
extern "C" int printf(const char *, ...);
#define UNARY(name)                                                                                                    \
    extern "C" double name(double);                                                                                    \
    extern "C" float name##f(float);
#define BINARY(name)                                                                                                   \
    extern "C" double name(double, double);                                                                            \
    extern "C" float name##f(float, float);
// clang-format off
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(logb)
UNARY(sqrt) UNARY(cbrt) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma) UNARY(j0)
UNARY(j1) UNARY(y0) UNARY(y1) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round)
BINARY(pow) BINARY(hypot) BINARY(atan2) BINARY(remainder) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign);
// clang-format on
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define quick_exp2 exp2f
#define quick_reciprocal(x) (1 / (x))
#define fabsf __builtin_fabsf
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
#define __umulhi(x, y) ((u32)((u64)(x) * (y) >> 32))
#define __umul64hi(x, y) ((u64)((unsigned __int128)(x) * (y) >> 64))
#define __funnelshift_l(low, high, count) ((u32)(((u64)(high) << 32 | (u32)(low)) << (count) >> 32))
#define __funnelshift_r(low, high, count) ((u32)(((u64)(high) << 32 | (u32)(low)) >> (count)))

static inline float f16_to_f32(u16 x) { return reinterpreted<_Float16>(x); }
static inline u16 f32_to_f16(float x) { return reinterpreted<u16>((_Float16)x); }
static inline float widen_bf16(u16 x) { return reinterpreted<float>((u32)x << 16); }
/* A template, so that a kernel can define its own. */
template <class = void> static u16 f32_to_bf16(float x) {
    u32 bits = reinterpreted<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline u16 f8e5m2_to_f16(u8 x) { return x << 8; }
static inline u16 f8e4m3_to_f16(u8 x) {
    return (x & 127) == 127 ? 0x7fff : f32_to_f16(f16_to_f32((x & 128) << 8 | (x & 127) << 7) * 256);
}
/* The nearest finite code, by search. */
static inline u8 nearest_fp8(float x, u16 (*widen)(u8), u8 largest) {
    if (x != x) return 127;
    u8 code = 0;
    for (; code < largest; code++) {
        float middle = (f16_to_f32(widen(code)) + f16_to_f32(widen(code + 1))) / 2;
        if (fabsf(x) < middle || (fabsf(x) == middle && code % 2 == 0)) break;
    }
    return code | (reinterpreted<u32>(x) >> 24 & 128);
}
#define f32_to_f8e4m3(x) nearest_fp8(x, f8e4m3_to_f16, 126)
#define f32_to_f8e5m2(x) nearest_fp8(x, f8e5m2_to_f16, 123)

/* Threads */
#define __syncthreads() emulated_barrier(0)
#define __syncthreads_or emulated_barrier
#define order_accesses() (void)0
#define await_earlier_kernels() (void)0
#define nanoseconds emulated_nanoseconds
#define __threadfence_system() (void)0
#define __trap() emulated_fault("a trap")
#define elected() (threadIdx.x % 32 == 0)
#define opaque(x) (x)

template <class T> static T __shfl_xor_sync(u32, T mine, int partner) {
    return *(const T *)emulated_exchange(&mine, sizeof mine)[(threadIdx.x ^ partner) % 32];
}

template <class T> static T __shfl_sync(u32, T mine, int lane) {
    return *(const T *)emulated_exchange(&mine, sizeof mine)[lane & 31];
}

/* Memory. Fibres never run at the same time, so every update is atomic. */
#define __cvta_global_to_generic(at) (at)

static inline void move_if(u32 live, void *to, const void *from, i64 at, int bytes) {
    if (live && at % bytes) emulated_fault("a misaligned address");
    if (live) __builtin_memcpy(to, from, bytes);
}

#define ELEMENT(type)                                                                                                  \
    static inline type load_##type(i64 at, u32 live, type x) {                                                         \
        return move_if(live, &x, (void *)at, at, sizeof x), x;                                                         \
    }                                                                                                                  \
    static inline void store_##type(i64 at, u32 live, type x) { move_if(live, (void *)at, &x, at, sizeof x); }
ELEMENT(u8)
ELEMENT(u16)
ELEMENT(u32)
ELEMENT(u64)

#define VECTOR(words)                                                                                                  \
    static inline void load_x##words(i64 at, u32 live, u32 *w) { move_if(live, w, (void *)at, at, 4 * words); }        \
    static inline void store_x##words(i64 at, u32 live, const u32 *w) { move_if(live, (void *)at, w, at, 4 * words); }
VECTOR(2)
VECTOR(4)

#define ATOMIC(name, updated)                                                                                          \
    template <class T, class U> static T name(T *at, U operand) {                                                      \
        T old = *at, x = operand;                                                                                      \
        return *at = (updated), old;                                                                                   \
    }
ATOMIC(atomicAdd, old + x);
ATOMIC(atomicMin, x < old ? x : old);
ATOMIC(atomicMax, x > old ? x : old);
ATOMIC(atomicExch, x);
ATOMIC(atomicAnd, (old & x));
ATOMIC(atomicOr, old | x);
ATOMIC(atomicXor, old ^ x);
ATOMIC(atomic_add_f16, f32_to_f16(f16_to_f32(old) + f16_to_f32(x)));
ATOMIC(atomic_add_bf16, f32_to_bf16(widen_bf16(old) + widen_bf16(x)));

template <class T, class U, class V> static T atomicCAS(T *at, U expected, V wanted) {
    T old = *at;
    return *at = old == expected ? wanted : old, old;
}

#include "tensor_cores.hpp"
