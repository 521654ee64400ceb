/* Helpers for x86; emit/printer.h has the rules of this file. */

/* Not assembly: the compiler must be free to choose which operand is overwritten. */
#if __clang_major__ >= 17
#define FMA(bytes, precision, a, b, c) __builtin_elementwise_fma(a, b, c)
#else
#define FMA(bytes, precision, a, b, c) FMA_##bytes(precision, a, b, c)
#define FMA_16(precision, a, b, c) __builtin_ia32_vfmaddp##precision(a, b, c)
#define FMA_32(precision, a, b, c) __builtin_ia32_vfmaddp##precision##256(a, b, c)
#define FMA_64(precision, a, b, c) __builtin_ia32_vfmaddp##precision##512_mask(a, b, c, -1, 4)
#endif

/* AMX. The tests define all but the first instead, in plain C. */
#define TILE_SHAPES(rows, bytes)                                                                                       \
    static const struct {                                                                                              \
        u8 palette[16];                                                                                                \
        u16 widths[16];                                                                                                \
        u8 heights[16];                                                                                                \
    } shapes_of_tiles = {                                                                                              \
        {1}, {64, 64, 64, 64, bytes, bytes, 64, 64}, {rows, rows, rows, rows, rows, rows, bytes / 4, bytes / 4}};      \
    TILE_CONFIGURE(shapes_of_tiles)
#ifndef TILE_LOAD
#define TILE_CONFIGURE(config) __asm__ volatile("ldtilecfg %0" ::"m"(config) : "memory")
#define TILE_RELEASE() __asm__ volatile("tilerelease" ::: "memory")
#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t ::)
#define TILE_LOAD(t, at, stride) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t ::"r"(at), "r"(stride))
#define TILE_STORE(t, at, stride) __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" ::"r"(at), "r"(stride))
#define TILE_DOT(op, c, a, b) __asm__ volatile(#op " %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)
#endif
