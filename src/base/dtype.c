#include "lowland/dtype.h"

static const struct {
    const char *name;
    size_t bytes;
    bool is_float, is_signed;
} rows[LL_DTYPE_COUNT] = {
#define AS_ROW(id, name, bytes, is_float, is_signed) {name, bytes, is_float, is_signed},
    LL_DTYPES(AS_ROW)};

const char *ll_dtype_name(ll_dtype dtype) { return rows[dtype].name; }
size_t ll_dtype_size(ll_dtype dtype) { return rows[dtype].bytes; }
bool ll_dtype_is_float(ll_dtype dtype) { return rows[dtype].is_float; }
bool ll_dtype_is_signed(ll_dtype dtype) { return rows[dtype].is_signed; }
