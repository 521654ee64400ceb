/* What this processor can do. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LL_ISA_PORTABLE, /* 16-byte vectors, in whatever instructions the C compiler has */
    LL_ISA_AVX2,     /* with FMA and F16C */
    LL_ISA_AVX512,   /* F, BW, DQ and VL */
} ll_isa;

/* The widest that the processor runs, or a narrower one if LOWLAND_ISA names it. */
ll_isa ll_cpu_isa(void);
const char *ll_isa_name(ll_isa isa);

/* Instructions for matrix products, beyond AVX-512's. Each level has those before it. */
typedef enum { LL_PRODUCTS_BASIC, LL_PRODUCTS_VNNI, LL_PRODUCTS_BF16, LL_PRODUCTS_AMX } ll_products;

/* The best that this process may use, or a lesser level if LOWLAND_ISA names one. Asks the system for AMX. */
ll_products ll_cpu_products(void);
const char *ll_products_name(ll_products products);

/* The cores that this process may use: its affinity, cut to its cgroup's quota. At least 1. Reads files: cache it. */
int ll_cpu_count(void);

#ifdef __cplusplus
}
#endif
