/* Element types, shared by kernels and collectives. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers are part of the interface: new rows go at the end. A bool takes one byte in memory. */
/*    id       name     bytes  float  signed */
#define LL_DTYPES(X)                                                                                                   \
    X(BOOL, "i1", 1, false, false)                                                                                     \
    X(I8, "i8", 1, false, true)                                                                                        \
    X(I16, "i16", 2, false, true)                                                                                      \
    X(I32, "i32", 4, false, true)                                                                                      \
    X(I64, "i64", 8, false, true)                                                                                      \
    X(U8, "u8", 1, false, false)                                                                                       \
    X(U16, "u16", 2, false, false)                                                                                     \
    X(U32, "u32", 4, false, false)                                                                                     \
    X(U64, "u64", 8, false, false)                                                                                     \
    X(F16, "f16", 2, true, true)                                                                                       \
    X(BF16, "bf16", 2, true, true)                                                                                     \
    X(F32, "f32", 4, true, true)                                                                                       \
    X(F64, "f64", 8, true, true)                                                                                       \
    X(F8E4M3, "f8e4m3", 1, true, true)                                                                                 \
    X(F8E5M2, "f8e5m2", 1, true, true)                                                                                 \
    X(F8E4M3B15, "f8e4m3b15", 1, true, true)

#define LL_DTYPE_AS_ENUM(id, name, bytes, is_float, is_signed) LL_##id,
typedef enum { LL_DTYPES(LL_DTYPE_AS_ENUM) LL_DTYPE_COUNT } ll_dtype;
#undef LL_DTYPE_AS_ENUM

const char *ll_dtype_name(ll_dtype dtype);
size_t ll_dtype_size(ll_dtype dtype);
bool ll_dtype_is_float(ll_dtype dtype);
bool ll_dtype_is_signed(ll_dtype dtype);

#ifdef __cplusplus
}
#endif
