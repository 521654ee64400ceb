/* Helpers for generated C; emit/library.h has the rules of this file. */

#define SELDOM(x) __builtin_expect(x, 0)

#ifdef __clang__
#define SHUFFLE(I, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(I, x, y, ...) __builtin_shuffle(x, y, (I){__VA_ARGS__})
#endif

#if __clang_major__ >= 17
#define FMA(builtin) __builtin_elementwise_fma(a, b, c)
#else
#define FMA(builtin) builtin
#endif

/* AMX. The tests define these instead, in plain C. */
#ifndef TILE_LOAD
#define TILE_CONFIGURE(config) __asm__ volatile("ldtilecfg %0" ::"m"(config) : "memory")
#define TILE_RELEASE() __asm__ volatile("tilerelease" ::: "memory")
#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t ::)
#define TILE_LOAD(t, at, stride) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t ::"r"(at), "r"(stride))
#define TILE_STORE(t, at, stride) __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" ::"r"(at), "r"(stride))
#define TILE_DOT(op, c, a, b) __asm__ volatile(#op " %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)
#endif

/* The locks of atomics; lowland/source.h has their contract with the run time. */

int sched_yield(void);

INLINE int take_lock(u32 *lock, u32 owner) {
    return __atomic_compare_exchange_n(lock, &(u32){0}, owner, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static __attribute__((noinline, cold)) void wait_for_lock(u32 *lock, u32 owner) {
    for (u32 spins = 1; __atomic_load_n(lock, __ATOMIC_RELAXED) || !take_lock(lock, owner); spins++) {
        if (spins % 4096 == 0) sched_yield();
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

INLINE u32 *release_lock(u32 *held) {
    if (held) __atomic_store_n(held, 0, __ATOMIC_RELEASE);
    return 0;
}

INLINE u32 *hold_lock(u32 *held, u32 *locks, int lock_bits, u64 page, void *scratch) {
    u32 *lock = locks + 16 * (page * 0x9e3779b97f4a7c15 >> (64 - lock_bits));
    if (lock == held) return lock;
    release_lock(held);
    u32 owner = (u64)scratch >> 11 | 1;
    if (SELDOM(!take_lock(lock, owner))) wait_for_lock(lock, owner);
    return lock;
}

/* Merges runs of doubling length between the row and its spare, with no branch on the data. */
PATTERN void merge_sort(char *row, char *spare, i64 length, i64 descending) {
    T *from = (T *)row, *to = (T *)spare;
    for (i64 width = 1; width < length; width *= 2) {
        for (i64 start = 0; start < length; start += 2 * width) {
            i64 middle = start + width < length ? start + width : length;
            i64 end = middle + width < length ? middle + width : length, i = start, j = middle, out = start;
            while (i < middle && j < end) {
                T a = from[i], b = from[j];
                i64 second = (b < a) | ((a != a) & (b == b));
                to[out++] = from[second ? j : i];
                i += !second, j += second;
            }
            while (i < middle) to[out++] = from[i++];
            while (j < end) to[out++] = from[j++];
        }
        T *merged = to;
        to = from;
        from = merged;
    }
    for (i64 i = 0, j = length - 1; i <= j; i++, j--) {
        T a = from[i], b = from[j];
        ((T *)row)[i] = descending ? b : a, ((T *)row)[j] = descending ? a : b;
    }
}

/* Maths on vectors of any width. F, I and H are vectors of f32, i32 and f16. A name that starts with v_ is a helper for
 * that width: one from this file, or an instruction (see vector/maths.c). v_min and v_max give their second operand if
 * either is NaN. Each polynomial is a minimax fit of the relative error over the interval that its function is reduced
 * to. docs/internals/compiler.md has the measured error bounds. */

#define K(c) ((c) - (F){})

#define MAGNITUDE(x) ((F)((I)(x)&0x7fffffff))

/* Adding this rounds to an integer, and leaves that plus the bias in the low bits. */
#define ROUNDER(bias) (0x1.8p23f + (bias))

/* e^x = 2^n (1 + t), where `shifted` holds n + 254. The polynomials go in pairs of terms, since the length of the chain
 * limits the speed, not the count of operations. */
#define SPLIT_EXPONENTIAL(x)                                                                                           \
    F shifted = v_fma(x, K(1.44269502f), K(ROUNDER(254))), n = shifted - ROUNDER(254);                                 \
    F r = v_fma(n, K(-1.42860677e-06f), v_fma(n, K(-0.693145752f), x)), s = r * r;                                     \
    F p = v_fma(K(0.00138198247f), s, v_fma(K(0.00836868677f), r, K(0.0416682772f)));                                  \
    F t = v_fma(v_fma(p, s, v_fma(K(0.166665211f), r, K(0.49999994f))), s, r)

/* Two factors reach subnormals and infinity. At the lower clamp both are exactly 0, which avoids a slow underflow. */
#define RETURN_SCALED(t, shifted)                                                                                      \
    I half = (I)shifted >> 1;                                                                                          \
    F scale = (F)(half << 23);                                                                                         \
    return v_fma(t, scale, scale) * (F)(((I)shifted - half) << 23)

/* Where f(x) rounds to x, this keeps the sign of zero and the last bit of a subnormal. */
#define X_WHERE_TINY(y) v_blend((I)(MAGNITUDE(x) < 0x1p-25f), x, y)

PATTERN F v_exp(F x) {
    x = v_max(K(-176.0f), v_min(K(89.0f), x));
    SPLIT_EXPONENTIAL(x);
    RETURN_SCALED(t, shifted);
}

PATTERN F v_exp2(F x) {
    x = v_max(K(-254.0f), v_min(K(129.0f), x));
    F shifted = x + ROUNDER(254), r = x - (shifted - ROUNDER(254)), s = r * r;
    F p = v_fma(K(0.000153264613f), s, v_fma(K(0.00133908063f), r, K(0.00961850584f)));
    F t = v_fma(r, K(0.693147182f), s * v_fma(p, s, v_fma(K(0.0555035993f), r, K(0.240226477f))));
    RETURN_SCALED(t, shifted);
}

PATTERN F v_expm1(F x) {
    F a = v_max(K(-20.0f), v_min(K(89.0f), x));
    SPLIT_EXPONENTIAL(a);
    F half = (F)(((I)shifted - 128) << 23), y = v_fma(t, half, half - 0.5f);
    return X_WHERE_TINY(y + y);
}

/* x = 2^e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = f + tail. */
#define SPLIT_LOGARITHM(x)                                                                                             \
    I tiny = (I)(x < 0x1p-126f), bits = (I)v_blend(tiny, x * 0x1p23f, x), power = (bits - 0x3f3504f3) >> 23;           \
    F e = __builtin_convertvector(power - (tiny & 23), F), f = (F)(bits - (power << 23)) - 1.0f;                       \
    F p = v_fma(v_fma(v_fma(K(-0.0762317032f), f, K(0.129147291f)), f, K(-0.132475004f)), f, K(0.141805962f));         \
    p = v_fma(v_fma(v_fma(p, f, K(-0.166084304f)), f, K(0.200020134f)), f, K(-0.250016093f));                          \
    F tail = v_fma(v_fma(p, f, K(0.333333254f)), f, K(-0.499999881f)) * (f * f)

#define RETURN_LOGARITHM(y)                                                                                            \
    y = v_blend((I)(x < __builtin_inff()), y, x);                                                                      \
    return (F)((I)v_blend((I)(x == 0), K(-__builtin_inff()), y) | ((I)(x < 0) & 0x7fc00000))

PATTERN F v_log(F x) {
    SPLIT_LOGARITHM(x);
    F y = v_fma(e, K(0.693145752f), f + v_fma(e, K(1.42860677e-06f), tail));
    RETURN_LOGARITHM(y);
}

PATTERN F v_log2(F x) {
    SPLIT_LOGARITHM(x);
    F y = e + (f + v_fma(f, K(0.442695041f), tail * 1.44269502f));
    RETURN_LOGARITHM(y);
}

PATTERN F v_log1p(F x) {
    F u = x + 1.0f, y = v_log(u), lost = (x - (u - 1.0f)) / u;
    return X_WHERE_TINY(v_blend((I)(lost == lost), y + lost, y));
}

/* sin(a - n pi), with the sign bit `flip`. Three terms of pi are exact enough only for moderate a, and with FMA. */
#define RETURN_SINE(scalar_function)                                                                                   \
    F r = v_fma(n, K(0x1.ee59dap-49f), v_fma(n, K(0x1.777a5cp-24f), v_fma(n, K(-0x1.921fb6p+1f), a))), s = r * r;      \
    F p = v_fma(v_fma(K(-2.54352788e-08f), s, K(2.76244964e-06f)), s, K(-0.000198430702f));                            \
    p = v_fma(v_fma(p, s, K(0.00833335053f)), s, K(-0.166666672f));                                                    \
    F y = (F)((I)v_fma(p * s, r, r) ^ flip);                                                                           \
    if (SELDOM(!v_all((I)(a < 0x1p18f))))                                                                              \
        for (int l = 0; l < sizeof x / 4; l++)                                                                         \
            if (!(a[l] < 0x1p18f)) y[l] = scalar_function(x[l]);                                                       \
    return y

PATTERN F v_sin(F x) {
    F a = MAGNITUDE(x), shifted = v_fma(a, K(0.318309873f), K(ROUNDER(0))), n = shifted - ROUNDER(0);
    I flip = (I)shifted << 31 ^ (I)x ^ (I)a;
    RETURN_SINE(__builtin_sinf);
}

PATTERN F v_cos(F x) {
    F a = MAGNITUDE(x), shifted = v_fma(a, K(0.318309873f), K(0.5f)) + ROUNDER(0);
    F n = shifted - ROUNDER(0) - 0.5f;
    I flip = (I)shifted << 31;
    RETURN_SINE(__builtin_cosf);
}

PATTERN F v_tanh(F x) {
    F a = MAGNITUDE(x), s = a * a;
    F p = v_fma(v_fma(K(-0.0056922962f), s, K(0.0206281673f)), s, K(-0.0537365153f));
    p = v_fma(v_fma(p, s, K(0.133314058f)), s, K(-0.333332807f));
    F y = v_blend((I)(a < 0.625f), v_fma(p * s, a, a), 1.0f - 2.0f / (v_exp(v_min(K(20.0f), a + a)) + 1.0f));
    return (F)((I)y | ((I)x ^ (I)a));
}

PATTERN F v_atan(F x) {
    F a = MAGNITUDE(x), z = v_min(1.0f / a, a), s = z * z;
    F p = v_fma(v_fma(v_fma(K(0.00292035984f), s, K(-0.0163665209f)), s, K(0.0432094261f)), s, K(-0.0755199343f));
    F q = v_fma(v_fma(v_fma(K(0.106658928f), s, K(-0.142110243f)), s, K(0.199937686f)), s, K(-0.333331525f));
    F y = v_fma(v_fma(p, s * s * (s * s), q), s * z, z);
    return (F)((I)v_blend((I)(a > 1.0f), 1.57079637f - (y + 4.37113883e-08f), y) | ((I)x ^ (I)a));
}

PATTERN F v_erf(F x) {
    F a = v_min(K(4.0f), MAGNITUDE(x)), s = a * a;
    F p = v_fma(v_fma(v_fma(K(7.80690316e-05f), s, K(-0.00079978531f)), s, K(0.0051871622f)), s, K(-0.0268533472f));
    p = v_fma(v_fma(v_fma(p, s, K(0.112835787f)), s, K(-0.37612626f)), s, K(0.128379166f));
    F q = v_fma(v_fma(v_fma(K(-1.39585973e-05f), a, K(0.000350555201f)), a, K(-0.00375733338f)), a, K(0.0240097791f));
    q = v_fma(v_fma(v_fma(q, a, K(-0.106530547f)), a, K(-0.634969711f)), a, K(-1.1286943f));
    return (F)((I)v_blend((I)(a < 1.0f), v_fma(p, a, a), 1.0f - v_exp(q * a)) | ((I)x & ~0x7fffffff));
}

/* For processors that have no instruction for them. */

PATTERN F v_from_f16(H x) {
    I bits = v_widen(x), magnitude = (bits & 0x7fff) << 13;
    I wide = (I)((F)magnitude * 0x1p112f) | ((magnitude >= 0x0f800000) & 0x7f800000);
    return (F)(wide | (bits & 0x8000) << 16);
}

/* Adding 0.5 leaves the count of subnormal steps in the low bits, rounded. */
PATTERN H v_to_f16(F x) {
    I magnitude = (I)x & 0x7fffffff;
    I normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    F half = v_blend(magnitude < 0x38800000, (F)((I)((F)magnitude + 0.5f) - 0x3f000000), (F)normal);
    half = v_blend(magnitude >= 0x47800000, (F)(((magnitude > 0x7f800000) & 0x200) | 0x7c00), half);
    return v_narrow((I)half | ((I)x >> 16 & 0x8000));
}
